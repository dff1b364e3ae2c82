// Data that depends on its position and on a seed, written and checked a chunk at a time.
import { randomBytes } from 'node:crypto';
import type { View } from '../../../core/index.js';
import type { FarbufNode } from '../../node.js';

const CHUNK = 16 << 20;
const STAMP_EVERY = 512;

export class Payload {
  private readonly expected: Buffer;

  constructor(
    private readonly node: FarbufNode,
    private readonly size: number,
  ) {
    this.expected = randomBytes(Math.min(size, CHUNK));
  }

  async fill(view: View): Promise<void> {
    await this.eachChunk(this.expected, (staged, position) =>
      this.node.copy(staged, view.slice(position, staged.size)),
    );
  }

  /** Compares every byte, so it does not rely on farbuf's own checksums. */
  async isIn(view: View): Promise<boolean> {
    const actual = Buffer.alloc(this.expected.length);
    let equal = true;
    await this.eachChunk(actual, async (staged, position) => {
      await this.node.copy(view.slice(position, staged.size), staged);
      equal &&= actual.compare(this.expected, 0, staged.size, 0, staged.size) === 0;
    });
    return equal;
  }

  private async eachChunk(buffer: Buffer, use: (staged: View, position: number) => Promise<unknown>): Promise<void> {
    const region = this.node.wrap(buffer);
    for (let position = 0; position < this.size; position += CHUNK) {
      for (let at = 8; at + 8 <= this.expected.length; at += STAMP_EVERY)
        this.expected.writeDoubleLE(position + at, at);
      await use(region.slice(0, Math.min(CHUNK, this.size - position)), position);
    }
    await region.free();
  }
}
