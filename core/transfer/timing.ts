import type { StopOptions } from '../cancellation.js';
import { allSettledOrThrow } from '../waiting.js';
import type { Path, PathOptions } from './receipt.js';

export interface TimingOptions extends StopOptions, PathOptions {
  /** How long to keep starting new copies, up to a minute. */
  milliseconds: number;
  /** How many copies to keep in flight, up to 64. The default is 1. */
  depth?: number;
}

export interface Timing {
  readonly copies: number;
  readonly seconds: number;
  readonly p50Us: number;
  readonly p99Us: number;
  readonly path: Path;
}

/** Returns a percentile of an ascending list. A `fraction` of 0.5 gives the median. */
export function percentile(sorted: ArrayLike<number>, fraction: number): number {
  return sorted[Math.ceil(fraction * sorted.length) - 1] ?? 0;
}

/**
 * Runs `depth` concurrent loops for `milliseconds`. Each loop calls `copy` repeatedly, with the loop's index. In the
 * result, `times` has each copy's latency in milliseconds.
 */
export async function runCopies(
  copy: (lane: number) => Promise<unknown>,
  depth: number,
  milliseconds: number,
): Promise<{ times: number[]; seconds: number }> {
  const times: number[] = [];
  const start = performance.now();
  let end = start + milliseconds;
  const run = async (lane: number) => {
    let now = performance.now();
    do {
      const called = now;
      await copy(lane);
      times.push((now = performance.now()) - called);
    } while (now < end);
  };
  const stopOthers = (error: unknown) => {
    end = 0;
    throw error;
  };
  await allSettledOrThrow(Array.from({ length: depth }, (_, lane) => run(lane).catch(stopOthers)));
  return { times, seconds: (performance.now() - start) / 1000 };
}

export async function timeCopies(copy: () => Promise<Path>, milliseconds: number, depth: number): Promise<Timing> {
  let path!: Path;
  const { times, seconds } = await runCopies(async () => (path = await copy()), depth, milliseconds);
  const sorted = Float64Array.from(times, (ms) => ms * 1000).sort();
  return { copies: times.length, seconds, p50Us: percentile(sorted, 0.5), p99Us: percentile(sorted, 0.99), path };
}
