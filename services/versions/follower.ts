// Follows one published name. It builds each version in a copy of its own, so the program's tensors change only in `apply`.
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
import { VERSION_CALLS, type Entry, type Identity } from './calls.js';
import { patch } from './deltas.js';
import { WHOLE_LEASE_MS } from './publication.js';
import { match, placesOf, type Described } from './tensors.js';

export type FollowOptions = Pick<CopyOptions, 'transport' | 'compress'>;

export interface Update {
  readonly version: number;
  /** The size of all the tensors. */
  readonly bytes: number;
  /** The payload that crossed for this update. */
  readonly wireBytes: number;
  /** Makes the tensors exactly this version, whatever they hold. Fails with STALE once `next` has begun another. */
  apply(options?: StopOptions): Promise<void>;
}

/** How one run of the publisher lays out its snapshots, and where their entries go. */
interface Layout {
  readonly run: string;
  readonly entries: readonly Entry[];
  readonly targets: View[][];
  readonly copy: Region;
}

const RETRY_MS = 250;
const MOST_ATTEMPTS = 8;

export class Follower {
  readonly #ctx: ServiceContext;
  readonly #place: { node: string; name: string };
  readonly #tensors: readonly Described[];
  readonly #options: FollowOptions;
  #layout?: Layout;
  /** The digest of what the copy holds. Unset while it is being changed. */
  #digest?: string;
  #returned?: Identity;
  #current?: Update;
  #isBusy = false;
  #isClosed = false;

  /** @internal */
  constructor(ctx: ServiceContext, url: string, tensors: readonly Described[], { transport, compress }: FollowOptions) {
    this.#ctx = ctx;
    this.#place = parseShareUrl(url);
    this.#tensors = tensors;
    this.#options = { transport, compress };
  }

  /**
   * The newest version, once there is another than the last one returned. Undefined if `timeout` passes first; a transfer
   * that has begun is finished. A publisher that is not there is waited for.
   */
  next({ timeout = Infinity, ...options }: StopOptions = {}): Promise<Update | undefined> {
    if (!(typeof timeout === 'number' && timeout >= 0))
      return Promise.reject(new FarbufError('INVALID', 'timeout must be a number of milliseconds'));
    return this.#alone(options, async (cancellation) => {
      const [until, traffic] = [performance.now() + timeout, { wireBytes: 0 }];
      for (let attempt = 1; await this.#waitForNews(until, cancellation); attempt++) {
        try {
          return await this.#fetch(traffic, cancellation);
        } catch (error) {
          // The publisher may have moved on or restarted meanwhile.
          if (attempt === MOST_ATTEMPTS || !hasCode(error, 'STALE', 'NOT_FOUND', 'CHECKSUM')) throw error;
        }
      }
      return undefined;
    });
  }

  /** Frees the follower's copy. */
  async close(): Promise<void> {
    this.#isClosed = true;
    await this.#layout?.copy.free();
  }

  async #alone<T>(options: StopOptions, work: (cancellation: Cancellation) => Promise<T>): Promise<T> {
    if (this.#isClosed) throw new FarbufError('CLOSED', 'the follower was closed');
    if (this.#isBusy) throw new FarbufError('INVALID', 'a follower does one next() or apply() at a time');
    this.#isBusy = true;
    return Cancellation.during(options, work, 'the call').finally(() => (this.#isBusy = false));
  }

  async #waitForNews(until: number, cancellation: Cancellation): Promise<boolean> {
    const { node, name } = this.#place;
    do {
      const waitMs = Math.max(0, Math.min(until - performance.now(), Number.MAX_SAFE_INTEGER));
      const args = { name, after: this.#returned, knownRun: this.#layout?.run, waitMs };
      const news = await this.#ctx.peers
        .ask(node, VERSION_CALLS.nextVersion, args, { cancellation })
        .catch(async (error) => {
          if (!hasCode(error, 'PEER_LOST', 'NOT_FOUND', 'TIMEOUT') || cancellation.reason) throw error;
          this.#ctx.log.info(`waiting for the publisher of "${name}": ${error.message}`);
          await cancellation.race(sleep(Math.min(RETRY_MS, waitMs)));
        });
      if (news?.entries) await this.#layOut(news.run, news.entries, cancellation);
      if (news) return true;
    } while (performance.now() < until && !this.#isClosed);
    return false;
  }

  /** For a new publisher. The copy starts as the tensors are, since they may be a version that it has a delta from. */
  async #layOut(run: string, entries: readonly Entry[], cancellation: Cancellation): Promise<void> {
    const { node, views } = this.#ctx;
    const [targets, places] = [match(entries, this.#tensors), placesOf(entries)];
    await this.#layout?.copy.free();
    this.#layout = this.#digest = this.#current = undefined;
    const copy = await node.alloc(places.size, { memory: 'host' });
    this.#layout = { run, entries, targets, copy };
    await node.copy(
      targets.map((each) => each.slice(0, 1)),
      places.within(copy),
      { cancellation },
    );
    this.#digest = await views.digest(copy, cancellation);
  }

  async #fetch(traffic: { wireBytes: number }, cancellation: Cancellation): Promise<Update> {
    const { node, peers, views } = this.#ctx;
    const { run, entries, targets, copy } = this.#layout as Layout;
    const args = { name: this.#place.name, run, digest: this.#digest };
    const { whole, deltas, ...version } = await peers.ask(this.#place.node, VERSION_CALLS.fetchVersion, args, {
      cancellation,
    });
    const lookup = (name: string) => node.lookup(`far://${this.#place.node}/${name}`, { cancellation });
    const read = async (from: View, to: View) =>
      void (traffic.wireBytes += (await node.copy(from, to, { ...this.#options, cancellation })).wireBytes);

    // The deltas come first: they are small, and the publisher may drop them during a long read.
    const fetched: Region[] = [];
    const lease = whole === undefined ? undefined : await lookup(whole);
    const renewing = lease && setInterval(() => lease.renew().catch(ignore), WHOLE_LEASE_MS / 4);
    this.#current = undefined;
    try {
      for (const name of deltas) {
        const delta = await lookup(name);
        if (delta.size > 2 * copy.size + 8) throw new FarbufError('PROTOCOL', 'a delta is larger than its tensors');
        fetched.push(await node.alloc(delta.size, { memory: 'host' }));
        await read(delta, fetched.at(-1) as Region);
      }
      this.#digest = undefined;
      if (lease) await read(lease, copy);
      for (const delta of fetched) await patch(copy, delta);
    } finally {
      clearInterval(renewing);
      lease?.release().catch(ignore);
      await Promise.all(fetched.map((region) => region.free()));
    }
    this.#digest = await views.digest(copy, cancellation);
    if (this.#digest !== version.digest)
      throw new FarbufError('CHECKSUM', `version ${version.number} arrived with another digest`);

    const places = placesOf(entries).within(copy);
    const sources = targets.flatMap((each, index) => each.map(() => places[index] as View));
    const update: Update = {
      version: version.number,
      bytes: entries.reduce((sum, { size }) => sum + size, 0),
      wireBytes: traffic.wireBytes,
      apply: (options = {}) =>
        this.#alone(options, async (stop) => {
          if (this.#current !== update) throw new FarbufError('STALE', 'next() has fetched over this update');
          await node.copy(sources, targets, { verify: true, cancellation: stop });
        }),
    };
    this.#returned = version;
    return (this.#current = update);
  }
}
