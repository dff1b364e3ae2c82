// A benchmark's test data. Byte offsets are written into it at regular intervals, so that misplaced bytes are detected.
import { randomBytes } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { buffer as readAll } from 'node:stream/consumers';
import { messageOf, type View } from '../../../core/index.js';
import { UsageError } from '../../usage-error.js';
import type { FarbufNode } from '../../node.js';

const CHUNK = 16 << 20;
const STAMP_EVERY = 512;

const MOST_DATA = 2 ** 30;

/** Reads up to MOST_DATA bytes of the file that `--data` names. */
export async function readData(file: string): Promise<Buffer> {
  const data = await readAll(createReadStream(file, { end: MOST_DATA - 1, highWaterMark: CHUNK })).catch((error) => {
    throw new UsageError(`cannot read ${file}: ${messageOf(error)}`);
  });
  if (data.length === 0) throw new UsageError(`${file} is empty`);
  return data;
}

export class Payload {
  private readonly expected: Buffer;

  constructor(
    private readonly node: FarbufNode,
    private readonly size: number,
    /**
     * If given, the payload repeats these bytes instead of random ones. Byte offsets are then written into the payload
     * at wider intervals, so that it stays compressible.
     */
    private readonly data?: Buffer,
  ) {
    this.expected = randomBytes(Math.min(size, CHUNK));
  }

  /** Writes the payload to `view`. With a `seed` other than 0, it writes different bytes, which `isIn` rejects. */
  async fill(view: View, seed = 0): Promise<void> {
    await this.eachChunk(
      this.expected,
      (staged, position) => this.node.copy(staged, view.slice(position, staged.size)),
      seed,
    );
  }

  /** Whether `view` contains the payload. It compares every byte, so it does not rely on farbuf's own checksums. */
  async isIn(view: View): Promise<boolean> {
    const actual = Buffer.alloc(this.expected.length);
    let equal = true;
    await this.eachChunk(actual, async (staged, position) => {
      await this.node.copy(view.slice(position, staged.size), staged);
      equal &&= actual.compare(this.expected, 0, staged.size, 0, staged.size) === 0;
    });
    return equal;
  }

  private async eachChunk(
    buffer: Buffer,
    use: (staged: View, position: number) => Promise<unknown>,
    seed = 0,
  ): Promise<void> {
    const region = this.node.wrap(buffer);
    for (let position = 0; position < this.size; position += CHUNK) {
      const { data, expected } = this;
      for (let at = 0; data && at < expected.length;) at += data.copy(expected, at, (position + at) % data.length);
      for (let at = 8; at + 8 <= expected.length; at += data ? 8 * STAMP_EVERY : STAMP_EVERY)
        expected.writeDoubleLE(position + at + seed, at);
      await use(region.slice(0, Math.min(CHUNK, this.size - position)), position);
    }
    await region.free();
  }
}
