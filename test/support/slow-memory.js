import { definePlugin, MEMORY_PROVIDER } from 'farbuf/plugin';

/** Memory `slow`, in TypeScript. The `before` hooks may delay each call, or hold it up for good. */
export function slowMemory({
  beforeAllocate = () => {},
  beforeRead = () => {},
  beforeWrite = () => {},
  onFree = () => {},
} = {}) {
  const each = (extents, visit) => {
    for (let i = 0, at = 0; i < extents.length; at += extents[i + 1], i += 2) visit(extents[i], extents[i + 1], at);
  };
  return definePlugin({
    name: 'slow-memory',
    apiVersion: 1,
    setup: (ctx) =>
      ctx.provide(MEMORY_PROVIDER, {
        name: 'slow',
        kinds: () => [{ name: 'slow', capacity: 1 << 30, cpu: false, pcieLegs: 1 }],
        async allocate(_, size) {
          await beforeAllocate();
          return { bytes: Buffer.alloc(size), free: onFree };
        },
        async read({ bytes }, extents, host) {
          await beforeRead();
          each(extents, (offset, length, at) => bytes.copy(host, at, offset, offset + length));
        },
        async write({ bytes }, extents, host) {
          await beforeWrite(host);
          each(extents, (offset, length, at) => bytes.set(host.subarray(at, at + length), offset));
        },
      }),
  });
}
