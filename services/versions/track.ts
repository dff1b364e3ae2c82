// What the followers of one selection of the tensors are offered: its newest digest, and the deltas that lead to it.
import {
  Cancellation,
  getOrAdd,
  hasCode,
  ignore,
  messageOf,
  type Region,
  type ServiceContext,
  type Share,
  type View,
} from '../../core/index.js';
import type { Deltas } from './deltas.js';
import { Fleet } from './fleet.js';

/** The deltas that are kept add up to at most this part of the whole. Beyond it, the whole compresses to about as little. */
const LARGEST_CHAIN = 0.5;

export interface Numbered {
  readonly region: Region;
  readonly number: number;
}

interface Delta {
  /** The version that it starts from. */
  readonly from: { readonly number: number; readonly digest?: string };
  readonly region: Region;
  readonly share: Share;
}

export class Track {
  /** Unset until the first `advance`. */
  digest?: string;
  private chain: Delta[] = [];
  private readonly fleets = new Map<string, Fleet>();
  private readonly views = new WeakMap<Region, View>();

  constructor(
    private readonly ctx: ServiceContext,
    private readonly deltas: Deltas,
    private readonly mostDeltas: number,
    private readonly select: (snapshot: Region) => View,
  ) {}

  viewOf(snapshot: Region): View {
    return getOrAdd(this.views, snapshot, () => this.select(snapshot));
  }

  /** Works out the step to a snapshot. The function that it returns takes that step at once. */
  async advance(previous: Numbered | undefined, snapshot: Region): Promise<() => void> {
    const view = this.viewOf(snapshot);
    const digest = await this.ctx.views.digest(view, new Cancellation());
    const delta = previous && (await this.deltaFrom(previous, view));
    return () => {
      const kept = delta ? [...this.chain, delta] : [];
      const total = () => kept.reduce((sum, it) => sum + it.region.size, 0);
      while (kept.length > this.mostDeltas || total() > LARGEST_CHAIN * view.size) kept.shift();
      this.keep(kept);
      this.digest = digest;
      this.fleets.clear();
    };
  }

  /** The names of the deltas from a version to the newest. Undefined if they are not all kept. */
  chainFrom(version: { number: number } | { digest?: string }): string[] | undefined {
    if ('digest' in version && version.digest === this.digest) return [];
    const first = this.chain.findLastIndex(({ from }) =>
      'number' in version ? from.number === version.number : from.digest === version.digest,
    );
    return first < 0 ? undefined : this.chain.slice(first).map(({ share }) => share.name);
  }

  /** The followers that take the steps with this name to the newest version. */
  fleetOn(steps: string): Fleet {
    return getOrAdd(this.fleets, steps, () => new Fleet());
  }

  close(): void {
    this.keep([]);
  }

  private keep(chain: Delta[]): void {
    for (const delta of this.chain) if (!chain.includes(delta)) delta.region.free().catch(ignore);
    this.chain = chain;
  }

  /** Undefined if it would be too large, or cannot be made. Followers then read the whole. */
  private async deltaFrom({ region: before, number }: Numbered, after: View): Promise<Delta | undefined> {
    const region = await this.deltas
      .between(this.viewOf(before), after, Math.floor(LARGEST_CHAIN * after.size))
      .catch((error) => {
        const level = hasCode(error, 'CLOSED', 'STALE') ? 'debug' : 'warn';
        this.ctx.log[level](`followers must read a whole version, since no delta was made: ${messageOf(error)}`);
      });
    if (!region) return undefined;
    return { from: { number, digest: this.digest }, region, share: await this.ctx.node.share(region) };
  }
}
