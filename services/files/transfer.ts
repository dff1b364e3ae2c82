// Copies or compares one file in chunks.
import { View, type Path } from '../../core/index.js';
import { ChunkBuffers, cutIntoChunks, type Chunk, type Part } from '../chunks.js';
import type { Job } from './job.js';
import type { OutputFile } from './output-file.js';
import type { Source } from './sources.js';

/** The size of a chunk that passes through a host buffer. An interrupted download loses at most `WORKERS` chunks. */
const BUFFERED_CHUNK = 4 << 20;
const DIRECT_CHUNK = 256 << 20;
const WORKERS = 4;

export type Output = Pick<OutputFile, 'ordered' | 'write'>;
type Bytes = Pick<Source, 'size' | 'parts'>;
type Advance = (bytes: number) => void;

/** Copies a file in chunks. Returns the receipt's `path`, or undefined if the copy was between local files. */
export async function transfer(
  job: Job,
  source: Bytes,
  destination: Output | View,
  advance: Advance,
  { verify = true } = {},
): Promise<Path | undefined> {
  let lastWrite = Promise.resolve();
  let path: Path | undefined;
  await eachChunk(job, source, destination, advance, (chunk, buffers, signal) => {
    const { part, offset, position, length } = chunk;
    const copy = async (from: View, to: View) => {
      const { transport, compress } = job;
      const receipt = await job.node.copy(from, to, { verify, transport, compress, signal });
      job.traffic.wireBytes += receipt.wireBytes;
      if (receipt.path.codec || !path?.codec) path = receipt.path;
    };
    if (destination instanceof View)
      return buffers.lend(chunk, (view, at) => copy(view.slice(at, length), destination.slice(position, length)));

    const previous = destination.ordered ? lastWrite : undefined;
    return (lastWrite = buffers.borrow(async (buffer) => {
      if (part instanceof View) await copy(part.slice(offset, length), buffer.slice(0, length));
      else await part.read(buffer.bytes(0, length), offset);
      await previous;
      await destination.write(buffer.bytes(0, length), position);
    }));
  });
  return path;
}

/** Whether `other`, which has the source's size, holds the same bytes. Only checksums cross between nodes. */
export async function holdsSame(job: Job, source: Source, other: Part, advance: Advance): Promise<boolean> {
  let same = true;
  await eachChunk(job, source, other, advance, async (chunk, buffers, signal) => {
    const { position, length } = chunk;
    if (!same) return;
    await buffers.lend(chunk, (ours, ourOffset) =>
      buffers.lend({ ...chunk, part: other, offset: position }, async (theirs, theirOffset) => {
        const options = { signal, transport: job.transport };
        if (!(await job.node.equal(ours.slice(ourOffset, length), theirs.slice(theirOffset, length), options)))
          same = false;
      }),
    );
  });
  return same;
}

/** Starts chunks in order, a few at a time. The first failure stops the others. */
async function eachChunk(
  job: Job,
  source: Bytes,
  other: object,
  advance: Advance,
  handle: (chunk: Chunk, buffers: ChunkBuffers, signal: AbortSignal) => Promise<void>,
): Promise<void> {
  const failed = new AbortController();
  const signal = AbortSignal.any([job.signal, failed.signal]);
  const direct = (part: Part) => part instanceof View && other instanceof View;
  const queue = cutIntoChunks(source.parts, (part) => (direct(part) ? DIRECT_CHUNK : BUFFERED_CHUNK)).values();
  // Each worker needs two buffers when it compares two local files.
  const buffers = new ChunkBuffers(job.node, Math.min(BUFFERED_CHUNK, source.size), 2 * WORKERS);
  const work = async () => {
    for (const chunk of queue) {
      signal.throwIfAborted();
      await handle(chunk, buffers, signal);
      advance(chunk.length);
    }
  };
  await Promise.all(Array.from({ length: WORKERS }, () => work().catch((error) => failed.abort(error))));
  await buffers.free();
  signal.throwIfAborted();
}
