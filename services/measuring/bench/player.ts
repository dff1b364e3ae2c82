// Runs one end's GPU kernel in the ping-pong benchmark, and reads back the times that the kernel recorded.
import { percentile, type Kernel, type Path, type Region, type View } from '../../../core/index.js';
import type { FarbufNode } from '../../node.js';
import { spreadOf, sum } from './windows.js';

export const SHARE = 'ping-pong';
export const MOST_ROUNDS = 1_000_000;
/** The number of untimed rounds at the start. They absorb the wait for the other end's kernel to launch. */
const WARM_UP_ROUNDS = 10;
const WORD = 8;

export class Player {
  private constructor(
    private readonly node: FarbufNode,
    readonly memory: string,
    private readonly kernel: Kernel,
    private readonly words: Region,
  ) {}

  /** Loads the kernel, allocates its memory, and shares the 8-byte word to which the other end writes its signals. */
  static async on(node: FarbufNode, memory: string): Promise<Player> {
    const kernel = await node.gpu(memory).loadPingPong();
    const words = await node.alloc(WORD * (1 + WARM_UP_ROUNDS + MOST_ROUNDS), { memory });
    await node.share(words.slice(0, WORD), { name: SHARE, access: 'write' });
    return new Player(node, memory, kernel, words);
  }

  play(theirs: View, rounds: number, starts: boolean, signal: AbortSignal): Promise<Path> {
    const { node, kernel, words } = this;
    const numbers = [{ u32: WARM_UP_ROUNDS + rounds }, { u32: Number(starts) }];
    return node.channel(
      words,
      theirs,
      (channel) => node.gpu(this.memory).launch(kernel, { grid: 1, block: 1, args: [channel, words, ...numbers] }),
      { signal },
    );
  }

  /** Returns each round trip's time in microseconds, by the GPU's clock. */
  async roundTrips(rounds: number): Promise<number[]> {
    const ends = new BigUint64Array(rounds + 1);
    await this.node.copy(this.words.slice(WORD * WARM_UP_ROUNDS, ends.byteLength), this.node.wrap(ends));
    return Array.from(ends.subarray(1), (end, before) => Number(end - (ends[before] as bigint)) / 1000);
  }
}

/**
 * Returns percentiles of the one-way time, which is half a round trip. The round trips are also cut into `windows`
 * equal groups, and `spread` says how much the number of round trips per second varies between the groups.
 */
export function summarizeRounds(roundTrips: readonly number[], windows: number) {
  const halves = Float64Array.from(roundTrips, (time) => time / 2).toSorted();
  const each = Math.floor(roundTrips.length / windows);
  const rates = Array.from({ length: windows }, (_, at) => each / sum(roundTrips.slice(at * each, (at + 1) * each)));
  return { p50Us: percentile(halves, 0.5), p99Us: percentile(halves, 0.99), spread: spreadOf(rates) };
}
