import type { StopOptions } from '../cancellation.js';
import { allSettledOrThrow } from '../waiting.js';
import type { Path, PathOptions } from './receipt.js';

export interface TimingOptions extends StopOptions, PathOptions {
  /** For how long new copies are begun, up to a minute. */
  milliseconds: number;
  /** Copies in flight, up to 64; by default one. */
  depth?: number;
}

export interface Timing {
  readonly copies: number;
  readonly seconds: number;
  readonly p50Us: number;
  readonly p99Us: number;
  readonly path: Path;
}

/** Keeps `depth` copies in flight. Each time runs from the call to the settled promise. */
export async function timeCopies(copy: () => Promise<Path>, milliseconds: number, depth: number): Promise<Timing> {
  const times: number[] = [];
  const start = performance.now();
  let failed = false;
  const lane = async () => {
    while (true) {
      const called = performance.now();
      const path = await copy().catch((error) => {
        failed = true;
        throw error;
      });
      times.push(performance.now() - called);
      if (failed || performance.now() - start >= milliseconds) return path;
    }
  };
  const [path] = (await allSettledOrThrow(Array.from({ length: depth }, lane))) as [Path];
  const seconds = (performance.now() - start) / 1000;
  const sorted = Float64Array.from(times).toSorted();
  const percentile = (fraction: number) => (sorted[Math.ceil(fraction * sorted.length) - 1] ?? 0) * 1000;
  return { copies: times.length, seconds, p50Us: percentile(0.5), p99Us: percentile(0.99), path };
}
