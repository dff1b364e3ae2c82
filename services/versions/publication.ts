// One name's versions at the publisher: the newest snapshot, and the deltas that lead to it.
import { randomUUID } from 'node:crypto';
import {
  Cancellation,
  deferred,
  FarbufError,
  ignore,
  messageOf,
  within,
  type Region,
  type ResultOf,
  type ServiceContext,
  type Share,
} from '../../core/index.js';
import type { Entry, Identity, VERSION_CALLS } from './calls.js';
import { deltaBetween } from './deltas.js';
import { match, placesOf, type Described } from './tensors.js';

/** The deltas that are kept add up to at most this part of a snapshot. Beyond it, the whole compresses to about as little. */
const LARGEST_CHAIN = 0.5;
const MOST_DELTAS = 64;
/** An older snapshot is kept while followers read it, up to this many. */
const MOST_OLD_SNAPSHOTS = 1;
export const WHOLE_LEASE_MS = 30_000;

interface Snapshot {
  readonly region: Region;
  readonly identity: Identity;
  /** The leases of followers that are reading it. */
  readonly readers: Set<Share>;
}

interface Delta {
  /** The digest of the version that it starts from. */
  readonly from: string;
  readonly region: Region;
  readonly share: Share;
}

export class Publication {
  readonly run = randomUUID();
  readonly entries: readonly Entry[];
  private readonly places: ReturnType<typeof placesOf>;
  private lastNumber = 0;
  private newest?: Snapshot;
  private old: Snapshot[] = [];
  private deltas: Delta[] = [];
  /** The newest snapshot that has not been compared yet. One that is overtaken here is never offered. */
  private waiting?: { region: Region; number: number };
  private isComparing = false;
  /** A snapshot's memory for the next `add`, which then allocates nothing. */
  private spare?: Region;
  private changed = deferred();
  private adding: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly ctx: ServiceContext,
    tensors: readonly Described[],
  ) {
    this.entries = tensors.map(({ names, size, dtype, shape }) => ({ names, size, dtype, shape }));
    this.places = placesOf(this.entries);
  }

  /** Resolves with the version's number once the tensors may change again. */
  add(tensors: readonly Described[], cancellation?: Cancellation): Promise<number> {
    const sources = match(this.entries, tensors).map((views) => views.slice(0, 1));
    const added = this.adding.then(async () => {
      const [spare] = [this.spare, (this.spare = undefined)];
      const region = spare ?? (await this.ctx.node.alloc(this.places.size, { memory: 'host' }));
      await this.ctx.node.copy(sources, this.places.within(region), { cancellation }).catch((error) => {
        if (error.fenced !== false) this.recycle(region);
        throw error;
      });
      if (this.waiting) this.recycle(this.waiting.region);
      this.waiting = { region, number: ++this.lastNumber };
      if (!this.isComparing) void this.compareAll();
      return this.lastNumber;
    });
    this.adding = added.catch(ignore);
    return added;
  }

  async newerThan(
    after: Identity | undefined,
    waitMs: number,
    cancellation: Cancellation,
  ): Promise<Identity | undefined> {
    const isNews = () => this.newest && (after?.run !== this.run || after.number !== this.newest.identity.number);
    if (!isNews()) await within(waitMs, cancellation.race(this.changed.promise), ignore);
    return isNews() ? this.newest?.identity : undefined;
  }

  async stepsFrom(digest: string | undefined): Promise<ResultOf<typeof VERSION_CALLS.fetchVersion>> {
    const { newest, deltas } = this;
    if (!newest) throw new FarbufError('NOT_FOUND', 'no version is ready yet');
    const chainFrom = (from?: string) => {
      const first = from === newest.identity.digest ? deltas.length : deltas.findLastIndex((it) => it.from === from);
      return first < 0 ? undefined : deltas.slice(first).map(({ share }) => share.name);
    };
    const chain = chainFrom(digest);
    if (chain) return { ...newest.identity, deltas: chain };
    // Joining those who read an older snapshot keeps their number from growing.
    const whole = this.old.find(({ identity }) => chainFrom(identity.digest)) ?? newest;
    const lease = await this.ctx.node.share(whole.region, { ttl: WHOLE_LEASE_MS });
    whole.readers.add(lease);
    return { ...newest.identity, whole: lease.name, deltas: chainFrom(whole.identity.digest) ?? [] };
  }

  leaseEnded(lease: Share): void {
    for (const snapshot of [this.newest, ...this.old]) snapshot?.readers.delete(lease);
    this.dropOld();
  }

  private async compareAll(): Promise<void> {
    this.isComparing = true;
    for (let next; (next = this.waiting);) {
      this.waiting = undefined;
      await this.offer(next.region, next.number).catch((error) =>
        this.ctx.log.debug(`a version was not offered: ${messageOf(error)}`),
      );
    }
    this.isComparing = false;
  }

  private async offer(region: Region, number: number): Promise<void> {
    const previous = this.newest;
    const [digest, delta] = await Promise.all([
      Cancellation.during({}, (cancellation) => this.ctx.views.digest(region, cancellation)),
      previous && this.deltaFrom(previous, region),
    ]);
    const kept = delta ? [...this.deltas, delta] : [];
    const total = () => kept.reduce((sum, it) => sum + it.region.size, 0);
    while (kept.length > MOST_DELTAS || (kept.length > 1 && total() > LARGEST_CHAIN * region.size)) kept.shift();
    for (const dropped of this.deltas) if (!kept.includes(dropped)) dropped.region.free().catch(ignore);

    this.deltas = kept;
    this.newest = { region, identity: { run: this.run, number, digest }, readers: new Set() };
    if (previous) this.old.push(previous);
    this.dropOld();
    this.changed.resolve();
    this.changed = deferred();
  }

  /** Undefined if it would be too large, or there is no memory for it. Followers then read the whole. */
  private async deltaFrom(previous: Snapshot, snapshot: Region): Promise<Delta | undefined> {
    const parts = await deltaBetween(previous.region, snapshot, Math.floor(LARGEST_CHAIN * snapshot.size));
    const size = parts?.reduce((sum, { length }) => sum + length, 0);
    const region = size === undefined ? undefined : await this.ctx.node.alloc(size, { memory: 'host' }).catch(ignore);
    if (!parts || !region) return undefined;
    let end = 0;
    for (const part of parts) region.bytes((end += part.length) - part.length, part.length).set(part);
    return { from: previous.identity.digest, region, share: await this.ctx.node.share(region) };
  }

  /** The oldest snapshots with readers stay, so that a slow follower finishes however often the trainer publishes. */
  private dropOld(): void {
    const kept = this.old.filter(({ readers }) => readers.size > 0).slice(0, MOST_OLD_SNAPSHOTS);
    for (const { region, readers } of this.old.filter((it) => !kept.includes(it))) {
      if (readers.size > 0) region.free().catch(ignore);
      else this.recycle(region);
    }
    this.old = kept;
  }

  private recycle(region: Region): void {
    this.spare?.free().catch(ignore);
    this.spare = region;
  }
}
