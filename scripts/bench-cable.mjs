// Measures how busy a message link keeps a simulated Thunderbolt cable while the nodes' TCP connections are delayed.
// A small machine cannot reach a real cable's rate, so the rate is divided by STRETCH and the delay multiplied by it.
// Usage: npx mocha scripts/bench-cable.mjs
import { useMacs } from '../test/stand-ins/apple/index.js';
import { cabledPair, MiB, NO_TCP_ON_THE_CABLE, write } from '../test/plugins/macos-metal/cabled.js';
import { useProxies } from '../test/support/proxy.js';

const STRETCH = 60;
const BYTES_PER_US = 9000 / STRETCH;
const SIZE = 128 * MiB;

/** Runs in the destination's process. Returns the microseconds from the first byte's arrival to the last byte's. */
async function timeLanding({ kv }) {
  const landed = async (at) => {
    while (kv.bytes()[at] === 0) await new Promise((resolve) => setTimeout(resolve, 1));
    return performance.now() * 1000;
  };
  const first = await landed(0);
  return (await landed(kv.size - 1)) - first;
}

describe('a modelled cable of 9 GB/s', function () {
  this.timeout(0);
  const [macs, proxy] = [useMacs(), useProxies()];

  for (const [what, blocked, inFlightKiB, delays] of [
    ['credit on the cable', [], undefined, [0.5, 5]],
    ['credit on the delayed path', NO_TCP_ON_THE_CABLE, undefined, [0.5, 5]],
    ['credit on the delayed path, 448 KiB in flight', NO_TCP_ON_THE_CABLE, 448, [0.5]],
  ]) {
    for (const delayMs of delays) {
      it(`${what}, ${delayMs} ms`, async function () {
        const [env, delay] = [{ FAKE_RDMA_BYTES_PER_US: BYTES_PER_US, FAKE_RDMA_LARGEST: MiB, ...blocked[0] }, {}];
        const through = (address) => proxy(address, delay);
        const [a, b] = await cabledPair(macs, {
          env: [env, env],
          options: { inFlightKiB, messageKiB: inFlightKiB && 16 },
          size: SIZE,
          through,
        });
        await write(a);
        await b.run(({ kv }) => void kv.bytes().fill(0));
        delay.delayMs = delayMs * STRETCH;
        const [microseconds] = await Promise.all([b.run(timeLanding), write(a)]);
        this.test.title += `: ${Math.round((100 * SIZE) / BYTES_PER_US / microseconds)}% busy`;
      });
    }
  }
});
