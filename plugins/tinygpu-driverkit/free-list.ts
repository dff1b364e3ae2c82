import { roundUp } from './numbers.js';

export interface Stretch {
  offset: number;
  size: number;
}

/** A first-fit allocator of ranges within `size` bytes, each a multiple of `unit`. */
export class FreeList {
  readonly #free: Stretch[];

  constructor(
    size: number,
    private readonly unit: number,
  ) {
    this.#free = [{ offset: 0, size }];
  }

  take(bytes: number): Stretch | undefined {
    const size = roundUp(bytes, this.unit);
    const index = this.#free.findIndex((it) => it.size >= size);
    const found = this.#free[index];
    if (!found) return undefined;
    if (found.size === size) this.#free.splice(index, 1);
    else this.#free[index] = { offset: found.offset + size, size: found.size - size };
    return { offset: found.offset, size };
  }

  give({ offset, size }: Stretch): void {
    const free = this.#free;
    let index = free.findIndex((it) => it.offset > offset);
    if (index < 0) index = free.length;
    const [before, after] = [free[index - 1], free[index]];
    if (after?.offset === offset + size) size += free.splice(index, 1)[0]!.size;
    if (before && before.offset + before.size === offset) before.size += size;
    else free.splice(index, 0, { offset, size });
  }
}
