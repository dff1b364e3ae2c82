// Compares block checksums to find the ranges of a large file that must be sent.
import { BLOCK, type Range } from './content.js';

/** The limit on ranges in one view. If there are more, ranges that lie close together are merged. */
const MOST_RANGES = 1 << 16;

/** The size and the block checksums of one version of a file. */
export interface Summed {
  readonly size: number;
  readonly sums: Buffer;
}

export const totalOf = (ranges: readonly Range[]) => ranges.reduce((sum, [, length]) => sum + length, 0);

/** Whether two versions of a file have the same bytes in the block at this offset. */
export function sameBlock(a: Summed | undefined, b: Summed | undefined, offset: number): boolean {
  if (!a || !b || offset >= a.size || Math.min(BLOCK, a.size - offset) !== Math.min(BLOCK, b.size - offset))
    return false;
  const at = 4 * (offset / BLOCK);
  return a.sums.compare(b.sums, at, at + 4, at, at + 4) === 0;
}

/** Returns the blocks for which `chosen` is true, merged into ranges of at most `longest` bytes. */
export function blocksWhere(size: number, chosen: (offset: number) => boolean, longest = Infinity): Range[] {
  const ranges: Range[] = [];
  for (let offset = 0; offset < size; offset += BLOCK) {
    if (!chosen(offset)) continue;
    const [last, length] = [ranges.at(-1), Math.min(BLOCK, size - offset)];
    if (last && last[0] + last[1] === offset && last[1] < longest) last[1] += length;
    else ranges.push([offset, length]);
  }
  return ranges;
}

/**
 * Sorts and merges ranges so that one view can hold them. Given no ranges, it returns one range of length 0, so that a
 * copy still runs and reports its path.
 */
export function forOneView(ranges: readonly Range[], size: number): Range[] {
  const gap = ranges.length > MOST_RANGES ? size / MOST_RANGES : 0;
  const joined: Range[] = [];
  for (const [offset, length] of ranges.toSorted(([a], [b]) => a - b)) {
    const last = joined.at(-1);
    if (last && offset - (last[0] + last[1]) <= gap) last[1] = offset + length - last[0];
    else joined.push([offset, length]);
  }
  return joined.length > 0 ? joined : [[0, 0]];
}

type Access = (bytes: Uint8Array, position: number) => Promise<void>;

/** Wraps a file's read or write function, so that the file appears to consist of only `ranges`, back to back. */
export function overRanges(ranges: readonly Range[], access: Access): Access {
  return async (bytes, position) => {
    let start = 0;
    for (const [offset, length] of ranges) {
      const [from, to] = [Math.max(start, position), Math.min(start + length, position + bytes.length)];
      if (from < to) await access(bytes.subarray(from - position, to - position), offset + from - start);
      start += length;
    }
  };
}
