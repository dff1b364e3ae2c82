import { LOOPED, ONE_CABLE } from '../../stand-ins/apple/index.js';
import { shareOn } from '../../support/peers.js';
import { LONG_TIMEOUTS } from '../../support/timing.js';

export const MiB = 1 << 20;
export const ANY_PATH = { transport: undefined };
export const NO_TCP_ON_THE_CABLE = [{ FAKE_LOCAL_NETWORK: '127.0.1.' }];

/**
 * Starts Macs `a` and `b`. In `a`'s scope, `local` is a region, `remote` is `b`'s share `kv`, and `copy` forces
 * thunderbolt. If `through` is given, `a` connects to `b` by the proxy that it starts.
 */
export async function cabledPair(
  macs,
  { ports = ONE_CABLE, env = [], options, memory = 'metal', size = MiB, through } = {},
) {
  const start = (i) =>
    macs.mac({
      env: { FAKE_RDMA_PORTS: ports[i], ...env[i] },
      options: { ...LOOPED, ...options },
      timeouts: LONG_TIMEOUTS,
    });
  const [a, b] = await Promise.all([start(0), start(1)]);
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
