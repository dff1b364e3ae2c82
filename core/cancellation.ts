import { FarbufError } from './errors.js';
import { deadline } from './waiting.js';

export interface StopOptions {
  signal?: AbortSignal;
  /** The time limit for the whole operation, in milliseconds. */
  timeout?: number;
  /** @internal Used instead of `signal`, since an AbortSignal adds as much time as a small copy takes. */
  cancellation?: Cancellation;
}

export const isValidTimeout = (ms: unknown) => ms === undefined || (typeof ms === 'number' && ms >= 0);

const waitingBySignal = new WeakMap<AbortSignal, Set<() => void>>();

/** Returns a signal's abort callbacks. They share one listener, since Node.js warns of a leak above ten listeners. */
function waitingOn(signal: AbortSignal): Set<() => void> {
  const known = waitingBySignal.get(signal);
  if (known) return known;
  const waiting = new Set<() => void>();
  signal.addEventListener('abort', () => waiting.forEach((abort) => abort()), { once: true });
  waitingBySignal.set(signal, waiting);
  return waiting;
}

/** A cancellation token for one operation. It is far cheaper than an AbortController. */
export class Cancellation {
  reason?: FarbufError;
  /** The stall timeout of the peer that asked for this copy. It applies if it is shorter than this node's own. */
  stallMs?: number;
  /** The operation's timeout. The engine enforces it too, since timers do not fire while the event loop is blocked. */
  limit?: { readonly ms: number; readonly since: number };
  private listeners?: Set<(reason: FarbufError) => void>;

  static async during<T>(
    { signal, timeout, cancellation = new Cancellation() }: StopOptions,
    work: (cancellation: Cancellation) => Promise<T>,
    subject = 'the copy',
  ): Promise<T> {
    if (!isValidTimeout(timeout)) {
      throw new FarbufError('INVALID', `timeout must be a number of milliseconds, not ${String(timeout)}`);
    }
    if (signal !== undefined && typeof signal?.addEventListener !== 'function') {
      throw new FarbufError('INVALID', 'signal must be an AbortSignal');
    }
    const abort = () => cancellation.abort(signal?.reason, subject);
    const expire = () =>
      cancellation.stop(new FarbufError('TIMEOUT', `${subject} did not finish within ${timeout} ms`));
    const cancelDeadline = timeout === undefined ? undefined : deadline(timeout, expire);
    const [outer, since] = [cancellation.limit, timeout === undefined ? 0 : performance.now()];
    if (timeout !== undefined && !(outer && outer.since + outer.ms <= since + timeout))
      cancellation.limit = { ms: timeout, since };
    if (signal?.aborted) abort();
    const waiting = signal && waitingOn(signal).add(abort);
    try {
      return await work(cancellation);
    } finally {
      cancelDeadline?.();
      cancellation.limit = outer;
      waiting?.delete(abort);
    }
  }

  stop(reason: FarbufError): void {
    if (this.reason) return;
    this.reason = reason;
    for (const listener of this.listeners ?? []) listener(reason);
  }

  abort(cause?: unknown, subject = 'the copy'): void {
    this.stop(new FarbufError('ABORTED', `${subject} was cancelled`, { cause }));
  }

  check(): void {
    if (this.reason) throw this.reason;
  }

  /** Returns a function that removes the listener. */
  onStop(listener: (reason: FarbufError) => void): () => void {
    (this.listeners ??= new Set()).add(listener);
    return () => this.listeners?.delete(listener);
  }

  /**
   * Settles like `promise`, but rejects at once if the operation is stopped. The work behind `promise` keeps running,
   * so it must not read or write a region.
   */
  race<T>(promise: Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      if (this.reason) reject(this.reason);
      const forget = this.onStop(reject);
      promise.then(resolve, reject).finally(forget);
    });
  }
}
