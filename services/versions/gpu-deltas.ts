// Makes and applies deltas on a GPU, so that only the deltas cross PCIe and not the whole weights. The kernels are in
// native/cuda/deltas.cu, and the format is in deltas.ts.
import { ignore, type CoreNode, type Gpu, type GpuModule, type Region, type View } from '../../core/index.js';
import { CHUNK, LENGTH_BYTES, startsIn, type Deltas } from './deltas.js';
import { isRegion, Scratch } from './scratch.js';

// These three constants must match those in native/cuda/deltas.cu.
const TILE = 1024;
const SLOT_BYTES = 8;
const THREADS = 128;

/**
 * How many bytes one kernel launch handles. The limit saves scratch memory. It is lower for slices of tensors, since
 * they must first be copied into scratch memory.
 */
const WINDOW = { whole: 256 * CHUNK, slices: 64 * CHUNK };

interface Window {
  readonly offset: number;
  readonly size: number;
}

function windowsOf(view: View): Window[] {
  const step = isRegion(view) ? WINDOW.whole : WINDOW.slices;
  return Array.from({ length: Math.ceil(view.size / step) }, (_, index) => ({
    offset: index * step,
    size: Math.min(step, view.size - index * step),
  }));
}

export class GpuDeltas implements Deltas {
  readonly scratch: Scratch;

  constructor(
    private readonly node: CoreNode,
    private readonly gpu: Gpu,
    private readonly kernels: GpuModule,
  ) {
    this.scratch = new Scratch(node, gpu.device.kind);
  }

  /** Makes the delta in two passes: one measures the changes in every TILE bytes, and the next writes them out. */
  async between(before: View, after: View, most: number): Promise<Region | undefined> {
    const { node, scratch } = this;
    const slots = await scratch.get('slots', Math.ceil(after.size / TILE) * SLOT_BYTES);
    const compare = async (kernel: string, { offset, size }: Window, ...outputs: View[]) => {
      const windowOf = async (name: string, view: View) => {
        const [region, start] = await scratch.contiguous(name, view, offset, size);
        return region.slice(start, size);
      };
      const sides = [await windowOf('before', before), await windowOf('after', after)];
      await this.run(kernel, size / TILE, ...sides, size, slots.slice((offset / TILE) * SLOT_BYTES), ...outputs);
    };

    for (const window of windowsOf(after)) await compare('delta_measure', window);
    const starts = await this.place(after.size, slots);
    if ((starts.at(-1) as number) > most) return undefined;
    const delta = await node.alloc(starts.at(-1) as number, { memory: 'host' });
    try {
      for (const window of windowsOf(after)) {
        const { table, part } = await this.locate(window, starts, delta);
        const output = (await scratch.get('delta', part.size)).slice(0, part.size);
        await compare('delta_write', window, table, output);
        await node.copy(output, part);
      }
      return delta;
    } catch (error) {
      await delta.free().catch(ignore);
      throw error;
    }
  }

  async patch(snapshot: Region, delta: Region): Promise<void> {
    const starts = startsIn(delta, snapshot.size);
    for (const window of windowsOf(snapshot)) {
      const { offset, size } = window;
      const { table, part } = await this.locate(window, starts, delta);
      const [values, changes] = [snapshot.slice(offset, size), await this.scratch.fill('delta', part)];
      await this.run('delta_apply', Math.ceil(size / CHUNK) * THREADS, values, size, table, changes);
    }
  }

  /** Turns the per-tile sizes in `slots` into offsets. Returns the chunks' offsets in the delta, as `startsIn` does. */
  private async place(size: number, slots: View): Promise<number[]> {
    const starts = [0];
    if (size === 0) return starts;
    const lengths = new Uint32Array(Math.ceil(size / CHUNK));
    const output = (await this.scratch.get('table', lengths.byteLength)).slice(0, lengths.byteLength);
    await this.run('delta_place', lengths.length, size, slots, output);
    await this.wrapping(lengths, (host) => this.node.copy(output, host));
    for (const length of lengths) starts.push((starts.at(-1) as number) + LENGTH_BYTES + length);
    return starts;
  }

  /** Returns the part of a delta for one range of the weights, and a GPU table of each chunk's offset in that part. */
  private async locate({ offset, size }: Window, starts: readonly number[], delta: Region) {
    const own = starts.slice(offset / CHUNK, Math.ceil((offset + size) / CHUNK) + 1);
    const [first, end] = [own[0] as number, own.at(-1) as number];
    const relative = Uint32Array.from(own, (start) => start - first);
    const table = await this.wrapping(relative, (host) => this.scratch.fill('table', host));
    return { table, part: delta.slice(first, end - first) };
  }

  private async wrapping<T>(array: Uint32Array, use: (host: Region) => Promise<T>): Promise<T> {
    const host = this.node.wrap(array);
    return use(host).finally(() => host.free());
  }

  private run(kernel: string, threads: number, ...given: (View | number)[]): Promise<void> {
    const args = given.map((it) => (typeof it === 'number' ? { u64: it } : it));
    const launch = { grid: Math.ceil(threads / THREADS), block: THREADS, args };
    return this.gpu.launch(this.kernels.kernel(kernel), launch).wait();
  }
}
