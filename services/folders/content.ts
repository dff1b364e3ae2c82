// Reads a file's content, on disk or in memory, and computes its checksums and digest.
import { createHash } from 'node:crypto';
import { allSettledOrThrow, type Cancellation, type Region, type ServiceContext, type View } from '../../core/index.js';
import type { Reader } from '../chunks.js';
import { SMALL_FILE } from './calls.js';

/** The number of bytes that each of the engine's checksums covers. */
export const BLOCK = 64 << 10;
const PIECE = 2 << 20;
const LANES = 3;

/** An offset and a length. */
export type Range = [number, number];

export interface Content extends Reader {
  /** Set if the file is in memory, so that the engine can checksum it without a copy. */
  readonly view?: View;
}

export function hash(bytes: Uint8Array | string): string {
  return createHash('sha256').update(bytes).digest().toString('base64url', 0, 16);
}

/** Cuts ranges into pieces. Calls `visit` for each, a few at a time, with a scratch buffer as long as the piece. */
export async function eachPiece(
  ranges: readonly Range[],
  cancellation: Cancellation,
  visit: (bytes: Buffer, position: number) => Promise<unknown>,
): Promise<void> {
  const pieces: Range[] = [];
  for (const [offset, length] of ranges)
    for (let done = 0; done < length; done += PIECE) pieces.push([offset + done, Math.min(PIECE, length - done)]);
  const queue = pieces.values();
  const lane = async () => {
    const buffer = Buffer.allocUnsafeSlow(PIECE);
    for (const [offset, length] of queue) {
      cancellation.check();
      await visit(buffer.subarray(0, length), offset);
    }
  };
  await allSettledOrThrow(pieces.slice(0, LANES).map(lane));
}

export async function withRegion<T>(
  { node }: ServiceContext,
  bytes: Uint8Array,
  use: (region: Region) => Promise<T>,
): Promise<T> {
  const region = node.wrap(bytes);
  return use(region).finally(() => region.free());
}

export async function sumsOf(ctx: ServiceContext, content: Content, cancellation: Cancellation): Promise<Buffer> {
  if (content.view) return ctx.views.checksums(content.view, cancellation);
  const sums: Buffer[] = [];
  await eachPiece([[0, content.size]], cancellation, async (bytes, position) => {
    await content.read(bytes, position);
    sums[position / PIECE] = await withRegion(ctx, bytes, (region) => ctx.views.checksums(region, cancellation));
  });
  return Buffer.concat(sums);
}

/**
 * Returns a file's digest. For a small file, this is the hash of its bytes. For a large file, it is the hash of its
 * block checksums, because a GPU can compute those checksums.
 */
export async function digestOf(content: Content, sums: () => Promise<Buffer>): Promise<string> {
  if (content.size > SMALL_FILE) return hash(await sums());
  const bytes = Buffer.allocUnsafe(content.size);
  await content.read(bytes, 0);
  return hash(bytes);
}
