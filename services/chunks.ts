// Cuts views and `Reader`s into chunks, and provides host buffers into which a `Reader`'s chunks are read.
import { deferred, ignore, View, type CoreNode, type Deferred, type Region } from '../core/index.js';

/** Bytes that are not in memory, such as a file's. */
export interface Reader {
  readonly size: number;
  /** Fills `into` with the bytes at `position`. Calls may run concurrently, and may repeat a position. */
  read(into: Uint8Array, position: number): Promise<void>;
}

export type Part = View | Reader;

export interface Chunk {
  readonly part: Part;
  /** The chunk's offset within its part. */
  readonly offset: number;
  /** The chunk's offset within all the parts laid end to end. */
  readonly position: number;
  readonly length: number;
}

export function sliceOf(part: Part, offset: number, size: number): Part {
  if (part instanceof View) return part.slice(offset, size);
  return { size, read: (into, position) => part.read(into, offset + position) };
}

/** Cuts parts into chunks. An empty part gets an empty chunk, whose copy still checks the share and transport. */
export function cutIntoChunks(parts: readonly Part[], largest: (part: Part) => number): Chunk[] {
  const chunks: Chunk[] = [];
  let start = 0;
  for (const part of parts) {
    const most = largest(part);
    for (let offset = 0; offset < Math.max(part.size, 1); offset += most)
      chunks.push({ part, offset, position: start + offset, length: Math.min(most, part.size - offset) });
    start += part.size;
  }
  return chunks;
}

/** A pool of up to `count` host buffers of one size. Each is allocated when it is first needed. */
export class ChunkBuffers {
  private readonly all: Promise<Region>[] = [];
  private readonly spare: Promise<Region>[] = [];
  private readonly waiting: Deferred<Region>[] = [];

  constructor(
    private readonly node: CoreNode,
    private readonly size: number,
    private readonly count: number,
  ) {}

  async borrow<T>(use: (buffer: Region) => Promise<T>): Promise<T> {
    const buffer = this.spare.pop() ?? (this.all.length < this.count ? this.allocate() : this.nextReturned());
    try {
      return await use(await buffer);
    } finally {
      const next = this.waiting.shift();
      if (next) buffer.then(next.resolve, next.reject);
      else this.spare.push(buffer);
    }
  }

  /** Calls `use` with a view and the chunk's offset in that view. A `Reader`'s chunk is first read into a buffer. */
  lend<T>({ part, offset, length }: Chunk, use: (view: View, offset: number) => Promise<T>): Promise<T> {
    if (part instanceof View) return use(part, offset);
    return this.borrow(async (buffer) => {
      await part.read(buffer.bytes(0, length), offset);
      return use(buffer, 0);
    });
  }

  async free(): Promise<void> {
    for (const buffer of this.all) await buffer.then((region) => region.free(), ignore);
  }

  private allocate(): Promise<Region> {
    const buffer = this.node.alloc(this.size, { memory: 'host' });
    this.all.push(buffer);
    return buffer;
  }

  private nextReturned(): Promise<Region> {
    const turn = deferred<Region>();
    this.waiting.push(turn);
    return turn.promise;
  }
}
