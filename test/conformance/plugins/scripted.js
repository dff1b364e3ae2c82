// A fake GPU driver whose memory is reached only through `read` and `write`. The option `fault` plants a bug.
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { definePlugin, GPU_DRIVER, MEMORY_PROVIDER, z } from 'farbuf/plugin';
import { eachExtent } from '../../support/parts.js';

const FAULTS = ['early', 'lost-byte', 'overrun', 'dirty', 'early-event', 'crash', 'hang', 'leak'];

function provider(fault) {
  const freed = new Map();
  const spread = (bytes, extents, host) =>
    eachExtent(extents, (offset, length, at) => {
      const lost = fault === 'lost-byte' && length === 4097 ? 1 : 0;
      bytes.set(host.subarray(at, at + length - lost), offset);
      if (fault === 'overrun' && length === 7) bytes[offset + length] = 0;
    });
  return {
    name: 'scripted',
    kinds: () => [{ name: 'scripted:0', capacity: 2 ** 30, cpu: false, pcieLegs: 1 }],
    allocate(_kind, size) {
      const bytes = freed.get(size) ?? new Uint8Array(size);
      freed.delete(size);
      return { bytes, free: () => fault === 'dirty' && freed.set(size, bytes) };
    },
    async read({ bytes }, extents, host) {
      await nextTurn();
      eachExtent(extents, (offset, length, at) => host.set(bytes.subarray(offset, offset + length), at));
    },
    async write({ bytes }, extents, host) {
      if (fault === 'crash') {
        console.error('the device fell off the bus');
        process.kill(process.pid, 'SIGKILL');
      }
      if (fault === 'hang') await new Promise(() => {});
      if (fault === 'early') return void setTimeout(spread, 5000, bytes, extents, host.slice());
      await nextTurn();
      spread(bytes, extents, host);
    },
  };
}

function driver(fault) {
  const slowFill = { name: 'slow_fill' };
  let queue = Promise.resolve();
  return {
    name: 'scripted',
    testKernel: 'slow_fill',
    devices: () => [{ kind: 'scripted:0', model: 'Test device', memoryBytes: 2 ** 30 }],
    load(_kind, code) {
      if (code !== 'slow_fill') throw new Error('that is not code');
      const kernel = (name) => {
        if (name !== slowFill.name) throw new Error(`there is no kernel ${name}`);
        return slowFill;
      };
      return { kernel, unload() {} };
    },
    launch(_kind, kernel, { args: [value, { allocation, offset }, size, delay] }) {
      if (kernel !== slowFill) throw new Error('that kernel was not loaded');
      queue = queue
        .then(() => sleep(fault === 'early-event' ? 5000 : delay.u32))
        .then(() => allocation.bytes.fill(value.u32, offset, offset + size.u64));
    },
    event() {
      const reached = fault === 'early-event' ? Promise.resolve() : queue;
      return { wait: () => reached };
    },
  };
}

export default definePlugin({
  name: 'scripted',
  apiVersion: 1,
  options: z.strictObject({ fault: z.enum(FAULTS).optional() }),
  setup({ provide, options: { fault } }) {
    if (fault === 'leak') setInterval(() => {}, 1000);
    provide(MEMORY_PROVIDER, provider(fault));
    provide(GPU_DRIVER, driver(fault));
  },
});
