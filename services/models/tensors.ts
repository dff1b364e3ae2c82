import { closest } from 'fastest-levenshtein';
import { Cancellation, checkCount, FarbufError, View, type StopOptions } from '../../core/index.js';
import type { FarbufNode } from '../node.js';
import { bitsOf, quoted, type TensorEntry } from './header.js';
import { readSharedSet } from './shared.js';

/** A view of one tensor in a peer's share, in row-major order. */
export class Tensor extends View {
  readonly name: string;
  /** The element type as safetensors spells it, such as `BF16`. */
  readonly dtype: string;
  readonly shape: readonly number[];
  /** The byte offset of the tensor within its share. */
  readonly offset: number;

  /** @internal */
  constructor(
    { place, layout, size }: View,
    /** The URL of the share that holds the tensor. */
    readonly url: string,
    { name, dtype, shape, offset }: Omit<TensorEntry, 'size'>,
  ) {
    super(place, layout, size);
    this.name = name;
    this.dtype = dtype;
    this.shape = shape;
    this.offset = offset;
  }

  /** A view of a range of rows, like `tensor[start:end]` in NumPy. */
  rows(start: number, end: number = this.shape[0] ?? 0): Tensor {
    return this.#narrow(0, start, end);
  }

  /** A view of a range of columns, like `tensor[:, start:end]` in NumPy. */
  columns(start: number, end: number = this.shape[1] ?? 0): Tensor {
    return this.#narrow(1, start, end);
  }

  #narrow(axis: 0 | 1, start: number, end: number): Tensor {
    const { name, dtype, shape } = this;
    const unit = axis === 0 ? 'rows' : 'columns';
    const length = shape[axis];
    checkCount('start', start);
    checkCount('end', end);
    if (length === undefined)
      throw new FarbufError('INVALID', `${quoted(name)} has the shape [${shape.join(', ')}], so no ${unit}`);
    if (start > end || end > length)
      throw new FarbufError('OUT_OF_RANGE', `${quoted(name)} has ${length} ${unit}, so not ${start} to ${end}`);

    const step = shape.slice(axis + 1).reduce((product, it) => product * it, bitsOf(dtype) / 8);
    const [skipped, taken, stride] = [start * step, (end - start) * step, length * step];
    if (![skipped, taken, stride].every(Number.isInteger))
      throw new FarbufError(
        'INVALID',
        `${unit} ${start} to ${end} of ${quoted(name)} do not begin and end on whole bytes`,
      );
    const runs = taken === 0 || this.size === 0 ? 0 : this.size / stride;
    const indices = new Uint32Array(runs).map((_, run) => run);
    let view = this.slice(0, 0);
    if (runs === 1) view = this.slice(skipped, taken);
    else if (runs > 1) view = this.pages(taken, indices, { stride, offset: skipped });
    const offset = this.offset + skipped;
    return new Tensor(view, this.url, { name, dtype, shape: shape.with(axis, end - start), offset });
  }
}

/** A model's tensors, in the order in which they are stored. */
export class Tensors implements Iterable<Tensor> {
  readonly #byName: ReadonlyMap<string, Tensor>;

  /** @internal */
  constructor(tensors: readonly Tensor[]) {
    this.#byName = new Map(tensors.map((tensor) => [tensor.name, tensor]));
  }

  has(name: string): boolean {
    return this.#byName.has(name);
  }

  get(name: string): Tensor {
    const found = this.#byName.get(name);
    if (found) return found;
    const nearest = closest(String(name), [...this.#byName.keys()]);
    throw new FarbufError('NOT_FOUND', `there is no tensor ${quoted(String(name))}`, {
      fix: nearest && `The nearest name is ${quoted(nearest)}`,
    });
  }

  [Symbol.iterator](): Iterator<Tensor> {
    return this.#byName.values();
  }
}

/** @internal */
export async function openTensors(node: FarbufNode, url: string, options: StopOptions): Promise<Tensors> {
  const shards = await Cancellation.during(
    options,
    (cancellation) => readSharedSet(node, url, { cancellation }),
    'reading the tensors',
  );
  return new Tensors(
    shards.flatMap(({ file, tensors }) =>
      tensors.map((it) => new Tensor(file.remote.slice(it.offset, it.size), file.url, it)),
    ),
  );
}
