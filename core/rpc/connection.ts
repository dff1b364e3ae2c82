import type { Duplex } from 'node:stream';
import type { Timeouts } from '../config/settings.js';
import { Cancellation } from '../cancellation.js';
import { asFarbufError, FarbufError, messageOf, type ErrorCode } from '../errors.js';
import { LIMITS } from '../limits.js';
import { deadline, deferred, type Deferred } from '../waiting.js';
import { Deframer, frame } from './framing.js';
import { CALLS, envelope, type Args, type Envelope, type Method, type Result } from '../peers/calls.js';

const WORKING_INTERVAL_MS = 250;
const QUEUED_WRITE_BYTES = 256;
const LONGEST_REASON = 4096;
const SHORT_ANSWER_BYTES = 64 << 10;

/** A peer's call while this node serves it. The caller times out unless the handler reports progress. */
export class ServedCall extends Cancellation {
  /** Until when the caller is told that the call is still being worked on. */
  workingUntil = -Infinity;

  /** Reports progress now, and for the next `ms`. Pass Infinity only if every later step has a deadline of its own. */
  keepAlive(ms = 0): void {
    this.workingUntil = performance.now() + ms;
  }
}

export type Dispatch = (method: Method, args: unknown, call: ServedCall) => unknown;

interface Waiting extends Deferred<unknown> {
  extend(): void;
}

/** Calls in both directions over one authenticated connection. Every call settles. */
export class RpcConnection {
  peerName?: string;
  private lastId = 0;
  private readonly waiting = new Map<number, Waiting>();
  /** For each call that was given up, what to do if it succeeds after all. */
  private readonly abandoned = new Map<number, (result: unknown) => void>();
  private readonly serving = new Map<number, Cancellation>();
  private unsentAnswerBytes = 0;
  private failure?: FarbufError;

  constructor(
    private readonly socket: Duplex,
    private readonly timeouts: Timeouts,
    private readonly dispatch: Dispatch,
    private readonly onBroken: (why: FarbufError) => void,
  ) {
    const deframer = new Deframer();
    socket.on('data', (chunk: Buffer) => {
      try {
        for (const message of deframer.push(chunk)) this.receive(envelope.parse(message));
      } catch (error) {
        onBroken(new FarbufError('PEER_LOST', 'it sent a malformed control message', { cause: error }));
      }
    });
    socket.on('error', (error) => onBroken(new FarbufError('PEER_LOST', `the connection broke (${error.message})`)));
    socket.on('close', () => onBroken(new FarbufError('PEER_LOST', 'the connection was closed')));
  }

  /** A stopped call waits up to `timeouts.fence` for the peer's answer. `undo` gets a result that comes later still. */
  async call<M extends Method>(
    method: M,
    args: Args<M>,
    cancellation?: Cancellation,
    undo?: (result: Result<M>) => void,
  ): Promise<Result<M>> {
    if (this.failure) throw this.failure;
    cancellation?.check();
    const id = ++this.lastId;
    this.send({ id, call: method, args });

    const reply = deferred<unknown>();
    const { stall, fence } = this.timeouts;
    const cancel = () => this.send({ id, cancel: true });
    const abandon = (reason: FarbufError) => {
      if (undo)
        this.abandoned.set(
          id,
          (late) => void (CALLS[method].result.safeParse(late).success && undo(late as Result<M>)),
        );
      this.waiting.delete(id);
      reply.reject(reason);
    };
    const expire = () => {
      cancel();
      abandon(
        new FarbufError('TIMEOUT', `"${method}" made no progress there for ${stall} ms`, { peer: this.peerName }),
      );
    };
    let cancelStall = deadline(stall, expire);
    let cancelFence: (() => void) | undefined;
    const forget = cancellation?.onStop((reason) => {
      cancel();
      cancelFence = deadline(fence, () => abandon(reason));
    });
    const extend = () => {
      cancelStall();
      cancelStall = deadline(stall, expire);
    };
    this.waiting.set(id, { ...reply, extend });
    try {
      const result = CALLS[method].result.safeParse(await reply.promise);
      if (result.success) return result.data as Result<M>;
      throw new FarbufError('PROTOCOL', `its answer to "${method}" is malformed`, { peer: this.peerName });
    } finally {
      this.waiting.delete(id);
      cancelStall();
      cancelFence?.();
      forget?.();
    }
  }

  close(why: FarbufError): void {
    this.failure = why;
    for (const { reject } of this.waiting.values()) reject(why);
    for (const cancellation of this.serving.values()) cancellation.stop(why);
    this.socket.destroy();
  }

  private send(message: Envelope): void {
    if (!this.failure) this.socket.write(frame(message));
  }

  /** A peer that does not read is refused its long answers first, and then dropped. */
  private answer(message: Envelope): void {
    if (this.failure) return;
    const framed = frame(message);
    const most = LIMITS.unsentAnswerBytes;
    if (this.unsentAnswerBytes > most && framed.length > SHORT_ANSWER_BYTES && !message.error)
      throw new FarbufError('LIMIT', `a peer may leave at most ${most} bytes of answers unread`);
    if (this.unsentAnswerBytes > most + LIMITS.controlMessageBytes)
      return this.onBroken(new FarbufError('PEER_LOST', 'it does not read its answers'));
    const cost = framed.length + QUEUED_WRITE_BYTES;
    this.unsentAnswerBytes += cost;
    this.socket.write(framed, () => (this.unsentAnswerBytes -= cost));
  }

  private receive({ id, call, args, cancel, working, result, error }: Envelope): void {
    if (call !== undefined) return void this.serve(id, call, args);
    if (cancel) return this.serving.get(id)?.stop(new FarbufError('ABORTED', 'the copy was cancelled'));
    const waiting = this.waiting.get(id);
    if (working) return waiting?.extend();
    const undo = this.abandoned.get(id);
    this.abandoned.delete(id);
    if (!error) return waiting ? waiting.resolve(result) : undo?.(result);
    const { code, reason, fix, fenced, peer = this.peerName } = error;
    waiting?.reject(new FarbufError(code as ErrorCode, reason, { peer, fix, fenced }));
  }

  private async serve(id: number, method: string, args: unknown): Promise<void> {
    if (this.serving.has(id)) return this.onBroken(new FarbufError('PEER_LOST', 'it gave two calls one number'));
    const call = new ServedCall();
    let lastTick = performance.now();
    const heartbeat = setInterval(() => {
      if (call.workingUntil >= lastTick) this.answer({ id, working: true });
      lastTick = performance.now();
    }, WORKING_INTERVAL_MS);
    this.serving.set(id, call);
    try {
      if (this.serving.size > LIMITS.callsInProgress)
        throw new FarbufError('LIMIT', `a peer has at most ${LIMITS.callsInProgress} calls in progress`);
      if (!Object.hasOwn(CALLS, method)) {
        throw new FarbufError('PROTOCOL', `it does not know the call "${method}"`, { fix: 'Upgrade farbuf there' });
      }
      const parsed = CALLS[method as Method].args.safeParse(args);
      if (!parsed.success)
        throw new FarbufError('PROTOCOL', `the arguments of "${method}" are malformed: ${messageOf(parsed.error)}`);
      this.answer({ id, result: (await this.dispatch(method as Method, parsed.data, call)) ?? null });
    } catch (error) {
      const { code, reason, fix, fenced, peer } = asFarbufError(error, 'INTERNAL');
      this.answer({ id, error: { code, reason: reason.slice(0, LONGEST_REASON), fix, fenced, peer } });
    } finally {
      clearInterval(heartbeat);
      this.serving.delete(id);
    }
  }
}
