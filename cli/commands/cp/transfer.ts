// Moves or compares one file in chunks. A moved chunk is verified against the destination's memory.
import type { FarbufNode, Path, Region, View } from '../../../index.js';
import type { OutputFile } from './output-file.js';
import type { Bytes, Source } from './sources.js';

const FILE_CHUNK = 8 << 20;
const DIRECT_CHUNK = 256 << 20;
const WORKERS = 4;

export interface TransferOptions {
  readonly transport?: string;
  readonly signal: AbortSignal;
  onProgress(bytes: number): void;
}

interface Chunk {
  readonly from: Bytes;
  readonly offset: number;
  /** In the destination. */
  readonly position: number;
  readonly length: number;
}

/** A worker's own host buffers, each allocated when first needed. */
type Buffers = (which: number) => Promise<Region>;

/** Returns the path that the chunks took, if any crossed between nodes. */
export async function transfer(
  node: FarbufNode,
  source: Source,
  destination: OutputFile | View,
  options: TransferOptions,
): Promise<Path | undefined> {
  let lastWrite = Promise.resolve();
  let path: Path | undefined;
  await eachChunk(node, chunksOf(source, 'write' in destination), options, async (chunk, buffers, signal) => {
    const { from, offset, position, length } = chunk;
    const copy = async (view: View, to: View) => {
      path = (await node.copy(view, to, { verify: true, transport: options.transport, signal })).path;
    };
    if (!('write' in destination))
      return copy(await viewOf(from, offset, length, () => buffers(0)), destination.slice(position, length));

    const staged = buffers(0).then(async (buffer) => {
      if ('read' in from) await from.read(buffer.bytes(0, length), offset);
      else await copy(from.slice(offset, length), buffer.slice(0, length));
      return buffer.bytes(0, length);
    });
    // Waits for its own read even after an earlier chunk failed, since the buffer is freed next.
    const previous = destination.ordered ? lastWrite : undefined;
    return (lastWrite = staged.then(async (bytes) => {
      await previous;
      await destination.write(bytes, position);
    }));
  });
  return path;
}

/** Whether bytes of the same size equal the source. Only checksums cross between nodes. */
export async function holdsSame(
  node: FarbufNode,
  source: Source,
  other: Bytes,
  options: TransferOptions,
): Promise<boolean> {
  let same = true;
  await eachChunk(node, chunksOf(source, 'read' in other), options, async (chunk, buffers, signal) => {
    if (!same) return;
    const ours = await viewOf(chunk.from, chunk.offset, chunk.length, () => buffers(0));
    const theirs = await viewOf(other, chunk.position, chunk.length, () => buffers(1));
    if (!(await node.equal(ours, theirs, { signal }))) same = false;
  });
  return same;
}

async function viewOf(bytes: Bytes, offset: number, length: number, buffer: () => Promise<Region>): Promise<View> {
  if (!('read' in bytes)) return bytes.slice(offset, length);
  const region = await buffer();
  await bytes.read(region.bytes(0, length), offset);
  return region.slice(0, length);
}

function chunksOf({ parts }: Source, buffered: boolean): Chunk[] {
  const chunks: Chunk[] = [];
  let start = 0;
  for (const { from, offset, size } of parts) {
    const most = buffered || 'read' in from ? FILE_CHUNK : DIRECT_CHUNK;
    // An empty part gets a chunk too, so that its share and the transport are checked.
    for (let done = 0; done < Math.max(size, 1); done += most)
      chunks.push({ from, offset: offset + done, position: start + done, length: Math.min(most, size - done) });
    start += size;
  }
  return chunks;
}

/** Begins chunks in order, a few at a time. The first failure stops the others. */
async function eachChunk(
  node: FarbufNode,
  chunks: readonly Chunk[],
  options: TransferOptions,
  handle: (chunk: Chunk, buffers: Buffers, signal: AbortSignal) => Promise<void>,
): Promise<void> {
  const failed = new AbortController();
  const signal = AbortSignal.any([options.signal, failed.signal]);
  const bufferSize = Math.min(
    FILE_CHUNK,
    chunks.reduce((most, { length }) => Math.max(most, length), 0),
  );
  const queue = chunks.values();
  const work = async () => {
    const regions = new Map<number, Region>();
    const buffers: Buffers = async (which) => {
      if (!regions.has(which)) regions.set(which, await node.alloc(bufferSize, { memory: 'host' }));
      return regions.get(which) as Region;
    };
    try {
      for (const chunk of queue) {
        signal.throwIfAborted();
        await handle(chunk, buffers, signal);
        options.onProgress(chunk.length);
      }
    } finally {
      for (const region of regions.values()) await region.free();
    }
  };
  const workers = Math.min(WORKERS, chunks.length);
  await Promise.all(Array.from({ length: workers }, () => work().catch((error) => failed.abort(error))));
  signal.throwIfAborted();
}
