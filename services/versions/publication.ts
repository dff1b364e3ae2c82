// The publisher's state for one name: its snapshots, and a `Track` of deltas for each set of tensor slices that some
// follower requests.
import { createHash, randomUUID } from 'node:crypto';
import { setImmediate as nextTurn } from 'node:timers/promises';
import {
  deferred,
  FarbufError,
  getOrAdd,
  hasCode,
  ignore,
  messageOf,
  View,
  within,
  type ArgsOf,
  type Cancellation,
  type PeerConnection,
  type Region,
  type ResultOf,
  type ServiceContext,
  type Share,
} from '../../core/index.js';
import type { Entry, Identity, Slice, VERSION_CALLS } from './calls.js';
import type { Deltas } from './deltas.js';
import type { MemoryOptions, SnapshotMemory } from './memory.js';
import { ALIGNMENT, checkSlices, Places, select } from './slices.js';
import { match, type Described } from './tensors.js';
import { Track, type Numbered } from './track.js';

const MOST_DELTAS = 64;
/**
 * The most deltas kept for each set of tensor slices that followers request. The limit is low because each delta holds
 * a file descriptor, and there can be many sets.
 */
const MOST_SLICE_DELTAS = 8;
const MOST_SELECTIONS = 256;
export const WHOLE_LEASE_MS = 30_000;

interface Snapshot extends Numbered {
  /** The leases of the followers that are reading this snapshot. */
  readonly readers: Set<Share>;
}

type Fetch = typeof VERSION_CALLS.fetchVersion;

export class Publication {
  readonly run = randomUUID();
  private lastNumber = 0;
  private newest?: Snapshot;
  /** An older snapshot that followers are still reading. Keeping it lets them finish while newer ones are published. */
  private old?: Snapshot;
  /** A snapshot whose deltas are not made yet. If a newer one replaces it first, followers never see its version. */
  private waiting?: Numbered;
  private readonly all: Track;
  /** The deltas of each set of tensor slices, least recently used first. `idle` counts versions since the last use. */
  private readonly selections = new Map<string, { track: Track; idle: number }>();
  private readonly destinations = new WeakMap<Region, View>();
  private changed = deferred();
  private adding: Promise<unknown> = Promise.resolve();
  private comparing: Promise<unknown> = Promise.resolve();

  static async create(ctx: ServiceContext, memory: SnapshotMemory, tensors: Described[], options: MemoryOptions) {
    const entries = tensors.map(({ names, size, dtype, shape }) => ({ names, size, dtype, shape }));
    const places = new Places(entries);
    const { regions, deltas } = await memory.allocate(places.size, 2, tensors, options);
    return new Publication(ctx, entries, places, deltas, regions);
  }

  private constructor(
    private readonly ctx: ServiceContext,
    readonly entries: readonly Entry[],
    private readonly places: Places,
    private readonly deltas: Deltas,
    /** Unused snapshot buffers, kept so that later calls of `add` need not allocate. */
    private readonly spare: Region[],
  ) {
    this.all = new Track(ctx, deltas, MOST_DELTAS, (snapshot) => snapshot);
  }

  get memory(): string {
    return this.deltas.scratch.memory;
  }

