import type { Duplex } from 'node:stream';
import * as z from 'zod';
import type { Cancellation } from '../cancellation.js';
import type { Timeouts } from '../config/settings.js';
import type { ArgsOf, Call, ResultOf } from '../contracts/service.js';
import { FarbufError, type ErrorCode } from '../errors.js';
import { LIMITS } from '../limits.js';
import { deadline, deferred, type Deferred } from '../waiting.js';
import { fields } from './define.js';
import { CONTROL_FRAMES, Deframer, frame } from './framing.js';
import { encodeError, ServedCalls, type ServedCall } from './serving.js';

const WORKING_INTERVAL_MS = 250;
const QUEUED_WRITE_BYTES = 256;
const SHORT_ANSWER_BYTES = 64 << 10;

const { text, count } = fields;
const failure = z.object({
  code: z.string().max(64),
  reason: z.string(),
  fix: z.string().optional(),
  fenced: z.boolean().optional(),
  peer: text.optional(),
});

/** One control message: a call, a cancellation, a progress report, a result or an error. */
const envelope = z.object({
  id: count,
  call: text.optional(),
  args: z.unknown().optional(),
  cancel: z.boolean().optional(),
  working: z.boolean().optional(),
  result: z.unknown().optional(),
  error: failure.optional(),
});
type Envelope = z.infer<typeof envelope>;

export type Dispatch = (name: string, args: unknown, call: ServedCall) => unknown;

interface Waiting extends Deferred<unknown> {
  extend(): void;
}

/** Runs remote calls in both directions over one authenticated connection. A call that stalls times out. */
export class RpcConnection {
  peerName?: string;
  private lastId = 0;
  private readonly waiting = new Map<number, Waiting>();
  /** For each call that this end has given up on, the `undo` callback to run if the peer still reports success. */
  private readonly abandoned = new Map<number, (result: unknown) => void>();
  private readonly serving = new ServedCalls();
  private unsentAnswerBytes = 0;
  private failure?: FarbufError;

  constructor(
    private readonly socket: Duplex,
    private readonly timeouts: Timeouts,
    private readonly dispatch: Dispatch,
    private readonly onBroken: (why: FarbufError) => void,
  ) {
    const deframer = new Deframer(CONTROL_FRAMES);
    socket.on('data', (chunk: Buffer) => {
      try {
        for (const received of deframer.push(chunk)) this.receive(envelope.parse(JSON.parse(received.text)));
      } catch (error) {
        onBroken(new FarbufError('PEER_LOST', 'it sent a malformed control message', { cause: error }));
      }
    });
    socket.on('error', (error) => onBroken(new FarbufError('PEER_LOST', `the connection broke (${error.message})`)));
    socket.on('close', () => onBroken(new FarbufError('PEER_LOST', 'the connection was closed')));
  }

  /**
   * Calls the peer. If the call is cancelled, it still waits up to `timeouts.fence` for the peer's answer. If the peer
   * reports success after the call has given up, `undo` is called with that result.
   */
  async call<C extends Call>(
    { name: method, result: schema }: C,
    args: ArgsOf<C>,
    cancellation?: Cancellation,
    undo?: (result: ResultOf<C>) => void,
  ): Promise<ResultOf<C>> {
    if (this.failure) throw this.failure;
    cancellation?.check();
    const id = ++this.lastId;
    this.send({ id, call: method, args });

    const reply = deferred<unknown>();
    const { stall, fence } = this.timeouts;
    const cancel = () => this.send({ id, cancel: true });
    const abandon = (reason: FarbufError) => {
      if (undo) this.abandoned.set(id, (late) => void (schema.safeParse(late).success && undo(late as ResultOf<C>)));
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
      const result = schema.safeParse(await reply.promise);
      if (result.success) return result.data as ResultOf<C>;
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
    void this.serving.cancelAll(why);
    this.socket.destroy();
  }

  private send(message: Envelope): void {
    if (!this.failure) this.socket.write(frame(CONTROL_FRAMES, message));
  }

  /**
   * Sends an answer. If the peer has left too many bytes unread, a long answer is replaced by a LIMIT error. If the
   * backlog still grows, the peer is disconnected.
   */
  private answer(message: Envelope): void {
    if (this.failure) return;
    const framed = frame(CONTROL_FRAMES, message);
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
    if (call !== undefined) return this.serve(id, call, args);
    if (cancel) return void this.serving.cancel(id);
    const waiting = this.waiting.get(id);
    if (working) return waiting?.extend();
    const undo = this.abandoned.get(id);
    this.abandoned.delete(id);
    if (!error) return waiting ? waiting.resolve(result) : undo?.(result);
    const { code, reason, fix, fenced, peer = this.peerName } = error;
    waiting?.reject(new FarbufError(code as ErrorCode, reason, { peer, fix, fenced }));
  }

  private serve(id: number, name: string, args: unknown): void {
    if (this.serving.has(id)) return this.onBroken(new FarbufError('PEER_LOST', 'it gave two calls one number'));
    void this.serving.run(id, async (call) => {
      let lastTick = performance.now();
      const heartbeat = setInterval(() => {
        if (call.workingUntil >= lastTick) this.answer({ id, working: true });
        lastTick = performance.now();
      }, WORKING_INTERVAL_MS);
      try {
        if (this.serving.size >= LIMITS.callsInProgress)
          throw new FarbufError('LIMIT', `a peer has at most ${LIMITS.callsInProgress} calls in progress`);
        this.answer({ id, result: (await this.dispatch(name, args, call)) ?? null });
      } catch (error) {
        this.answer({ id, error: encodeError(error, 'INTERNAL') });
      } finally {
        clearInterval(heartbeat);
      }
    });
  }
}
