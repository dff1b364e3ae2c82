// A memory provider whose reads and writes are in C (memory.c), so copies never wait for the event loop.
import { existsSync } from 'node:fs';
import { createRequire } from 'node:module';
import { totalmem } from 'node:os';
import { fileURLToPath } from 'node:url';
import { definePlugin, FarbufError, MEMORY_PROVIDER, type NativeTable } from 'farbuf/plugin';

interface Addon {
  readonly table: NativeTable;
  /** Returns the address of the new memory, or 0 if there is no room. */
  allocate(size: bigint): bigint;
  release(address: bigint): void;
}

function loadAddon(): Addon {
  const file = fileURLToPath(new URL('build/memory.node', import.meta.url));
  if (existsSync(file)) return createRequire(import.meta.url)(file);
  throw new FarbufError('UNAVAILABLE', 'its native part has not been built', {
    fix: "In the plugin's folder, run: cmake -B build && cmake --build build",
  });
}

export default definePlugin({
  name: 'example',
  apiVersion: 1,
  setup({ provide }) {
    const addon = loadAddon();
    provide(MEMORY_PROVIDER, {
      name: 'example',
      kinds: () => [{ name: 'example:0', capacity: totalmem(), cpu: false, pcieLegs: 0 }],
      table: () => addon.table,
      allocate(kind, size) {
        const address = addon.allocate(BigInt(size));
        if (address === 0n) throw new FarbufError('OUT_OF_MEMORY', `${kind} has no room for ${size} bytes`);
        return { address, free: () => addon.release(address) };
      },
    });
  },
});
