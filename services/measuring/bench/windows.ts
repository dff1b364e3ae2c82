// Statistics over a benchmark's windows: the equal periods in which its copies are timed.
import { percentile } from '../../../core/index.js';

export interface Window {
  /** For each copy, milliseconds from the call to the settled promise. */
  readonly times: readonly number[];
  readonly seconds: number;
}

export function sum(values: readonly number[]): number {
  return values.reduce((total, value) => total + value, 0);
}

/** The sample standard deviation, as a fraction of the mean. */
export function spreadOf(rates: readonly number[]): number {
  const mean = sum(rates) / rates.length;
  return mean > 0 ? Math.sqrt(sum(rates.map((rate) => (rate - mean) ** 2)) / (rates.length - 1)) / mean : 0;
}

export function summarize(windows: readonly Window[], size: number) {
  const times = Float64Array.from(windows.flatMap((window) => window.times)).toSorted();
  const seconds = sum(windows.map((window) => window.seconds));
  const rates = windows.map((window) => (window.times.length * size) / window.seconds);
  return {
    copies: times.length,
    seconds,
    bytesPerSecond: seconds > 0 ? (times.length * size) / seconds : 0,
    p50Us: percentile(times, 0.5) * 1000,
    p99Us: percentile(times, 0.99) * 1000,
    /** The rate in each timing window, in bytes per second. */
    windows: rates,
    spread: spreadOf(rates),
  };
}
