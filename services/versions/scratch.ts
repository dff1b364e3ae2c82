import type { CoreNode, Region, View } from '../../core/index.js';

export const isRegion = (view: View): view is Region => 'bytes' in view;

/** Named scratch buffers in one kind of memory. They are reused, since freeing GPU memory stalls running kernels. */
export class Scratch {
  private readonly buffers = new Map<string, Region>();

  constructor(
    private readonly node: CoreNode,
    readonly memory: string,
  ) {}

  /** Returns the named buffer, with at least `size` bytes. A new or enlarged buffer holds only zeros. */
  async get(name: string, size: number): Promise<Region> {
    const kept = this.buffers.get(name);
    if (kept && kept.size >= size) return kept;
    this.buffers.delete(name);
    await kept?.free();
    const made = await this.node.alloc(kept ? Math.max(size, 2 * kept.size) : size, { memory: this.memory });
    this.buffers.set(name, made);
    return made;
  }

  /** Copies a view to the start of the named buffer, and returns the buffer. */
  async fill(name: string, from: View): Promise<Region> {
    const buffer = await this.get(name, from.size);
    await this.node.copy(from, buffer.slice(0, from.size));
    return buffer;
  }

  /** Returns the region and offset of a range of `view`. If `view` is not a region, copies the range to a buffer. */
  async contiguous(name: string, view: View, offset: number, size: number): Promise<[Region, number]> {
    return isRegion(view) ? [view, offset] : [await this.fill(name, view.slice(offset, size)), 0];
  }

  async free(): Promise<void> {
    await Promise.all([...this.buffers.values()].map((buffer) => buffer.free()));
    this.buffers.clear();
  }
}
