// Computes bandwidth and latency figures in the same way as perftest.
import type { Timings } from '../addon.js';
import type { Report } from './wire.js';

/** Latency statistics. The times are in microseconds. */
export interface Latencies {
  readonly size: number;
  readonly iterations: number;
  readonly min: number;
  readonly max: number;
  readonly typical: number;
  readonly average: number;
  readonly stdev: number;
  readonly p99: number;
  readonly p999: number;
}

/**
 * Returns the highest rate, in messages per second, of any series of consecutive messages. A series is timed from its
 * first post to its last completion.
 */
export function peakRate(posted: Float64Array, completed: Float64Array): number {
  // Each pass finds the series with the largest `messages - best * seconds`. That series' rate becomes the new `best`.
  for (let best = 0; ;) {
    let [first, lead, rate] = [0, 0, best];
    for (const [last, end] of completed.entries()) {
      if (best * (posted[last] as number) - last > best * (posted[first] as number) - first) first = last;
      const [messages, seconds] = [last - first + 1, end - (posted[first] as number)];
      if (seconds > 0 && messages - best * seconds > lead)
        [lead, rate] = [messages - best * seconds, messages / seconds];
    }
    if (rate <= best) return best;
    best = rate;
  }
}

/** `unit` is the number of bytes in the reported unit of bandwidth, such as 2^20 for perftest's MB/s. */
export function bandwidthOf({ messages, seconds, posted, completed }: Timings, size: number, unit: number): Report {
  const rate = messages / seconds;
  const peak = (peakRate(posted, completed) * size) / unit;
  return { size, iterations: messages, peak, average: (rate * size) / unit, messageRate: rate / 1e6 };
}

/**
 * Each sample is half the time between two posts. The slowest sample is dropped. The second slowest is reported as
 * `max`, and left out of the average and the median.
 */
export function latenciesOf({ messages, posted }: Pick<Timings, 'messages' | 'posted'>, size: number): Latencies {
  const samples = posted
    .subarray(1)
    .map((time, index) => ((time - (posted[index] as number)) * 1e6) / 2)
    .toSorted();
  const kept = samples.subarray(0, -2);
  const at = (index: number) => samples[index] as number;
  const mean = (values: Float64Array) => values.reduce((sum, value) => sum + value) / values.length;
  const average = mean(kept);
  return {
    size,
    iterations: messages,
    min: at(0),
    max: at(kept.length),
    typical: (at((kept.length - 1) >> 1) + at(kept.length >> 1)) / 2,
    average,
    stdev: Math.sqrt(mean(kept.map((value) => (value - average) ** 2))),
    p99: at(Math.ceil(kept.length * 0.99)),
    p999: at(Math.ceil(kept.length * 0.999)),
  };
}
