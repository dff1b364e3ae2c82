import { setTimeout as sleep } from 'node:timers/promises';
import type { Settings } from '../config/settings.js';
import type { Cancellation } from '../cancellation.js';
import { asFarbufError, FarbufError } from '../errors.js';
import { inject, perNode, SETTINGS } from '../injection.js';
import { POLL_MICROSECONDS, polls } from '../polling.js';
import type { PathOptions } from '../transfer/receipt.js';
import { deferred, within } from '../waiting.js';
import { native, WORK, type NativeEngine, type NotificationId, type Outcome, type ScriptCall } from './bindings.js';
import { decodeFailure, encodeFailure } from './provider-failures.js';

/** The link number for work that stays within this process, and so uses no link. */
export const LOCAL = 0;

const OWN_FENCE_TIMEOUTS = 5;

// Busy-poll only for copies up to this size. A larger copy would not finish before the polling stops.
const LARGEST_POLLED_BYTES = 64 << 10;
// Without this limit, a program that awaits one polled copy after another would starve the event loop.
const LONGEST_POLLING_STREAK_MS = 1;

export interface LinkListener {
  notified?(message: Buffer): void;
  undelivered?(message: Buffer, id: NotificationId): void;
  closed(why: FarbufError): void;
}

export interface Work {
  readonly link: number;
  /** The number of bytes to move. If it is set and small, the engine may busy-poll for the result. */
  readonly bytes?: number;
  /** Starts the work with one native call, such as `transfer` or `checksum`. */
  start(): void;
}

/** Receives the result of native work. `outcome` is undefined for a success with nothing to report. */
export interface Waiter {
  succeed(outcome?: Outcome): void;
  fail(error: FarbufError): void;
}

interface Pending {
  readonly waiter: Waiter;
  /** The link that the work runs on. Unset for a fence, which cannot be cancelled. */
  readonly link?: number;
  stopped?: FarbufError;
  forget?: () => void;
}

/** Wraps the native engine in promises. The engine reports each operation's result under a number, its ticket. */
@perNode()
export class Engine {
  readonly native: NativeEngine;
  onScriptCall?: (call: ScriptCall, host: Uint8Array) => void | Promise<void>;

  private lastTicket = LOCAL;
  private readonly pending = new Map<number, Pending>();
  private readonly links = new Map<number, LinkListener>();
  private readonly lentBuffers = new Set<ArrayBuffer>();
  private closing?: FarbufError;
  readonly polls: boolean;
  private pollQueued = false;
  private pollingSince?: number;

  constructor(@inject(SETTINGS) private readonly settings: Settings) {
    this.polls = polls(settings);
    this.native = native().createEngine(() => this.deliver(), this.polls ? POLL_MICROSECONDS : 0);
  }

  /** Returns a new ticket with no deadline, and a promise that resolves when the engine settles the ticket. */
  expect(): [ticket: number, settled: Promise<void>] {
    const ticket = ++this.lastTicket;
    const { promise, resolve } = deferred();
    this.pending.set(ticket, { waiter: { succeed: () => resolve(), fail: () => resolve() } });
    return [ticket, promise];
  }

  /** Drops a ticket that `expect` returned. Call this if the ticket will never settle. */
  forget(ticket: number): void {
    this.pending.delete(ticket);
  }

  /** Waits for `quiet`, which resolves when local work has stopped. Fails with FENCE_FAILED if that takes too long. */
  fenced(quiet: Promise<void>): Promise<void> {
    return within(this.ownFenceMs, quiet, () => {
      throw fenceFailure();
    });
  }

  // This node waits longer for its own work to stop than for a peer's, because its memory leaks if the wait times out.
  private get ownFenceMs(): number {
    return this.settings.timeouts.fence * OWN_FENCE_TIMEOUTS;
  }

  openLink(listener: LinkListener, open: (link: number) => void): number {
    const link = ++this.lastTicket;
    open(link);
    this.links.set(link, listener);
    return link;
  }

  closeLink(link: number, reason: string): void {
    if (this.links.has(link)) this.native.closeLink(link, reason);
    // Keep the listener for one more event-loop turn. Notifications that were acknowledged may still await delivery.
    setImmediate(() => {
      this.deliver();
      this.links.delete(link);
    });
  }

  run({ link, bytes = Infinity, start }: Work, cancellation?: Cancellation): Promise<Outcome | undefined> {
    return new Promise((succeed, fail) => {
      const refusal = cancellation?.reason ?? this.closing;
      if (refusal) throw refusal;
      const ticket = this.describeWork(link, cancellation);
      start();
      this.await(ticket, link, bytes, { succeed, fail }, cancellation);
    });
  }

  /** Tells the engine whether the transfer that is started next may be compressed. */
  describeCompression({ compress = this.settings.compress, zeroCopy }: PathOptions): void {
    this.native.work[WORK.compression] = compress === true ? 2 : compress && !zeroCopy ? 1 : 0;
  }

