// Follows one published name. Each version is built in a private copy, so the program's tensors change only in `apply`.
import { setTimeout as sleep } from 'node:timers/promises';
import {
  Cancellation,
  FarbufError,
  hasCode,
  ignore,
  parseShareUrl,
  type CopyOptions,
  type Region,
  type ServiceContext,
  type StopOptions,
  type View,
} from '../../core/index.js';
import { VERSION_CALLS, type Identity } from './calls.js';
import type { MemoryOptions, SnapshotMemory } from './memory.js';
import { WHOLE_LEASE_MS } from './publication.js';
import { Fetch, SMALLEST_PIECE, type Relaying } from './relaying.js';
import { Replica, type Published } from './replica.js';
import type { Described } from './tensors.js';

export interface FollowOptions extends Pick<CopyOptions, 'transport' | 'compress'>, MemoryOptions {
  /** Allows following only some of the published tensors, as a pipeline stage does. By default that is an error. */
  partial?: boolean;
}

export interface Update {
  readonly version: number;
  /** The total size of the followed tensors. */
  readonly bytes: number;
  /** The number of payload bytes that were transferred for this update. */
  readonly wireBytes: number;
  /** Overwrites the tensors with this version. Fails with STALE once `next` has begun to fetch a newer one. */
  apply(options?: StopOptions): Promise<void>;
  /** The size, dtype and shape of each followed tensor, except those of which only a slice is followed. */
  readonly tensors: Published;
  /** Copies this version of one tensor to a view. `name` must be a key of `tensors`. */
  read(name: string, to: View, options?: StopOptions): Promise<void>;
}

/** The objects that all followers on one node share. */
export interface Following {
  readonly ctx: ServiceContext;
  readonly memory: SnapshotMemory;
  readonly relaying: Relaying;
}

const RETRY_MS = 250;
const MOST_ATTEMPTS = 8;

const closed = () => new FarbufError('CLOSED', 'the follower was closed');

export class Follower {
  readonly #following: Following;
  readonly #place: { node: string; name: string };
  readonly #tensors: readonly Described[];
  readonly #options: FollowOptions;
  #replica?: Replica;
  /** The last fetch and its deltas, which other followers may still be reading. */
  #fetch?: Fetch;
  readonly #fetched: Region[] = [];
  /** An earlier delta's buffer, kept for reuse. On a fast link, allocating a buffer takes longer than filling it. */
  #spare?: Region;
  #returned?: Identity;
  #current?: Update;
  #running?: Promise<unknown>;
  #stopNext?: () => void;
  #isClosed = false;

  /** @internal */
  constructor(following: Following, url: string, tensors: readonly Described[], options: FollowOptions) {
    this.#following = following;
    this.#place = parseShareUrl(url);
    this.#tensors = tensors;
    this.#options = { ...options };
  }

