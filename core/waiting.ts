import { setImmediate as nextTurn } from 'node:timers/promises';
import { FarbufError } from './errors.js';

export interface Deferred<T> {
  readonly promise: Promise<T>;
  resolve(value: T): void;
  reject(error: unknown): void;
}

/** Returns a promise with its `resolve` and `reject`. An early rejection does not count as an unhandled rejection. */
export function deferred<T = void>(): Deferred<T> {
  let resolve!: (value: T) => void;
  let reject!: (error: unknown) => void;
  const promise = new Promise<T>((...settlers) => ([resolve, reject] = settlers));
  promise.catch(ignore);
  return { promise, resolve, reject };
}

const LONGEST_TIMER_MS = 2 ** 31 - 1;

export function ignore(): void {}

/**
 * Like setTimeout, but first processes any I/O that arrived while the event loop was blocked, so that our own delay is
 * not blamed on a peer. Returns a function that cancels the timer.
 */
export function deadline(ms: number, expire: () => void): () => void {
  let cancelled = false;
  let timer: NodeJS.Timeout;
  const wait = (left: number) => {
    const next = () =>
      left > LONGEST_TIMER_MS ? wait(left - LONGEST_TIMER_MS) : setImmediate(() => cancelled || expire());
    timer = setTimeout(next, Math.min(left, LONGEST_TIMER_MS));
  };
  wait(ms);
  return () => {
    cancelled = true;
    clearTimeout(timer);
  };
}

/** Settles like `promise` or, if that takes longer than `ms`, with whatever `late` returns or throws. */
export async function within<T>(ms: number, promise: Promise<T>, late: () => T): Promise<T> {
  const expired = deferred();
  const cancel = deadline(ms, expired.resolve);
  try {
    return await Promise.race([promise, expired.promise.then(late)]);
  } finally {
    cancel();
  }
}

/** Allocating or pinning memory reports no progress, so it is assumed to go at least this fast. */
const SLOWEST_ALLOCATION_BYTES_PER_MS = 1e6;

/** Returns the extra time, on top of `timeouts.stall`, that allocating or pinning `bytes` may take. */
export function allocationMs(bytes: number): number {
  return bytes / SLOWEST_ALLOCATION_BYTES_PER_MS;
}

/** Waits for a plugin's call, and fails with TIMEOUT if it takes longer than `ms`. */
export function answered<T>(ms: number, promise: T | Promise<T>, who: string): Promise<T> {
  return within(ms, Promise.resolve(promise), () => {
    throw new FarbufError('TIMEOUT', `${who} did not answer within ${Math.round(ms)} ms`);
  });
}

/** Like Promise.all, but fails only after every promise has settled. */
export async function allSettledOrThrow<T>(promises: Promise<T>[]): Promise<T[]> {
  return (await Promise.allSettled(promises)).map((result) => {
    if (result.status === 'rejected') throw result.reason;
    return result.value;
  });
}

const LONGEST_TURN_MS = 10;

/** Calls `visit` on each item in order, and yields to the event loop every 10 ms. For long series of blocking calls. */
export async function paced<T>(items: Iterable<T>, visit: (item: T) => unknown): Promise<void> {
  let since = performance.now();
  for (const item of items) {
    const visiting = visit(item);
    if (visiting instanceof Promise) await visiting;
    if (performance.now() - since < LONGEST_TURN_MS) continue;
    await nextTurn();
    since = performance.now();
  }
}
