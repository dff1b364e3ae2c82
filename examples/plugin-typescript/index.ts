// A memory provider in TypeScript alone. Its "device" is plain arrays: put your own device's calls in their place.
import { definePlugin, FarbufError, MEMORY_PROVIDER, z } from 'farbuf/plugin';
import type { Allocation, Extents, MemoryProvider } from 'farbuf/plugin';

interface Block extends Allocation {
  readonly bytes: Uint8Array;
}

/** Yields the bytes of each extent and their position in the host buffer. That buffer holds the extents end to end. */
function* piecesOf({ bytes }: Block, extents: Extents): Generator<[piece: Uint8Array, position: number]> {
  for (let i = 0, position = 0; i < extents.length; i += 2) {
    const [offset, length] = [extents[i], extents[i + 1]];
    yield [bytes.subarray(offset, offset + length), position];
    position += length;
  }
}

function createProvider(capacity: number): MemoryProvider<Block> {
  let used = 0;
  return {
    name: 'example',
    kinds: () => [{ name: 'example:0', capacity, cpu: false, pcieLegs: 0 }],

    allocate(kind, size) {
      if (used + size > capacity) throw new FarbufError('OUT_OF_MEMORY', `${kind} has ${capacity - used} bytes left`);
      const bytes = new Uint8Array(size);
      used += size;
      return { bytes, free: () => void (used -= size) };
    },

    // `read` and `write` may be async. Every transport uses them to copy this memory to and from a host buffer.
    read(block, extents, host) {
      for (const [piece, position] of piecesOf(block, extents)) host.set(piece, position);
    },
    write(block, extents, host) {
      for (const [piece, position] of piecesOf(block, extents))
        piece.set(host.subarray(position, position + piece.length));
    },
  };
}

export default definePlugin({
  name: 'example',
  apiVersion: 1,
  options: z.strictObject({ mebibytes: z.int().positive().default(1024) }),
  setup({ options, provide }) {
    provide(MEMORY_PROVIDER, createProvider(options.mebibytes * 2 ** 20));
  },
});
