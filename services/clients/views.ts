import {
  concat,
  FarbufError,
  getOrAdd,
  layers,
  type DirectCopies,
  type Indices,
  type View,
  type ViewLike,
} from '../../core/index.js';
import type { Tensors } from '../models/tensors.js';
import { bytesOf, type Span } from './wire.js';

const INDEX_TYPES = { u32: Uint32Array, i32: Int32Array, u64: BigUint64Array, i64: BigInt64Array };

export interface Pages {
  pages: [size: number, stride: number, offset: number];
  type: keyof typeof INDEX_TYPES;
  indices: Span;
}

/**
 * A view in a request: an id, a list of views, or a description of how to build one, such as a slice of another view.
 * If a description has an `id`, its view is cached until the client sends `forget`.
 */
export type ViewSpec =
  | number
  | readonly ViewSpec[]
  | { array: number }
  | { id?: number; of: ViewSpec; slice: Span }
  | ({ id?: number; of: ViewSpec } & Pages)
  | { id?: number; tensor: string; in: number }
  | { id?: number; layers: readonly ViewSpec[] }
  | { id?: number; concat: readonly ViewSpec[] };

/** One client's views, keyed by the ids that the client uses in requests. */
export class ViewTable {
  private readonly byId = new Map<number, View>();
  private readonly indicesByFrame = new WeakMap<Buffer, Map<string, Indices>>();
  /** The regions that wrap the client's `arrays` in each request. The key is the request's binary data. */
  readonly arraysByFrame = new WeakMap<Buffer, readonly View[]>();
  private readonly remotes = new Set<number>();
  readonly tensors = new Map<number, Tensors>();

  constructor(readonly direct?: DirectCopies) {}

  set(id: number, view: View): void {
    this.byId.set(id, view);
    this.direct?.define(id, view);
    if (this.direct && 'peer' in view) this.remotes.add(id);
  }

  forget(id: number): void {
    this.direct?.forget(id);
    this.remotes.delete(id);
    this.byId.delete(id);
    this.tensors.delete(id);
  }

  get(id: number): View {
    const view = this.byId.get(id);
    if (!view) throw new FarbufError('STALE', 'the region was freed');
    // Register a remote view with the engine again, since the registration goes stale when its peer reconnects.
    if (this.remotes.has(id)) this.direct?.define(id, view);
    return view;
  }

  resolve(spec: ViewSpec, data: Buffer): ViewLike {
    return Array.isArray(spec) ? spec.map((part: ViewSpec) => this.resolve(part, data)) : this.one(spec, data);
  }

  pagesOf(base: View, spec: Pages, data: Buffer): View {
    const [size, stride, offset] = spec.pages;
    return base.pages(size, this.indices(spec, data), { stride, offset });
  }

  private one(spec: ViewSpec, data: Buffer): View {
    if (typeof spec === 'number') return this.get(spec);
    if ('length' in spec) return concat(this.resolve(spec, data));
    if ('array' in spec) return this.arraysByFrame.get(data)?.[spec.array] ?? refuseMissingArray();
    const known = spec.id === undefined ? undefined : this.byId.get(spec.id);
    if (known) return known;
    let view: View;
    if ('concat' in spec) {
      view = this.one(spec.concat, data);
    } else if ('layers' in spec) {
      view = layers(spec.layers.map((layer) => this.one(layer, data)));
    } else if ('tensor' in spec) {
      const set = this.tensors.get(spec.in);
      if (!set) throw new FarbufError('STALE', 'the set of tensors was forgotten');
      view = set.get(spec.tensor);
    } else if ('slice' in spec) {
      view = this.one(spec.of, data).slice(...spec.slice);
    } else {
      view = this.pagesOf(this.one(spec.of, data), spec, data);
    }
    if (spec.id !== undefined) this.byId.set(spec.id, view);
    return view;
  }

  /** Decodes page indices once per request, since all layers of a KV cache usually use the same ones. */
  private indices({ type, indices: span }: Pages, data: Buffer): Indices {
    const known = getOrAdd(this.indicesByFrame, data, () => new Map());
    return getOrAdd(known, `${type} ${span[0]} ${span[1]}`, () => indicesIn(bytesOf(data, span), type));
  }
}

function refuseMissingArray(): never {
  throw new FarbufError('PROTOCOL', 'a view names an array that its request does not have');
}

function indicesIn(bytes: Buffer, type: keyof typeof INDEX_TYPES): Indices {
  const Table = INDEX_TYPES[type];
  const { buffer, byteOffset } = bytes.byteOffset % Table.BYTES_PER_ELEMENT === 0 ? bytes : new Uint8Array(bytes);
  const count = bytes.length / Table.BYTES_PER_ELEMENT;
  if (Table.BYTES_PER_ELEMENT === 4) return new Table(buffer as ArrayBuffer, byteOffset, count);
  // Narrow 64-bit indices (the default in NumPy and PyTorch) to 32 bits if they fit, since reading BigInts is slow.
  const halves = new Uint32Array(buffer, byteOffset, count * 2);
  const narrowed = new Uint32Array(count);
  for (let i = 0; i < count; i++) {
    if (halves[2 * i + 1] !== 0) return new Table(buffer as ArrayBuffer, byteOffset, count);
    narrowed[i] = halves[2 * i] as number;
  }
  return narrowed;
}