  /** Snapshots the tensors as a new version. Resolves with the version number once the tensors are safe to change. */
  add(tensors: readonly Described[] | View, cancellation: Cancellation): Promise<number> {
    const sources =
      tensors instanceof View ? tensors : match(this.entries, tensors).map(({ views }) => views[0] as View);
    const added = this.adding.then(async () => {
      const region = await this.emptySnapshot(cancellation);
      const destination = getOrAdd(this.destinations, region, () => this.places.within(region));
      await this.ctx.node.copy(sources, destination, { cancellation }).catch((error) => {
        if (error.fenced !== false) this.recycle(region);
        throw error;
      });
      if (this.waiting) this.recycle(this.waiting.region);
      this.waiting = { region, number: ++this.lastNumber };
      // Make the deltas in a later turn of the event loop, so that starting that work does not delay the caller.
      this.inTurn(() => nextTurn().then(() => this.offerWaiting())).catch((error) =>
        this.ctx.log[hasCode(error, 'CLOSED', 'STALE') ? 'debug' : 'warn'](
          `a version was not offered: ${messageOf(error)}`,
        ),
      );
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
    const isNews = () => this.newest && (after?.run !== this.run || after.number !== this.newest.number);
    if (!isNews()) await within(waitMs, cancellation.race(this.changed.promise), ignore);
    return isNews() ? this.identityOn(this.all) : undefined;
  }

  async stepsFor({ digest, slices, relay }: ArgsOf<Fetch>, caller: PeerConnection): Promise<ResultOf<Fetch>> {
    if (!this.newest) throw new FarbufError('NOT_FOUND', 'no version is ready yet');
    const track = slices ? await this.trackOf(slices) : this.all;
    const chain = track.chainFrom({ digest });
    // If the follower needs a snapshot, prefer the old one plus deltas. Slow followers then all read the same snapshot,
    // so only that one has to be kept for them.
    const afterOld = this.old && track.chainFrom({ number: this.old.number });
    const whole = chain ? undefined : afterOld ? this.old : this.newest;
    const deltas = chain ?? afterOld ?? [];
    const relays = relay ? track.fleetOn(`${whole?.number} ${deltas.length}`).join(relay, caller) : [];
    const steps = { ...this.identityOn(track), deltas, relays };
    if (!whole) return steps;
    const lease = await this.ctx.node.share(track.viewOf(whole.region), { ttl: WHOLE_LEASE_MS });
    whole.readers.add(lease);
    return { ...steps, whole: lease.name };
  }

  leaseEnded(lease: Share): void {
    this.newest?.readers.delete(lease);
    if (!this.old?.readers.delete(lease) || this.old.readers.size > 0) return;
    this.recycle(this.old.region);
    this.old = undefined;
  }

  private identityOn({ digest }: Track): Identity {
    return { run: this.run, number: this.newest?.number as number, digest: digest as string };
  }

  /**
   * Returns a spare buffer for a snapshot, or else allocates one. On a GPU it first waits for the deltas in progress,
   * which may release a buffer. That is worthwhile because GPU memory is scarce and the wait is short.
   */
  private async emptySnapshot(cancellation: Cancellation): Promise<Region> {
    const { memory, spare } = this;
    if (spare.length === 0 && memory !== 'host') await cancellation.race(this.comparing);
    try {
      return spare.pop() ?? (await this.ctx.node.alloc(this.places.size, { memory }));
    } catch (error) {
      if (!hasCode(error, 'OUT_OF_MEMORY')) throw error;
      // Publishing takes priority: reclaim the old snapshot's memory, even though its readers must then start again.
      await cancellation.race(this.comparing);
      if (spare.length === 0) await Promise.all([...(this.old?.readers ?? [])].map((lease) => lease.revoke()));
      return spare.pop() ?? Promise.reject(error);
    }
  }

  /** Runs `work` after all work that was queued here earlier, so that `newest` cannot change while it runs. */
  private inTurn<T>(work: () => Promise<T>): Promise<T> {
    const done = this.comparing.then(work);
    this.comparing = done.catch(ignore);
    return done;
  }

  private async trackOf(slices: readonly Slice[]): Promise<Track> {
    checkSlices(this.entries, slices);
    const { ctx, deltas, entries, selections } = this;
    const key = createHash('sha256').update(JSON.stringify(slices)).digest('base64');
    const use = (track: Track) => {
      selections.delete(key);
      selections.set(key, { track, idle: 0 });
      return track;
    };
    const known = () => selections.get(key)?.track;
    if (known()) return use(known() as Track);
    return this.inTurn(async () => {
      if (known()) return use(known() as Track);
      const zeros = await deltas.scratch.get('zeros', ALIGNMENT);
      const track = new Track(ctx, deltas, MOST_SLICE_DELTAS, (snapshot) => select(entries, slices, snapshot, zeros));
      (await track.advance(undefined, this.newest?.region as Region))();
      if (selections.size === MOST_SELECTIONS) this.dropSelection(selections.keys().next().value as string);
      return use(track);
    });
  }

  private dropSelection(key: string): void {
    this.selections.get(key)?.track.close();
    this.selections.delete(key);
  }

  private async offerWaiting(): Promise<void> {
    const { waiting, newest: previous, selections } = this;
    if (!waiting) return;
    this.waiting = undefined;
    for (const [key, selection] of selections) if (++selection.idle > MOST_SLICE_DELTAS) this.dropSelection(key);
    const steps: (() => void)[] = [];
    try {
      for (const track of [this.all, ...[...selections.values()].map((it) => it.track)])
        steps.push(await track.advance(previous, waiting.region));
    } catch (error) {
      this.recycle(waiting.region);
      throw error;
    }

    for (const step of steps) step();
    this.newest = { ...waiting, readers: new Set() };
    this.changed.resolve();
    this.changed = deferred();
    if (!previous) return;
    if (previous.readers.size > 0 && !this.old) return void (this.old = previous);
    await Promise.all([...previous.readers].map((lease) => lease.revoke()));
    this.recycle(previous.region);
  }

  private recycle(region: Region): void {
    if (this.spare.length === 0) this.spare.push(region);
    else region.free().catch(ignore);
  }
}