  /**
   * Waits for a version other than the last one returned, and fetches it. The wait continues while the publisher is not
   * running. Returns undefined if `timeout` passes first, but `timeout` never interrupts a transfer.
   */
  next({ timeout = Infinity, ...options }: StopOptions = {}): Promise<Update | undefined> {
    if (!(typeof timeout === 'number' && timeout >= 0))
      return Promise.reject(new FarbufError('INVALID', 'timeout must be a number of milliseconds'));
    return this.#alone(options, async (cancellation) => {
      this.#stopNext = () => cancellation.stop(closed());
      const until = performance.now() + timeout;
      let [wireBytes, usesRelays] = [0, true];
      for (let attempt = 1; await this.#waitForNews(until, cancellation); attempt++) {
        const fetch = await this.#beginFetch(cancellation);
        try {
          const version = await this.#catchUp(fetch, usesRelays, cancellation);
          return this.#updateTo(version, wireBytes + fetch.wireBytes);
        } catch (error) {
          await this.#endFetch();
          // Retry if the publisher dropped this version or restarted, or if a relay passed on wrong bytes.
          if (attempt === MOST_ATTEMPTS || !hasCode(error, 'STALE', 'NOT_FOUND', 'CHECKSUM')) throw error;
          usesRelays &&= !hasCode(error, 'CHECKSUM');
          wireBytes += fetch.wireBytes;
        }
      }
      return undefined;
    });
  }

  /** Frees the follower's private copy of the tensors. It cancels a running `next`, but waits for a running `apply`. */
  async close(): Promise<void> {
    this.#isClosed = true;
    this.#stopNext?.();
    await this.#running?.catch(ignore);
    await this.#dropReplica();
  }

  async #alone<T>(options: StopOptions, work: (cancellation: Cancellation) => Promise<T>): Promise<T> {
    if (this.#isClosed) throw closed();
    if (this.#running) throw new FarbufError('INVALID', 'a follower does one next(), apply() or read() at a time');
    const running = Cancellation.during(options, work, 'the call');
    return (this.#running = running.finally(() => (this.#running = this.#stopNext = undefined)));
  }

  async #waitForNews(until: number, cancellation: Cancellation): Promise<boolean> {
    const [{ ctx, memory }, { node, name }] = [this.#following, this.#place];
    do {
      const waitMs = Math.max(0, Math.min(until - performance.now(), Number.MAX_SAFE_INTEGER));
      const args = { name, after: this.#returned, knownRun: this.#replica?.run, waitMs };
      const news = await ctx.peers.ask(node, VERSION_CALLS.nextVersion, args, { cancellation }).catch(async (error) => {
        if (!hasCode(error, 'PEER_LOST', 'NOT_FOUND', 'TIMEOUT') || cancellation.reason) throw error;
        ctx.log.info(`waiting for the publisher of "${name}": ${error.message}`);
        await cancellation.race(sleep(Math.min(RETRY_MS, waitMs)));
      });
      if (news?.entries) {
        const published = { run: news.run, entries: news.entries };
        await this.#dropReplica();
        this.#replica = await Replica.create(ctx, memory, published, this.#tensors, { ...this.#options, cancellation });
      }
      if (news) return true;
    } while (performance.now() < until);
    return false;
  }

  async #dropReplica(): Promise<void> {
    const replica = this.#replica;
    this.#replica = this.#current = undefined;
    await this.#endFetch();
    await Promise.all([replica?.free(), this.#takeSpare()?.free()]);
  }

  async #beginFetch(cancellation: Cancellation): Promise<Fetch> {
    const { transport, compress } = this.#options;
    this.#spare ??= this.#fetched.pop();
    await this.#endFetch();
    return (this.#fetch = new Fetch(this.#following.relaying, { transport, compress, cancellation }));
  }

  async #endFetch(): Promise<void> {
    const [fetch, fetched] = [this.#fetch, this.#fetched.splice(0)];
    this.#fetch = undefined;
    await Promise.all([fetch?.end(), ...fetched.map((delta) => delta.free())]);
  }

  #takeSpare(): Region | undefined {
    const spare = this.#spare;
    this.#spare = undefined;
    return spare;
  }

  /** Returns a buffer for a delta. A new buffer is an eighth larger than needed, so the next delta will likely fit. */
  async #roomFor(size: number): Promise<Region> {
    const spare = this.#takeSpare();
    if (spare && size <= spare.size && spare.size <= 2 * size) return spare;
    await spare?.free();
    return this.#following.ctx.node.alloc(size + Math.floor(size / 8), { memory: 'host' });
  }

  /** Updates the follower's private copy to the newest version, and verifies its digest. */
  async #catchUp(fetch: Fetch, usesRelays: boolean, cancellation: Cancellation): Promise<Identity> {
    const { node, peers } = this.#following.ctx;
    const [replica, publisher] = [this.#replica as Replica, this.#place.node];
    const { run, digest, slices, copy } = replica;
    const args = { name: this.#place.name, run, digest, slices, relay: usesRelays ? await fetch.asRelay() : undefined };
    const steps = await peers.ask(publisher, VERSION_CALLS.fetchVersion, args, { cancellation });
    const { whole, deltas, relays = [], ...version } = steps;
    const lookup = (name: string) => node.lookup(`far://${publisher}/${name}`, { cancellation });

    const lease = whole === undefined ? undefined : await lookup(whole);
    const renewing = lease && setInterval(() => lease.renew().catch(ignore), WHOLE_LEASE_MS / 4);
    try {
      if (slices && !steps.relays)
        throw new FarbufError('INVALID', 'the publisher cannot send slices', { fix: `Upgrade farbuf on ${publisher}` });
      if (lease && lease.size !== copy.size) throw new FarbufError('PROTOCOL', 'a version has the wrong size');
      // Read the small deltas first, since the publisher may drop them during the long read of a whole snapshot.
      let room = 2 * copy.size + 1024;
      for (const name of deltas) {
        const delta = await lookup(name);
        if ((room -= delta.size) < 0) throw new FarbufError('PROTOCOL', 'the deltas are larger than their tensors');
        const region = await this.#roomFor(delta.size);
        this.#fetched.push(region);
        await fetch.read(delta, region.slice(0, delta.size), relays, SMALLEST_PIECE.delta);
      }
      replica.digest = this.#current = undefined;
      if (lease) await fetch.read(lease, copy, relays, SMALLEST_PIECE.whole);
    } finally {
      clearInterval(renewing);
      lease?.release().catch(ignore);
    }
    if (lease && deltas.length > 0) await fetch.withdrawLast();
    for (const delta of this.#fetched) await replica.deltas.patch(copy, delta);
    if (await replica.verify(version.digest, cancellation)) return version;
    throw new FarbufError('CHECKSUM', `version ${version.number} arrived with another digest`);
  }

  #updateTo(version: Identity, wireBytes: number): Update {
    const replica = this.#replica as Replica;
    const whileCurrent = (options: StopOptions, work: (cancellation: Cancellation) => Promise<void>) =>
      this.#alone(options, async (cancellation) => {
        if (this.#current !== update) throw new FarbufError('STALE', 'next() has fetched over this update');
        await work(cancellation);
      });
    const update: Update = {
      version: version.number,
      bytes: replica.bytes,
      wireBytes,
      tensors: replica.tensors,
      apply: (options = {}) => whileCurrent(options, (cancellation) => replica.apply(cancellation)),
      read: (name, to, options = {}) => whileCurrent(options, (cancellation) => replica.read(name, to, cancellation)),
    };
    this.#returned = version;
    return (this.#current = update);
  }
}
