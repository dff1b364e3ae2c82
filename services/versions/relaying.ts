// Passes updates from follower to follower. A follower reads each step (a delta or a whole snapshot) in pieces, from
// another follower (a relay) or else from the publisher, and lets others read each piece as soon as it arrives.
import { randomUUID } from 'node:crypto';
import {
  allSettledOrThrow,
  deferred,
  FarbufError,
  ignore,
  messageOf,
  within,
  type Cancellation,
  type CopyOptions,
  type ServiceContext,
  type Share,
  type View,
} from '../../core/index.js';
import { VERSION_CALLS, type Relay } from './calls.js';

/**
 * A delta or snapshot is split into at most this many pieces. Each relay runs a few pieces behind the node that it
 * reads from, so smaller pieces mean less delay.
 */
const PIECES = 256;
/** The smallest piece to read, in bytes. A snapshot's pieces must exceed 64 KiB, or they would not be compressed. */
export const SMALLEST_PIECE = { delta: 32 << 10, whole: 256 << 10 };
const LEAST_IN_FLIGHT = { pieces: 3, bytes: 512 << 10 };
/** A relay answers every poll within RELAY_WAIT_MS. A relay that is silent for RELAY_PATIENCE_MS is skipped. */
const RELAY_WAIT_MS = 1000;
const RELAY_PATIENCE_MS = 4000;
/** A relay that could not be reached is not tried again for this long. */
const UNREACHABLE_MS = 600_000;

/** Resolves with a view of the delta or snapshot being read, once its first `end` bytes are available. */
type Source = (end: number) => Promise<View>;

interface Step {
  readonly share: Share;
  /** How many bytes have arrived, counted from the start up to the first gap. */
  bytes: number;
}

/** Tells other followers how far this node's downloads have got, and connects those downloads to their relays. */
export class Relaying {
  readonly fetches = new Map<string, Fetch>();
  private readonly unreachable = new Set<string>();

  constructor(readonly ctx: ServiceContext) {
    ctx.handle(VERSION_CALLS.relayVersion, ({ ticket, step, beyond }, _, call) => {
      const fetch = this.fetches.get(ticket);
      if (!fetch) throw new FarbufError('STALE', 'it no longer passes that version on');
      return fetch.progressOf(step, beyond, call);
    });
  }

  /** Connects to a relay, and returns a `Source` that polls it for its progress on one delta or snapshot. */
  async sourceAt({ ticket, instance, authorities }: Relay, step: number, size: number, cancellation: Cancellation) {
    const { peers, node, log } = this.ctx;
    const patiently = <T>(answer: Promise<T>) =>
      within(RELAY_PATIENCE_MS, cancellation.race(answer), () => {
        throw new FarbufError('TIMEOUT', `it did not answer within ${RELAY_PATIENCE_MS} ms`);
      });
    if (this.unreachable.has(instance)) throw new FarbufError('PEER_LOST', 'it could not be reached before');
    const connection = await patiently(peers.findInstance(instance, authorities)).catch((error) => {
      cancellation.check();
      log.warn(`cannot reach the follower at ${authorities[0]}, so another sends its update: ${messageOf(error)}`);
      this.unreachable.add(instance);
      setTimeout(() => this.unreachable.delete(instance), UNREACHABLE_MS).unref();
      throw error;
    });

    let [view, bytes, asking] = [undefined as View | undefined, 0, undefined as Promise<void> | undefined];
    const ask = async () => {
      const args = { ticket, step, beyond: bytes };
      const progress = await patiently(connection.ask(VERSION_CALLS.relayVersion, args, cancellation));
      if (!progress) return;
      view ??= await node.lookup(`far://${connection.authorities[0]}/${progress.share}`, { cancellation });
      if (view.size !== size) throw new FarbufError('PROTOCOL', 'it offers a step of another size');
      bytes = progress.bytes;
    };
    return async (end: number) => {
      // oxlint-disable-next-line no-unmodified-loop-condition -- `ask` changes it
      while (bytes < end) await (asking ??= ask().then(() => (asking = undefined)));
      return view as View;
    };
  }
}

/** One follower's download of one version. Other followers can read its deltas and snapshot until `end` is called. */
export class Fetch {
  readonly ticket = randomUUID();
  /** The payload bytes transferred, including pieces that had to be read again. */
  wireBytes = 0;
  private readonly steps: Step[] = [];
  private changed = deferred();

  constructor(
    private readonly relaying: Relaying,
    private readonly options: Pick<CopyOptions, 'transport' | 'compress'> & { cancellation: Cancellation },
  ) {
    relaying.fetches.set(this.ticket, this);
  }

  /** Describes this fetch, so that the publisher can send other followers to read from it. */
  async asRelay(): Promise<Relay> {
    const { state, peers } = this.relaying.ctx;
    const authorities = await peers.withAddresses(state.authorities);
    return { ticket: this.ticket, instance: state.identity.instance, authorities };
  }

  /** Reads one delta or snapshot from `relays`, or else from the publisher's `original`. Removes relays that fail. */
  async read(original: View, into: View, relays: Relay[], smallestPiece: number): Promise<void> {
    const { relaying, steps } = this;
    const { cancellation } = this.options;
    const step = { share: await relaying.ctx.node.share(into), bytes: 0 };
    const index = steps.push(step) - 1;
    const piece = Math.max(smallestPiece, 2 ** Math.ceil(Math.log2(into.size / PIECES)));
    for (let relay; (relay = relays[0]); relays.shift()) {
      try {
        return await this.fill(step, into, piece, await relaying.sourceAt(relay, index, into.size, cancellation));
      } catch (error) {
        cancellation.check();
        relaying.ctx.log.info(`passing over the follower at ${relay.authorities[0]}: ${messageOf(error)}`);
      }
    }
    await this.fill(step, into, piece, async () => original);
  }

  /** Revokes the share of the last delta or snapshot that was passed to `read`. Call it before changing that memory. */
  async withdrawLast(): Promise<void> {
    await this.steps.at(-1)?.share.revoke();
  }

  async end(): Promise<void> {
    this.relaying.fetches.delete(this.ticket);
    this.changed.resolve();
    await Promise.all(this.steps.map(({ share }) => share.revoke()));
  }

  async progressOf(index: number, beyond: number, call: Cancellation) {
    if ((this.steps[index]?.bytes ?? 0) <= beyond) await within(RELAY_WAIT_MS, call.race(this.changed.promise), ignore);
    const step = this.steps[index];
    return step ? { share: step.share.name, bytes: step.bytes } : null;
  }

  /** Copies the missing pieces of `step`, several at once. If one fails, waits for those in flight, then throws. */
  private async fill(step: Step, into: View, piece: number, source: Source): Promise<void> {
    const arrived = new Set<number>();
    let next = step.bytes;
    const work = async () => {
      while (next < into.size) {
        const [offset, size] = [next, Math.min(piece, into.size - next)];
        next += size;
        const from = (await source(offset + size)).slice(offset, size);
        const { wireBytes } = await this.relaying.ctx.node.copy(from, into.slice(offset, size), this.options);
        this.wireBytes += wireBytes;
        arrived.add(offset);
        while (arrived.delete(step.bytes)) step.bytes = Math.min(step.bytes + piece, into.size);
        this.changed.resolve();
        this.changed = deferred();
      }
    };
    const stopOthers = (error: unknown) => {
      next = into.size;
      throw error;
    };
    const workers = Math.max(LEAST_IN_FLIGHT.pieces, LEAST_IN_FLIGHT.bytes / piece);
    await allSettledOrThrow(Array.from({ length: workers }, () => work().catch(stopOthers)));
  }
}
