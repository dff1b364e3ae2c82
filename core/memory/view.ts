import { FarbufError } from '../errors.js';
import { LIMITS } from '../limits.js';
import { native, type Layout } from '../native/bindings.js';
import type { RemoteShare } from '../shares/remote.js';
import type { Block } from './block.js';
import type { LocalMemory } from './memories.js';

export type Indices = ArrayLike<number> | ArrayLike<bigint>;
export type ViewLike = View | readonly ViewLike[];

export interface PageOptions {
  /** Bytes from one page to the next; by default the page's size. */
  stride?: number;
  /** Where page 0 begins. */
  offset?: number;
}

/** @internal */
export interface LocalPlace {
  readonly local: LocalMemory;
  readonly blocks: readonly Block[];
}

/** @internal */
export type Place = LocalPlace | RemoteShare;

/** An ordered run of bytes, here or on a peer. It never changes, and can be used for any number of copies. */
export class View {
  /** @internal */ readonly place: Place;
  /** @internal */ readonly layout: Layout;
  readonly size: number;
  #overlapsItself?: boolean;
  #pieces?: number;

  /** @internal */
  constructor(place: Place, layout: Layout, size: number) {
    this.place = place;
    this.layout = layout;
    this.size = size;
    Object.defineProperties(this, { place: { enumerable: false }, layout: { enumerable: false } });
  }

  /** The kind of memory that holds the bytes. */
  get memory(): string {
    return 'local' in this.place ? this.place.local.kind.name : this.place.kind.name;
  }

  /** @internal */
  get overlapsItself(): boolean {
    return (this.#overlapsItself ??= native().overlapsItself(this.layout));
  }

  /** @internal */
  get pieces(): number {
    return (this.#pieces ??= native().pieces(this.layout));
  }

  slice(offset: number, length: number = this.size - offset): View {
    checkRange(offset, length, this.size);
    return new View(this.place, native().slice(this.layout, offset, length), length);
  }

  /** Page i is `size` bytes at `offset + indices[i] * stride`. The indices are copied, so the array can be reused. */
  pages(size: number, indices: Indices, options: PageOptions = {}): View {
    return this.select(pageSelection(size, indices, options));
  }

  /** @internal */
  select({ layout, size }: Selection): View {
    return new View(this.place, native().select(this.layout, layout), size);
  }
}

/** @internal A list of byte ranges that can be applied to any number of views. */
export interface Selection {
  readonly layout: Layout;
  readonly size: number;
}

/** @internal */
export function pageSelection(size: number, indices: Indices, { stride = size, offset = 0 }: PageOptions): Selection {
  for (const [name, value] of Object.entries({ size, stride, offset })) checkCount(name, value);
  return { layout: native().pages(offset, size, stride, indexTable(indices)), size: size * indices.length };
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

/** Joins views of one kind of memory, or of one share. `copy` does this for an array each time; this does it once. */
export function concat(views: ViewLike): View {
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
