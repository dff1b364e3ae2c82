// All registrations of an allocation share one dma-buf, since each dma-buf takes space in BAR1, the GPU's PCIe window.
import { closeSync } from 'node:fs';
import { FarbufError, type Allocation, type MemoryRange } from '../../plugin.js';

interface Shared {
  readonly fd: number;
  readonly offset: number;
  /** The reference count of `fd`: one for each running `withDmabuf`, and one for the allocation until it is freed. */
  holders: number;
}

const shared = new WeakMap<Allocation, Shared>();

function release(dmabuf: Shared): void {
  if (--dmabuf.holders === 0) closeSync(dmabuf.fd);
}

function exportWhole({ allocation, size, beforeFree }: MemoryRange): Shared | undefined {
  let dmabuf: Shared | undefined;
  const forget = beforeFree(async () => {
    if (shared.delete(allocation)) release(dmabuf as Shared);
  });
  try {
    dmabuf = { ...allocation.dmabuf!(0, size), holders: 1 };
    shared.set(allocation, dmabuf);
  } catch {
    forget();
  }
  return dmabuf;
}

/**
 * Calls `use` with a dma-buf descriptor and the range's offset in it. The dma-buf covers the whole allocation, or only
 * the range if the whole cannot be exported or does not fit in BAR1.
 */
export async function withDmabuf<T>(range: MemoryRange, use: (fd: number, offset: number) => Promise<T>): Promise<T> {
  const { allocation, offset, length, size } = range;
  if (!allocation.dmabuf) throw new Error('its provider exports none');
  const whole = shared.get(allocation) ?? exportWhole(range);
  if (whole) {
    whole.holders++;
    try {
      return await use(whole.fd, whole.offset + offset);
    } catch (error) {
      if (length === size || !(error instanceof FarbufError && error.code === 'OUT_OF_MEMORY')) throw error;
    } finally {
      release(whole);
    }
  }
  const own = allocation.dmabuf(offset, length);
  return use(own.fd, own.offset).finally(() => closeSync(own.fd));
}
