import { totalmem } from 'node:os';
import { ADDRESS_HANDLE, FarbufError, type HostPages, type MemoryProvider } from '../../plugin.js';

const DLPACK_CPU = 1;

export function hostMemory(pages: HostPages): MemoryProvider {
  return {
    name: 'host',
    kinds: () => [
      { name: 'host', capacity: totalmem(), cpu: true, pcieLegs: 0, dlpack: { deviceType: DLPACK_CPU, deviceId: 0 } },
    ],
    allocate: (_kind, size) => pages.allocate(size),
    available: () => pages.available(),
    adopt(_kind, { type, fd, address, offset = 0, size }) {
      if (type === ADDRESS_HANDLE && address !== undefined) return { address: address + BigInt(offset), free() {} };
      if (type !== 'fd' || fd === undefined)
        throw new FarbufError('INVALID', 'host memory is adopted from a file descriptor, with the type "fd"');
      // Omit `fd` so that peers cannot map this memory. They would crash if the file's creator truncated it.
      return { ...pages.map(fd, offset, size), fd: undefined };
    },
  };
}
