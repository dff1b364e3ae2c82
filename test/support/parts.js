// Builds minimal plugins, for tests that need a fake transport or a fake kind of memory.
import { definePlugin, MEMORY_PROVIDER, TRANSPORT } from 'farbuf/plugin';

export function providing(token, part, name = part.name) {
  return definePlugin({ name, apiVersion: 1, setup: (ctx) => ctx.provide(token, part) });
}

/** A transport that the planner prefers to every built-in one. */
export function fastTransport(name, connect, { sort = 'stream', ...rest } = {}) {
  const capabilities = { sort, scope: 'network', bytesPerSecond: 1e15 };
  return providing(TRANSPORT, { name, capabilities, connect, ...rest });
}

export const streamLink = async (setup) => ({ type: 'stream', streams: await setup.sockets(2) });

/** A one-sided link whose `grant` always succeeds and whose `move` copies nothing, unless `methods` override them. */
export function oneSidedLink(methods) {
  return { type: 'one-sided', grant: () => ({ key: 1, revoke() {} }), move: async () => {}, ...methods };
}

/** A provider of memory that the CPU cannot address. Its reads and writes do nothing unless `methods` override them. */
export function scriptedMemory(name, methods, pcieLegs = 1) {
  const kinds = () => [{ name, capacity: 1 << 30, cpu: false, pcieLegs }];
  return { name, kinds, allocate: () => ({ free() {} }), read() {}, write() {}, ...methods };
}

export const memoryPlugin = (...args) => providing(MEMORY_PROVIDER, scriptedMemory(...args));

export function eachExtent(extents, visit) {
  for (let i = 0, at = 0; i < extents.length; at += extents[i + 1], i += 2) visit(extents[i], extents[i + 1], at);
}

/** A provider's `read` and `write`, for allocations that keep their contents in a Buffer called `bytes`. */
export const inBuffer = {
  read: ({ bytes }, extents, host) =>
    eachExtent(extents, (offset, length, at) => bytes.copy(host, at, offset, offset + length)),
  write: ({ bytes }, extents, host) =>
    eachExtent(extents, (offset, length, at) => bytes.set(host.subarray(at, at + length), offset)),
};

/** An `interceptPlugin` hook that removes the shm transport, so that copies use the network. */
export function withoutShm({ use, ...request }) {
  const setup = (ctx) =>
    use.setup({ ...ctx, provide: (token, part) => part.name !== 'shm' && ctx.provide(token, part) });
  return { ...request, use: { ...use, setup } };
}
