import { FarbufError } from '../errors.js';
import { LIMITS } from '../limits.js';
import { native, type LayersHandle, type Layout } from '../native/bindings.js';
import type { RemoteShare } from '../shares/remote.js';
import type { Block } from './block.js';
import type { LocalMemory } from './memories.js';

export type Indices = ArrayLike<number> | ArrayLike<bigint>;
export type ViewLike = View | readonly ViewLike[];

export interface PageOptions {
  /** The distance in bytes from the start of one page to the next. The default is the page size. */
  stride?: number;
  /** The byte offset of page 0 in the view. */
  offset?: number;
}

/** @internal */
export interface LocalPlace {
  readonly local: LocalMemory;
  readonly blocks: readonly Block[];
}

/** @internal */
export type Place = LocalPlace | RemoteShare;

/** An ordered sequence of bytes, local or on a peer. A view is immutable, and any number of copies can use it. */
export class View {
  readonly size: number;
  readonly #place: Place;
  readonly #layout: Layout;
  readonly #layerSizes?: () => number[];
  #pieces?: number;

  /** @internal */
  constructor(place: Place, layout: Layout, size: number, layerSizes?: () => number[]) {
    this.#place = place;
    this.#layout = layout;
    this.#layerSizes = layerSizes;
    this.size = size;
  }

  /** @internal */
  get place(): Place {
    return this.#place;
  }

  /** @internal */
  get layout(): Layout {
    return this.#layout;
  }

  /** @internal The size of each layer. Set only for `Layers`, and for pages selected from them. */
  get layerSizes(): number[] | undefined {
    return this.#layerSizes?.();
  }

  /** The kind of memory that holds the bytes. */
  get memory(): string {
    return 'local' in this.place ? this.place.local.kind.name : this.place.kind.name;
  }

  /** @internal */
  get overlapsItself(): boolean {
    return native().overlapsItself(this.layout);
  }

  /** @internal */
  get pieces(): number {
    return (this.#pieces ??= native().pieces(this.layout));
  }

  slice(offset: number, length: number = this.size - offset): View {
    checkRange(offset, length, this.size);
    return new View(this.place, native().slice(this.layout, offset, length), length);
  }

  /** Selects pages. Page i is `size` bytes at `offset + indices[i] * stride`. The view keeps a copy of `indices`. */
  pages(size: number, indices: Indices, { stride = size, offset = 0 }: PageOptions = {}): View {
    const table = pageTable(size, indices, stride, offset);
    return new View(this.place, native().pages(this.layout, offset, size, stride, table), size * table.length);
  }
}

/**
 * A group of views from which the same pages are selected, such as a KV cache's layers. As a view, it is all the layers
 * end to end.
 */
export class Layers extends View {
  /** The number of layers. */
  readonly count: number;
  readonly #handle: LayersHandle;

  /** @internal */
  constructor(parts: readonly View[]) {
    const { place, layout, size } = concat(parts);
    super(place, layout, size, () => parts.map((part) => part.size));
    this.count = parts.length;
    this.#handle = native().layers(parts.map((part) => part.layout));
  }

  /** Selects the given pages of layer 0, then of layer 1, and so on. All layers share one index table. */
  override pages(size: number, indices: Indices, { stride = size, offset = 0 }: PageOptions = {}): View {
    const table = pageTable(size, indices, stride, offset);
    const [each, { count }] = [size * table.length, this];
    const layout = native().pagesOfLayers(this.#handle, offset, size, stride, table);
    return new View(this.place, layout, each * count, () => Array.from({ length: count }, () => each));
  }
}

/**
 * Groups views of one kind of memory, or of one share, as layers. A nested array becomes one layer.
 * Call it once and reuse the result.
 */
export function layers(views: readonly ViewLike[]): Layers {
  if (!Array.isArray(views)) throw new FarbufError('INVALID', 'expected an array of views, one for each layer');
  return new Layers(views.map(concat));
}

function pageTable(size: number, indices: Indices, stride: number, offset: number): Uint32Array {
  checkCount('size', size);
  checkCount('stride', stride);
  checkCount('offset', offset);
  return indexTable(indices);
}

export function checkCount(name: string, value: number): void {
  if (typeof value !== 'number' || !Number.isInteger(value)) {
    throw new FarbufError('INVALID', `${name} must be a whole number, not ${String(value)}`);
  }
  if (value < 0 || !Number.isSafeInteger(value)) throw new FarbufError('OUT_OF_RANGE', `${name} cannot be ${value}`);
}

export function checkRange(offset: number, length: number, size: number): void {
  checkCount('offset', offset);
  if (offset <= size) checkCount('length', length);
  if (offset > size || length > size - offset) {
    throw new FarbufError('OUT_OF_RANGE', `${Math.max(length, 0)} bytes at offset ${offset} do not fit in ${size}`);
  }
}

function indexTable(indices: Indices): Uint32Array {
  if (!Array.isArray(indices) && !(ArrayBuffer.isView(indices) && 'length' in indices)) {
    throw new FarbufError('INVALID', 'page indices must be an array or a typed array');
  }
  if (indices.length > LIMITS.pieces) throw new FarbufError('LIMIT', `a view holds at most ${LIMITS.pieces} pieces`);
  if (indices instanceof Uint32Array) return indices;
  const table = new Uint32Array(indices.length);
  for (let i = 0; i < table.length; i++) {
    const given = indices[i];
    const index = typeof given === 'bigint' ? Number(given) : (given as number);
    table[i] = index;
    if (table[i] === index) continue;
    checkCount(`page index ${i}`, index);
    throw new FarbufError('OUT_OF_RANGE', `page index ${i} is ${index}, and the largest is ${2 ** 32 - 1}`);
  }
  return table;
}

/** @internal */
export function flatten(views: ViewLike): View[] {
  const all: unknown[] = ([views] as unknown[]).flat(Infinity);
  if (all.every((view) => view instanceof View)) return all;
  throw new FarbufError('INVALID', 'expected a region, a view or an array of them', {
    fix: 'Use node.wrap() for a typed array and node.lookup() for a URL',
  });
}

/** @internal */
export function samePlace(a: Place, b: Place): boolean {
  if ('local' in a) return 'local' in b && a.local === b.local;
  return !('local' in b) && a.id === b.id;
}

/** Joins views of one kind of memory, or of one share. Passing the result to `copy` is faster than passing an array. */
export function concat(views: ViewLike): View {
  if (views instanceof View) return views;
  const all = flatten(views);
  const [first] = all;
  if (!first || !all.every((view) => samePlace(view.place, first.place))) {
    throw new FarbufError('INVALID', 'expected one or more views, all in one kind of memory or all in one share');
  }
  if (all.length === 1) return first;
  const blocks = new Set(all.flatMap(({ place }) => ('local' in place ? place.blocks : [])));
  const place = 'local' in first.place ? { local: first.place.local, blocks: [...blocks] } : first.place;
  const layout = native().concat(all.map((view) => view.layout));
  return new View(place, layout, native().size(layout));
}
