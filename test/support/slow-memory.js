import { MEMORY_PROVIDER } from 'farbuf/plugin';
import { inBuffer, providing, scriptedMemory } from './parts.js';

/** A plugin with a kind of memory named `slow`. The `before` hooks are awaited, so they can delay or fail each call. */
export function slowMemory({ beforeAllocate, beforeRead, beforeWrite, onFree = () => {} } = {}) {
  const provider = scriptedMemory('slow', {
    async allocate(_, size) {
      await beforeAllocate?.();
      return { bytes: Buffer.alloc(size), free: onFree };
    },
    async read(allocation, extents, host) {
      await beforeRead?.();
      inBuffer.read(allocation, extents, host);
    },
    async write(allocation, extents, host) {
      await beforeWrite?.(host);
      inBuffer.write(allocation, extents, host);
    },
  });
  return providing(MEMORY_PROVIDER, provider, 'slow-memory');
}
