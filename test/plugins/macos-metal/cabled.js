import { LOOPED, ONE_CABLE } from '../../stand-ins/apple/index.js';
import { cudaStandInEnv } from '../../stand-ins/cuda/index.js';
import { shareOn } from '../../support/peers.js';
import { LONG_TIMEOUTS } from '../../support/timing.js';

export const MiB = 1 << 20;
export const ANY_PATH = { transport: undefined };
export const NO_TCP_ON_THE_CABLE = [{ FAKE_LOCAL_NETWORK: '127.0.1.' }];

/** Starts two cabled Macs, with stand-in GPUs if `cuda` is set. `ports`, `env` and `settings` have an item per Mac. */
export function twoMacs(macs, { ports = ONE_CABLE, env = [], settings = [], options, cuda } = {}) {
  const plugins = [{ use: 'macos-metal', options: { ...LOOPED, ...options } }, ...(cuda ? ['linux-cuda-doca'] : [])];
  const both = cuda && { LD_LIBRARY_PATH: cudaStandInEnv().LD_LIBRARY_PATH };
  const start = (own, i) =>
    macs.mac({ env: { FAKE_RDMA_PORTS: own, ...both, ...env[i] }, plugins, timeouts: LONG_TIMEOUTS, ...settings[i] });
  return Promise.all(ports.map(start));
}

/** Starts Mac number `self` of a full mesh of four. `address(mac, toward)` gives the address of each port. */
export function meshMac(macs, self, address, { prefix = '', env } = {}) {
  const others = [0, 1, 2, 3].filter((other) => other !== self);
  const ports = others.map((other) => `rdma_en${other} ${address(self, other)}${prefix} ${address(other, self)}`);
  return macs.mac({ env: { FAKE_RDMA_PORTS: ports.join(), ...env }, options: LOOPED, timeouts: { connect: 60_000 } });
}

/**
 * Starts Macs `a` and `b`. Functions passed to `a.run` receive `local` (a region), `remote` (a view of a share on `b`)
 * and `copy` (which uses thunderbolt). If given, `through` starts a proxy, and `a` connects to `b` through that proxy.
 */
export async function cabledPair(macs, { memory = 'metal', size = MiB, through, ...setup } = {}) {
  const [a, b] = await twoMacs(macs, setup);
  await shareOn(b, 'kv', size, { memory, seed: 2 });
  await shareOn(a, 'local', size, { memory, seed: 1 });
  const proxy = await through?.(b.address);
  await a.run(
    async (scope, at) => {
      scope.remote = await scope.node.lookup(at);
      scope.copy = (from, to, more) => scope.node.copy(from, to, { transport: 'thunderbolt', ...more });
    },
    `${(proxy ?? b).url}/kv`,
  );
  return [a, b, proxy];
}

export const write = (mac, more) =>
  mac.run(async ({ copy, local, remote }, it) => (await copy(local, remote, it)).path, more);
export const read = (mac, more) =>
  mac.run(async ({ copy, local, remote }, it) => (await copy(remote, local, it)).path, more);
