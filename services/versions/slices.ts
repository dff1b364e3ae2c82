// Locates tensors in a snapshot, and boxes (rectangular sub-arrays) within those tensors.
import { concat, FarbufError, LIMITS, type View } from '../../core/index.js';
import type { Entry, Slice } from './calls.js';

type Box = NonNullable<Slice['box']>;

/** Each tensor starts at a multiple of this many bytes, to line up with the 16-bit values that a delta compares. */
export const ALIGNMENT = 8;

const padded = (size: number) => Math.ceil(size / ALIGNMENT) * ALIGNMENT;
const product = (numbers: readonly number[]) => numbers.reduce((a, b) => a * b, 1);
const valueSize = ({ size, shape = [] }: Entry) => size && size / product(shape);

/** The offsets of tensors in a snapshot: in order, each padded to ALIGNMENT. */
export class Places {
  readonly size: number;
  private readonly offsets: number[];

  constructor(private readonly tensors: readonly { size: number }[]) {
    let end = 0;
    this.offsets = tensors.map(({ size }) => (end += padded(size)) - padded(size));
    this.size = end;
  }

  of(index: number, snapshot: View): View {
    return snapshot.slice(this.offsets[index] as number, this.tensors[index]?.size);
  }

  /** Returns one view of all the tensors in `snapshot`, without the padding between them. */
  within(snapshot: View): View {
    return concat(this.tensors.map((_, index) => this.of(index, snapshot)));
  }
}

export function fits(entry: Entry, { offsets, shape }: Box): boolean {
  const whole = entry.shape;
  return (
    whole?.length === shape.length &&
    whole.length === offsets.length &&
    Number.isInteger(valueSize(entry)) &&
    whole.every((extent, axis) => (offsets[axis] as number) + (shape[axis] as number) <= extent)
  );
}

export const sizeOf = (entry: Entry, box?: Box) => (box ? valueSize(entry) * product(box.shape) : entry.size);

/** The last axis on which the sub-array `box` is smaller than its tensor. From that axis on, `box` is contiguous. */
function lastCut({ shape = [] }: Entry, box: Box): number {
  const last = shape.findLastIndex((extent, axis) => extent !== box.shape[axis]);
  return Math.max(0, last);
}

function cut(tensor: View, entry: Entry, box: Box): View {
  if (sizeOf(entry, box) === 0) return tensor.slice(0, 0);
  const [whole, last] = [entry.shape as number[], lastCut(entry, box)];
  const step = valueSize(entry) * product(whole.slice(last + 1));
  let rows = [0];
  for (let axis = 0; axis < last; axis++) {
    const own = Array.from({ length: box.shape[axis] as number }, (_, index) => (box.offsets[axis] as number) + index);
    rows = rows.flatMap((row) => own.map((index) => row * (whole[axis] as number) + index));
  }
  const [start = 0, length = 1, extent = 1] = [box.offsets[last], box.shape[last], whole[last]];
  return tensor.pages(length * step, rows, { stride: extent * step, offset: start * step });
}

/** Validates the tensor slices that a follower asks for. Call it before allocating any memory for them. */
export function checkSlices(entries: readonly Entry[], slices: readonly Slice[]): void {
  let [pieces, size] = [0, 0];
  for (const { entry: position, box } of slices) {
    const entry = entries[position];
    if (!entry || (box && !fits(entry, box))) throw new FarbufError('INVALID', 'a slice lies outside its tensor');
    pieces += 2 + (box ? product(box.shape.slice(0, lastCut(entry, box))) : 0);
    size += sizeOf(entry, box);
  }
  if (pieces > LIMITS.pieces) throw new FarbufError('LIMIT', `a follower's slices have at most ${LIMITS.pieces} rows`);
  if (slices.length === 0 || size > entries.reduce((sum, it) => sum + it.size * it.names.length, 0))
    throw new FarbufError('INVALID', 'the slices are none, or more than is published');
}

/**
 * Returns a view of these tensor slices in `snapshot`. Bytes of `zeros` pad each slice to a multiple of ALIGNMENT, to
 * match the follower's layout.
 */
export function select(entries: readonly Entry[], slices: readonly Slice[], snapshot: View, zeros: View): View {
  const places = new Places(entries);
  return concat(
    slices.map(({ entry, box }) => {
      const tensor = places.of(entry, snapshot);
      const view = box ? cut(tensor, entries[entry] as Entry, box) : tensor;
      return [view, zeros.slice(0, padded(view.size) - view.size)];
    }),
  );
}
