import type { Settings } from '../config/settings.js';
import type { Cancellation } from '../cancellation.js';
import { asFarbufError, FarbufError } from '../errors.js';
import { POLL_MICROSECONDS, polls } from '../polling.js';
import { inject, perNode } from '../injection.js';
import { SETTINGS } from '../tokens.js';
import { deadline, within } from '../waiting.js';
import { native, type NativeEngine, type Outcome, type ScriptCall } from './bindings.js';
import { decodeFailure, encodeFailure } from './provider-failures.js';

/** The link number of work within this process. */
export const LOCAL = 0;

const OWN_FENCE_TIMEOUTS = 5;

// Larger copies take longer than a poll lasts.
const LARGEST_POLLED_BYTES = 64 << 10;
// A program that awaits one polled copy after another would never return to the event loop.
const LONGEST_POLLING_STREAK_MS = 1;

export interface LinkListener {
  notified?(message: Buffer): void;
  closed(why: FarbufError): void;
}

export interface Work {
  readonly link: number;
  /** Whether it changes a peer's memory. If not, a fence that fails is this process's own problem. */
  readonly writesPeer?: boolean;
  /** Set it to let small work be polled for. */
  readonly bytes?: number;
  start(ticket: number): void;
}

interface Pending {
  settle(outcome?: Outcome): void;
  readonly watch?: {
    readonly link: number;
    readonly since: number;
    readonly stall: number;
    stop(reason: FarbufError): void;
  };
}

/** Turns the native engine's tickets into promises, and gives each a deadline. */
@perNode()
export class Engine {
  readonly native: NativeEngine;
  onScriptCall?: (call: ScriptCall, host: Uint8Array) => void | Promise<void>;

  private lastTicket = LOCAL;
  private readonly pending = new Map<number, Pending>();
  private readonly links = new Map<number, LinkListener>();
  private readonly lentBuffers = new Set<ArrayBuffer>();
  private watchdog?: NodeJS.Timeout;
  private closing?: FarbufError;
  readonly polls: boolean;
  private pollQueued = false;
  private pollingSince?: number;

  constructor(@inject(SETTINGS) private readonly settings: Settings) {
    this.polls = polls(settings);
    this.native = native().createEngine(() => this.deliver(), this.polls ? POLL_MICROSECONDS : 0);
  }

  /** A ticket with no deadline of its own. */
  expect(): [ticket: number, settled: Promise<void>] {
    const ticket = ++this.lastTicket;
    return [ticket, new Promise((resolve) => this.pending.set(ticket, { settle: () => resolve() }))];
  }

  /** Waits for this process's own work to stop, and fails with FENCE_FAILED if it does not. */
  fenced(quiet: Promise<void>): Promise<void> {
    return within(this.ownFenceMs, quiet, () => {
      throw fenceFailure();
    });
  }

  // Longer than a peer's fence timeout, because memory that misses it is never freed.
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
    // Notifications that are already on their way here were acknowledged, so they must still be delivered.
    setImmediate(() => {
      this.deliver();
      this.links.delete(link);
    });
  }

  run({ link, writesPeer, bytes = Infinity, start }: Work, cancellation?: Cancellation): Promise<Outcome | undefined> {
    return new Promise((resolve, reject) => {
      const refusal = cancellation?.reason ?? this.closing;
      if (refusal) throw refusal;
      const ticket = ++this.lastTicket;
      start(ticket);

      let stopped: FarbufError | undefined;
      let cancelFenceDeadline: (() => void) | undefined;
      const stop = (reason: FarbufError) => {
        if (stopped) return;
        stopped = reason;
        this.native.cancel(link, ticket);
        cancelFenceDeadline = deadline(writesPeer ? this.settings.timeouts.fence : this.ownFenceMs, () => {
          this.pending.delete(ticket);
          reject(writesPeer ? asFarbufError(reason, 'ABORTED', { fenced: false }) : fenceFailure(reason));
        });
      };
      const forget = cancellation?.onStop(stop);
      const settle = (outcome?: Outcome) => {
        forget?.();
        cancelFenceDeadline?.();
        if (!outcome?.error) return resolve(outcome);
        reject(
          asFarbufError(stopped ?? decodeFailure(outcome.error), 'INTERNAL', { fenced: outcome.fenced || !writesPeer }),
        );
      };
      const since = performance.now();
      const stall = Math.min(this.settings.timeouts.stall, cancellation?.stallMs ?? Infinity);
      this.pending.set(ticket, { settle, watch: { link, since, stall, stop } });
      if (this.polls && bytes <= LARGEST_POLLED_BYTES) this.pollSoon(since);
      this.watchdog ??= setInterval(() => this.stopStalled(), Math.min(1000, this.settings.timeouts.stall / 4)).unref();
    });
  }

  /** Whether this node has work in flight on a link, or on any. */
  isBusy(link?: number): boolean {
    return [...this.pending.values()].some(({ watch }) => watch && (link ?? watch.link) === watch.link);
  }

  /** Fails all work, now and from now on. Fences still settle. */
  stopWork(reason: FarbufError): void {
    this.closing = reason;
    for (const { watch } of this.pending.values()) watch?.stop(reason);
  }

  async close(): Promise<void> {
    this.deliver();
    clearInterval(this.watchdog);
    this.links.clear();
    for (const buffer of this.lentBuffers) native().detach(buffer);
    this.lentBuffers.clear();
    const abandoned = [...this.pending].filter(([, { watch }]) => watch);
    this.pending.clear();
    for (const [ticket, { settle }] of abandoned) {
      settle({ kind: 'settled', ticket, error: this.closing, fenced: false, data: Buffer.alloc(0) });
    }
    await this.native.close();
  }

  /** Polls after the caller's current turn, so that one poll covers all the copies that it started. */
  private pollSoon(now: number): void {
    if (this.pollingSince === undefined) {
      this.pollingSince = now;
      setImmediate(() => (this.pollingSince = undefined));
    }
    if (this.pollQueued || now - this.pollingSince > LONGEST_POLLING_STREAK_MS) return;
    this.pollQueued = true;
    void Promise.resolve().then(() => {
      this.pollQueued = false;
      this.deliver(true);
    });
  }

  private stopStalled(): void {
    this.deliver();
    const watched = [...this.pending].flatMap(([ticket, { watch }]) => (watch ? { ticket, ...watch } : []));
    for (const { ticket, link, since, stall, stop } of watched) {
      if (this.native.idleMs(link, ticket) < stall || performance.now() - since < stall) continue;
      const stalled = new FarbufError('TIMEOUT', `the copy made no progress for ${stall} ms`);
      stop(stalled);
      this.links.get(link)?.closed(stalled); // the next copy gets a new link
    }
    if (watched.length > 0) return;
    clearInterval(this.watchdog);
    this.watchdog = undefined;
  }

  private deliver(expected = false): void {
    for (const event of this.native.takeEvents(expected)) {
      if (typeof event === 'number') this.settle(event);
      else if ('extents' in event) void this.answer(event);
      else if (event.kind === 'settled') this.settle(event.ticket, event);
      else if (event.kind === 'notified') this.links.get(event.ticket)?.notified?.(event.data);
      else if (event.error) this.links.get(event.ticket)?.closed(event.error);
    }
  }

  private settle(ticket: number, outcome?: Outcome): void {
    const pending = this.pending.get(ticket);
    this.pending.delete(ticket);
    pending?.settle(outcome);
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
