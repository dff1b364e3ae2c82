// Runs one copy, and checks that the bytes are in place when it resolves and that the receipt is correct.
import type { CopyOptions } from '../../index.js';
import { expectFailure, expectSuccess, ensure, Skip } from '../outcome.js';
import type { Pair } from '../pair.js';
import { KiB, MiB, payloadSize, range } from '../shapes.js';
import { bulk, contiguous, eachCase, pieces, sizes, type Case } from './cases.js';
import { bothOps, stage, type Route, type RouteCheck, type Staging } from './route.js';

export async function transfer(pair: Pair, route: Route, it: Case, staging: Staging, options?: CopyOptions) {
  await stage(pair, route, it, staging);
  const { bytes, path } = await pair.initiator.call('copy', options);
  if (staging.op === 'write') await pair.owner.call('expect', 'landed', 'after the copy resolved');
  else await pair.owner.call('expect', 'source', 'in the source');
  ensure(bytes === payloadSize(it.from), `the receipt counts ${bytes} bytes`);
  ensure(path.transport === route.transport, `the receipt names ${path.transport}`);
  return path;
}

function transferAll(pair: Pair, route: Route, cases: Case[], narrow = false): Promise<void> {
  return bothOps((op) => eachCase(cases, (it) => transfer(pair, route, it, { op, narrow })));
}

/** These checks run for each transport and each pair of memory kinds that is tested on it. */
export const DATA_CHECKS: Record<string, RouteCheck> = {
  'carries sizes around every boundary': (pair, route) => transferAll(pair, route, sizes(pair.options.light)),

  'carries unaligned pieces': (pair, route) => transferAll(pair, route, pieces(pair.options.light)),

  'carries shares that are made of pieces': (pair, route) => transferAll(pair, route, pieces(true), true),
};

/** These checks run for each kind of memory on each transport. */
export const DELIVERY_CHECKS: Record<string, RouteCheck> = {
  'notifies once, and only when the bytes are in place': (pair, route) =>
    bothOps((op) =>
      eachCase([contiguous(100), bulk(pair.options.light)], async (it) => {
        await transfer(pair, route, it, { op }, { notify: op === 'write' ? 'landed' : 'source' });
        const count = await pair.owner.call('notifications');
        ensure(count === 1, `${count} notifications arrived`);
      }),
    ),

  'carries more copies at once than a link has room for': (pair, route) =>
    bothOps(async (op) => {
      const count = pair.options.light ? 40 : 300;
      await stage(pair, route, contiguous(count * 1021), { op });
      await pair.initiator.call('copyInSlices', count);
      await (op === 'write' ? pair.owner : pair.initiator).call('expect', 'landed', 'after the copies resolved');
    }),

  'gives a true receipt': (pair, route) =>
    bothOps(async (op) => {
      const { hostCopies } = await transfer(pair, route, contiguous(128 * KiB + 1), { op }, { verify: true });
      const strict = await pair.initiator.call('attempt', { zeroCopy: true });
      if (hostCopies === 0) expectSuccess(strict);
      else expectFailure(strict, 'a zeroCopy copy on a path with host copies', 'NO_PATH');
      const { path } = expectSuccess(await pair.initiator.call('attempt', { transport: undefined }));
      for (const { transport, reason, fix } of path.rejected) {
        ensure(reason && fix, `${transport} was passed over without a reason and a fix`);
        ensure(!reason.startsWith('it failed') || transport !== route.transport, `${transport}: ${reason}`);
      }
    }),
};

/** These checks run once for each transport. */
export const LINK_CHECKS: Record<string, RouteCheck> = {
  async 'carries more than the staging pool holds'(pair, route) {
    if (pair.options.light) throw new Skip('it is left out of a light run');
    await transferAll(pair, route, [contiguous(65 * MiB + 3, 1, 2)]);
  },

  async 'is quiet when idle'(pair, route) {
    await transferAll(pair, route, [contiguous(128 * KiB)]);
    await eachCase(
      [pair.initiator, pair.owner].map((child) => ({ child, label: child.role })),
      async ({ child }) => {
        // Retry, since garbage collection can raise one CPU sample. A thread that busy-polls would raise all of them.
        let load = 1;
        for (let tries = 0; tries < 30 && load > 0.03; tries++) load = await child.call('idleLoad', 100);
        ensure(load <= 0.03, `it uses ${Math.round(load * 100)}% of a core with nothing to do`);
      },
    );
  },
};

export function commitsWholeResults(pair: Pair, memory: string): Promise<void> {
  const spec = { memory, shape: [range(100_001)], seed: pair.nextSeed() };
  return pair.initiator.call('createAndCommit', `far://${pair.peer.address}`, spec);
}

export async function mapsTheSameMemory(pair: Pair, memory: string): Promise<void> {
  const spec = { memory, shape: [range(100_001)], seed: pair.nextSeed() };
  const url = await pair.owner.call('offer', spec, 'source', { access: 'write', whole: true });
  await pair.initiator.call('clearThroughMapping', url, spec);
  await pair.owner.call('expect', 'blank', 'after a write through the mapping');
}