  get isClosing(): boolean {
    return this.closing !== undefined;
  }

  /** Tells the engine the ticket, link and deadlines of the work that is started next. Returns the ticket. */
  describeWork(link: number, cancellation?: Cancellation, timeout = Infinity): number {
    const { work } = this.native;
    const { stall, fence } = this.settings.timeouts;
    const limit = cancellation?.limit;
    const elapsed = limit ? performance.now() - limit.since : 0;
    const inherited = limit !== undefined && limit.ms - elapsed < timeout;
    work[WORK.link] = link;
    work[WORK.timeout] = inherited ? limit.ms : timeout;
    work[WORK.elapsed] = inherited ? elapsed : 0;
    work[WORK.stall] = Math.min(stall, cancellation?.stallMs ?? Infinity);
    work[WORK.fence] = fence;
    return (work[WORK.ticket] = ++this.lastTicket);
  }

  /** Reports the result of the work with this ticket to `waiter`. Call this right after starting the work. */
  await(ticket: number, link: number, bytes: number, waiter: Waiter, cancellation?: Cancellation): void {
    const pending: Pending = { waiter, link };
    pending.forget = cancellation?.onStop((reason) => this.stop(ticket, pending, reason));
    this.pending.set(ticket, pending);
    if (this.polls && bytes <= LARGEST_POLLED_BYTES && !this.pollQueued) this.pollSoon();
  }

  /** Cancels all current work and refuses new work. Pending fences still settle. */
  stopWork(reason: FarbufError): void {
    this.closing = reason;
    for (const [ticket, pending] of this.pending) this.stop(ticket, pending, reason);
  }

  /** Waits up to `timeouts.fence` for peers to confirm the last notifications and cancellations. */
  async quiesce(): Promise<void> {
    const until = performance.now() + this.settings.timeouts.fence;
    while (this.native.isBusy() && performance.now() < until) await sleep(1);
  }

  async close(): Promise<void> {
    this.deliver();
    this.links.clear();
    for (const buffer of this.lentBuffers) native().detach(buffer);
    this.lentBuffers.clear();
    const abandoned = [...this.pending.values()].filter(({ link }) => link !== undefined);
    this.pending.clear();
    for (const { waiter, stopped } of abandoned) waiter.fail(asFarbufError(stopped, 'CLOSED', { fenced: false }));
    await this.native.close();
  }

  private stop(ticket: number, pending: Pending, reason: FarbufError): void {
    if (pending.stopped || pending.link === undefined) return;
    pending.stopped = reason;
    this.native.cancel(pending.link, ticket);
  }

  /** Polls for results in a microtask, so that one poll covers all the copies that the caller starts synchronously. */
  private pollSoon(): void {
    const now = performance.now();
    if (this.pollingSince === undefined) {
      this.pollingSince = now;
      setImmediate(() => (this.pollingSince = undefined));
    }
    if (now - this.pollingSince > LONGEST_POLLING_STREAK_MS) return;
    this.pollQueued = true;
    void Promise.resolve().then(() => {
      this.pollQueued = false;
      this.deliver(true);
    });
  }

  private deliver(expected = false): void {
    for (const event of this.native.takeEvents(expected)) {
      if (typeof event === 'number') this.settle(event);
      else if ('extents' in event) void this.answer(event);
      else if (event.kind === 'settled') this.settle(event.ticket, event);
      else if (event.kind === 'notified') this.links.get(event.ticket)?.notified?.(event.data);
      else if (event.kind === 'undelivered')
        this.links.get(event.ticket)?.undelivered?.(event.data, event as Outcome & NotificationId);
      else if (event.error) this.links.get(event.ticket)?.closed(event.error);
    }
  }

  private settle(ticket: number, outcome?: Outcome): void {
    const pending = this.pending.get(ticket);
    this.pending.delete(ticket);
    if (!pending) return;
    pending.forget?.();
    if (!outcome?.error) return pending.waiter.succeed(outcome);
    const { error, fenced } = outcome;
    if (error.code === 'FENCE_FAILED') return pending.waiter.fail(fenceFailure(pending.stopped));
    pending.waiter.fail(asFarbufError(pending.stopped ?? decodeFailure(error), 'INTERNAL', { fenced }));
  }

  private async answer(call: ScriptCall): Promise<void> {
    let failure: string | undefined;
    this.lentBuffers.add(call.buffer);
    try {
      await this.onScriptCall?.(call, new Uint8Array(call.buffer));
    } catch (error) {
      failure = encodeFailure(error);
    }
    if (this.lentBuffers.delete(call.buffer)) native().detach(call.buffer);
    this.native.answer(call.id, failure);
  }
}

export function fenceFailure(cause?: unknown): FarbufError {
  return new FarbufError('FENCE_FAILED', 'a transfer could not be stopped in time, so bytes may still land', {
    fix: 'Do not reuse that memory',
    fenced: false,
    cause,
  });
}
