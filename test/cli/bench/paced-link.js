// A one-sided test transport, `paced`, whose bottleneck is set by its options. Both ends are on one host: the initiator
// opens the owner's shared memory, copies the bytes, and then waits as long as the simulated hardware would take.
import { closeSync, openSync, readSync, writeSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { definePlugin, HOST_PAGES, MEMORY_PROVIDER, SURVEYOR, TRANSPORT, z } from 'farbuf/plugin';
import { eachExtent } from '../../support/parts.js';

const rate = z.number().default(Infinity);
const options = z.strictObject({
  /** Bytes per second on the wire. */
  link: rate,
  /** Bytes per second to or from `card`, this plugin's fake device memory. */
  bus: rate,
  /** Bytes per second. To simulate CPU cost, each transfer busy-waits as long as it would take at this rate. */
  cpu: rate,
  messages: rate,
  /** Bytes per second for each thread. `gpu.threads` is the number of threads. */
  perThread: rate,
  gpu: z.object({ threads: z.int() }).optional(),
  delayMs: z.number().default(0),
  /** An extra delay for every second transfer. */
  stutterMs: z.number().default(0),
  /** The facts that the transport reports about its NIC port, such as its speed. */
  port: z.record(z.string(), z.unknown()).optional(),
  firmware: z.string().optional(),
  /** Makes each transfer copy nothing, and print its size on stderr. */
  hollow: z.boolean().optional(),
});

function pack(io, { fd, offset }, extents, bytes) {
  eachExtent(extents, (start, length, at) => io(fd, bytes, at, length, offset + start));
}

function link(set) {
  let [freeAt, moves] = [0, 0];
  const finishTime = (bytes, pieces, onCard) => {
    const now = performance.now();
    const slowest = Math.min(set.link, onCard ? set.bus : Infinity, set.perThread * (set.gpu?.threads ?? 1));
    freeAt = Math.max(now, freeAt) + 1000 * Math.max(bytes / slowest, pieces / set.messages);
    return freeAt + set.delayMs + (moves++ % 2) * set.stutterMs;
  };
  return {
    type: 'one-sided',
    grant: ([{ allocation, offset }]) => ({
      key: { file: `/proc/${process.pid}/fd/${allocation.fd}`, offset },
      revoke() {},
    }),
    async move({ op, ranges: [{ allocation, offset, memory }], local, key, remote }) {
      const bytes = Buffer.alloc(local.reduce((total, value, index) => total + (index % 2) * value, 0));
      if (set.hollow) return void console.error(`move of ${bytes.length}`);
      const done = finishTime(bytes.length, local.length / 2, memory.name === 'card');
      const ours = [{ fd: allocation.fd, offset }, local];
      const theirs = [{ fd: openSync(key.file, 'r+'), offset: key.offset }, remote];
      pack(readSync, ...(op === 'write' ? ours : theirs), bytes);
      pack(writeSync, ...(op === 'write' ? theirs : ours), bytes);
      closeSync(theirs[0].fd);
      for (const until = performance.now() + (1000 * bytes.length) / set.cpu; performance.now() < until;);
      await sleep(Math.max(0, done - performance.now()));
    },
  };
}

export default definePlugin({
  name: 'paced',
  apiVersion: 1,
  options,
  setup({ provide, resolve, options: set }) {
    provide(MEMORY_PROVIDER, {
      name: 'card',
      kinds: () => [{ name: 'card', capacity: 1 << 30, cpu: false, pcieLegs: 1 }],
      allocate: (_, size) => resolve(HOST_PAGES).allocate(size),
      read: ({ fd }, extents, host) => pack(readSync, { fd, offset: 0 }, extents, host),
      write: ({ fd }, extents, host) => pack(writeSync, { fd, offset: 0 }, extents, host),
    });
    provide(TRANSPORT, {
      name: 'paced',
      capabilities: { sort: 'direct', scope: 'network', bytesPerSecond: 1 },
      connect: async () => link(set),
    });
    const threads = set.gpu && { on: 'gpu', count: set.gpu.threads, option: 'gpu.threads' };
    provide(SURVEYOR, {
      environment: () => ({ firmware: set.firmware }),
      transport: (name) => name === 'paced' && { ports: set.port ? [{ name: 'nic0', ...set.port }] : [], threads },
    });
  },
});
