import { constants } from 'node:buffer';
import { FarbufError } from '../errors.js';
import { native } from '../native/bindings.js';
import type { Block } from './block.js';
import { checkRange, View } from './view.js';

/** One allocation in this process. */
export class Region extends View {
  readonly #block: Block;
  #whole?: ArrayBuffer;

  /** @internal */
  constructor(block: Block) {
    super({ local: block.memory, blocks: [block] }, native().whole(block.native.handle), block.size);
    this.#block = block;
  }

  /** Returns an array over CPU-accessible memory, without copying. `free()` detaches the array. */
  bytes(offset = 0, length: number = this.size - offset): Uint8Array {
    const { uses, memory, wrapped } = this.#block;
    uses.check();
    checkRange(offset, length, this.size);
    if (wrapped) return wrapped.subarray(offset, offset + length);
    if (!memory.kind.cpu) {
      throw new FarbufError('NO_PATH', `the CPU cannot reach ${memory.kind.name} memory`, {
        fix: 'Copy it to a host region',
      });
    }
    if (length > constants.MAX_LENGTH) {
      throw new FarbufError('LIMIT', `this version of Node shows at most ${constants.MAX_LENGTH} bytes at once`, {
        fix: 'Pass an offset and a length, or use Node 22 or newer',
      });
    }
    if (this.size > constants.MAX_LENGTH) return new Uint8Array(this.#bufferOver(offset, length));
    return new Uint8Array((this.#whole ??= this.#bufferOver(0, this.size)), offset, length);
  }

  /** Exports a range as a dma-buf. The result's `offset` is where the range starts in it. The caller closes `fd`. */
  dmabuf(offset = 0, length: number = this.size - offset): { fd: number; offset: number } {
    const { uses, allocation } = this.#block;
    uses.check();
    checkRange(offset, length, this.size);
    if (!allocation.dmabuf) throw new FarbufError('NO_PATH', `${this.memory} memory cannot be exported as a dma-buf`);
    return allocation.dmabuf(offset, length);
  }

  /** Frees the region, after revoking its shares and stopping its copies. Once this resolves, no further byte lands. */
  free(): Promise<void> {
    return this.#block.free();
  }

  #bufferOver(offset: number, length: number): ArrayBuffer {
    const buffer = native().bufferOver(this.#block.native.address + BigInt(offset), length);
    this.#block.buffers.add(new WeakRef(buffer));
    return buffer;
  }
}
