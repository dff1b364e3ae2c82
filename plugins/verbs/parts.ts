// Allocations are pinned in fixed-size parts, so that a copy waits only for the parts that it touches.
import { FarbufError, type Extents, type GrantedShare, type MemoryKind, type MemoryRange } from '../../plugin.js';

export interface Span {
  readonly offset: number;
  readonly length: number;
}

/** The bytes of a range within one part of its allocation. `offset` treats all the ranges as laid end to end. */
export interface Cut extends Span {
  /** The cut's bytes. `range.offset` is counted from the start of their allocation. */
  readonly range: MemoryRange;
  readonly part: MemoryRange;
}

/** The size of the parts in which memory is pinned. For GPU memory it equals an mlx5 NIC's largest memory window. */
export const partBytes = (memory: MemoryKind) => (memory.cpu ? 256 * 2 ** 20 : 2 ** 31);

export const totalOf = (spans: readonly Pick<Span, 'length'>[]) => spans.reduce((sum, { length }) => sum + length, 0);

/** The bytes that two spans have in common. The length is 0 or less if there are none. */
export function overlap(a: Span, b: Span): Span {
  const offset = Math.max(a.offset, b.offset);
  return { offset, length: Math.min(a.offset + a.length, b.offset + b.length) - offset };
}

/** Splits each range wherever its offset in its allocation is a multiple of `partBytes`. */
export function cutsOf(ranges: readonly MemoryRange[]): Cut[] {
  const cuts: Cut[] = [];
  let offset = 0;
  for (const range of ranges) {
    const [step, end] = [partBytes(range.memory), range.offset + range.length];
    for (let at = range.offset; at < end;) {
      const start = at - (at % step);
      const length = Math.min(end, start + step) - at;
      const part = { ...range, offset: start, length: Math.min(step, range.size - start) };
      cuts.push({ offset, length, range: { ...range, offset: at, length }, part });
      at += length;
      offset += length;
    }
  }
  return cuts;
}

/** Returns the spans that any extent overlaps. The spans must be in order, and not overlap each other. */
export function touched<T extends Span>(spans: readonly T[], extents: Extents): T[] {
  const hit = new Uint8Array(spans.length);
  for (let at = 0; at < extents.length; at += 2) {
    const start = extents[at] as number;
    const end = start + (extents[at + 1] as number);
    let [low, high] = [0, spans.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      const { offset, length } = spans[middle] as T;
      if (offset + length <= start) low = middle + 1;
      else high = middle;
    }
    for (; start < end && low < spans.length && (spans[low] as T).offset < end; low++) hit[low] = 1;
  }
  return spans.filter((_, index) => hit[index]);
}

/** Returns the intersection of `cuts` and `extents`, as smaller cuts. */
export function within(cuts: readonly Cut[], extents: Extents): Cut[] {
  const pieces = Array.from({ length: extents.length / 2 }, (_, at) => extents.subarray(2 * at, 2 * at + 2));
  const merged: { start: number; end: number }[] = [];
  for (const [start = 0, length = 0] of pieces.sort(([a = 0], [b = 0]) => a - b)) {
    const last = merged.at(-1);
    if (last && start <= last.end) last.end = Math.max(last.end, start + length);
    else merged.push({ start, end: start + length });
  }
  return merged.flatMap(({ start, end }) =>
    touched(cuts, Float64Array.of(start, end - start)).map((cut) => {
      const { offset, length } = overlap(cut, { offset: start, length: end - start });
      const range = { ...cut.range, offset: cut.range.offset + offset - cut.offset, length };
      return { ...cut, offset, length, range };
    }),
  );
}

/** Fails with NO_PATH if the ranges include bytes outside the share, such as the gaps between its pieces. */
export function refuseGaps(ranges: readonly MemoryRange[], share: GrantedShare, fix: string): void {
  if (totalOf(within(cutsOf(ranges), share.extents())) === totalOf(ranges)) return;
  throw new FarbufError('NO_PATH', `a key would expose the gaps between the share's ${share.pieces} pieces`, { fix });
}
