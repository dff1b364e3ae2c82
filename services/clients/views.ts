import {
  concat,
  FarbufError,
  pageSelection,
  type Indices,
  type Selection,
  type View,
  type ViewLike,
} from '../../core/index.js';
import type { Tensors } from '../models/tensors.js';
import { bytesOf, type Span } from './wire.js';

const INDEX_TYPES = { u32: Uint32Array, i32: Int32Array, u64: BigUint64Array, i64: BigInt64Array };

interface PagesSpec {
  id?: number;
  of: ViewSpec;
  pages: [size: number, stride: number, offset: number];
  type: keyof typeof INDEX_TYPES;
  indices: Span;
}

/** A view by its id, a list of views, or how to make one. One that is made with an `id` is kept until forgotten. */
export type ViewSpec =
  | number
  | readonly ViewSpec[]
  | { id?: number; of: ViewSpec; slice: Span }
  | PagesSpec
  | { id?: number; tensor: string; in: number }
  | { id?: number; concat: readonly ViewSpec[] };

/** The views that one client knows by number. */
export class ViewTable {
  private readonly byId = new Map<number, View>();
  private readonly selectionsByFrame = new WeakMap<Buffer, Map<string, Selection>>();
  readonly tensors = new Map<number, Tensors>();

  set(id: number, view: View): void {
    this.byId.set(id, view);
  }

  forget(id: number): void {
    this.byId.delete(id);
    this.tensors.delete(id);
  }

  get(id: number): View {
    const view = this.byId.get(id);
    if (!view) throw new FarbufError('STALE', 'the region was freed');
    return view;
  }

  resolve(spec: ViewSpec, data: Buffer): ViewLike {
    return Array.isArray(spec) ? spec.map((part: ViewSpec) => this.resolve(part, data)) : this.one(spec, data);
  }

  private one(spec: ViewSpec, data: Buffer): View {
    if (typeof spec === 'number') return this.get(spec);
    if ('length' in spec) return concat(this.resolve(spec, data));
    const known = spec.id === undefined ? undefined : this.byId.get(spec.id);
    if (known) return known;
    let view: View;
    if ('concat' in spec) {
      view = this.one(spec.concat, data);
    } else if ('tensor' in spec) {
      const set = this.tensors.get(spec.in);
      if (!set) throw new FarbufError('STALE', 'the set of tensors was forgotten');
      view = set.get(spec.tensor);
    } else if ('slice' in spec) {
      view = this.one(spec.of, data).slice(...spec.slice);
    } else {
      view = this.one(spec.of, data).select(this.selection(spec, data));
    }
    if (spec.id !== undefined) this.byId.set(spec.id, view);
    return view;
  }

  /** The layers of a cache usually take the same pages, which are then worked out once. */
  private selection({ pages, type, indices }: PagesSpec, data: Buffer): Selection {
    let known = this.selectionsByFrame.get(data);
    if (!known) this.selectionsByFrame.set(data, (known = new Map()));
    const [size, stride, offset] = pages;
    const key = `${size} ${stride} ${offset} ${type} ${indices[0]} ${indices[1]}`;
    let selection = known.get(key);
    if (!selection)
      known.set(key, (selection = pageSelection(size, indicesIn(bytesOf(data, indices), type), { stride, offset })));
    return selection;
  }
}

function indicesIn(bytes: Buffer, type: keyof typeof INDEX_TYPES): Indices {
  const Table = INDEX_TYPES[type];
  const { buffer, byteOffset } = bytes.byteOffset % Table.BYTES_PER_ELEMENT === 0 ? bytes : new Uint8Array(bytes);
  const count = bytes.length / Table.BYTES_PER_ELEMENT;
  if (Table.BYTES_PER_ELEMENT === 4) return new Table(buffer as ArrayBuffer, byteOffset, count);
  // 64 bits is what NumPy and PyTorch default to, and a BigInt for each index is slow.
  const halves = new Uint32Array(buffer, byteOffset, count * 2);
  const narrowed = new Uint32Array(count);
  for (let i = 0; i < count; i++) {
    if (halves[2 * i + 1] !== 0) return new Table(buffer as ArrayBuffer, byteOffset, count);
    narrowed[i] = halves[2 * i] as number;
  }
  return narrowed;
}
