// A track is the publisher's history of a model: the newest digest and the recent deltas. If a follower asks for only
// some parts of the tensors, that set of parts gets a track of its own.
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

/**
 * The limit on the kept deltas' total size, as a fraction of a snapshot's size. Beyond this limit, sending a compressed
 * snapshot costs about the same.
 */
const LARGEST_CHAIN = 0.5;

export interface Numbered {
  readonly region: Region;
  readonly number: number;
}

interface Delta {
  /** The version that this delta applies to. */
  readonly from: { readonly number: number; readonly digest?: string };
  readonly region: Region;
  readonly share: Share;
}

export class Track {
  /** The digest of the newest version. Unset until the first version has been added: see `advance`. */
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

  /** Computes a new snapshot's digest and delta. Returns a synchronous function that adds them to this track. */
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

  /** Returns the share names of the deltas from `version` to the newest, or undefined if some are no longer kept. */
  chainFrom(version: { number: number } | { digest?: string }): string[] | undefined {
    if ('digest' in version && version.digest === this.digest) return [];
    const first = this.chain.findLastIndex(({ from }) =>
      'number' in version ? from.number === version.number : from.digest === version.digest,
    );
    return first < 0 ? undefined : this.chain.slice(first).map(({ share }) => share.name);
  }

  /** Returns the group of followers that need the same snapshot and deltas, which the string `steps` identifies. */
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

  /** Makes and shares a delta. Returns undefined if it is too large or fails; followers then read a whole snapshot. */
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
