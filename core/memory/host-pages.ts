import { fstatSync } from 'node:fs';
import { freemem, platform, totalmem } from 'node:os';
import { formatSize } from '../config/size.js';
import type { HostPages } from '../contracts/memory-provider.js';
import { FarbufError } from '../errors.js';
import { native } from '../native/bindings.js';

let beingReserved = 0;
let held = 0;

// Returns how much host memory is free. Allocating more than this would succeed, but could later trigger the OOM
// killer. On macOS it returns the total memory, since macOS counts the file cache as used.
function availableBytes(): number {
  if (platform() === 'darwin') return totalmem();
  // In a container, subtract only farbuf's own pages from the memory limit. The container's reported usage is too high
  // for this purpose, since it includes file cache that the kernel can reclaim.
  return Math.min(freemem(), (process.constrainedMemory() || Infinity) - held) - beingReserved;
}

export const hostPages: HostPages = {
  available: availableBytes,

  async allocate(size) {
    const available = availableBytes();
    if (size > available) {
      throw new FarbufError(
        'OUT_OF_MEMORY',
        `${formatSize(size)} of host memory is needed and ${formatSize(Math.max(available, 0))} is available`,
      );
    }
    beingReserved += size;
    try {
      const { handle, address, fd } = await native().allocatePages(size);
      held += size;
      const free = async () => {
        await native().releasePages(handle);
        held -= size;
      };
      return { address, fd, keepsFd: true, free };
    } finally {
      beingReserved -= size;
    }
  },

  map(fd, offset, size) {
    if (offset + size > fstatSync(fd).size)
      throw new FarbufError('OUT_OF_RANGE', 'the shared memory is smaller than the range to map');
    const pages = native().mapPages(fd, Math.max(offset + size, 1));
    return {
      address: pages.address + BigInt(offset),
      fd: offset === 0 ? pages.fd : undefined,
      free: () => native().releasePages(pages.handle),
    };
  },
};
