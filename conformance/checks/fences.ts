// Checks that no byte moves after a revoke, free or cancel, and that an RDMA-style key reaches only what was shared.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Op } from '../end.js';
import { expectFailure } from '../outcome.js';
import type { Pair } from '../pair.js';
import { bulk, contiguous } from './cases.js';
import { bothOps, stage, warmUp, type Route, type RouteCheck } from './route.js';
import { transfer } from './transfers.js';

/** Gives a stray write time to land. If the wait is too short, a check may pass wrongly, but it never fails wrongly. */
export function linger({ options }: Pair): Promise<void> {
  return sleep(options.light ? 100 : 60);
}

async function flood(pair: Pair, route: Route, op: Op): Promise<void> {
  await warmUp(pair, route, bulk(pair.options.light), op);
  await pair.initiator.call('startFlood');
  await sleep(5);
}

async function expectStale(pair: Pair, after: string): Promise<void> {
  const outcomes = await pair.initiator.call('endFlood');
  await linger(pair);
  await pair.owner.call('expect', 'blank', `after ${after} resolved`);
  for (const outcome of outcomes) expectFailure(outcome, `a write after ${after}`, 'STALE');
}

/** These checks run for each kind of memory on each transport. */
export const FENCE_CHECKS: Record<string, RouteCheck> = {
  async 'lands no byte after revoke'(pair, route) {
    await flood(pair, route, 'write');
    await pair.owner.call('revoke', 'blank');
    await expectStale(pair, 'revoke()');
  },

  async 'lands no byte after free'(pair, route) {
    await flood(pair, route, 'write');
    await pair.owner.call('reallocate');
    await expectStale(pair, 'free()');
  },

  async 'completes no read after revoke'(pair, route) {
    await flood(pair, route, 'read');
    await pair.owner.call('revoke', 'reused');
    for (const outcome of await pair.initiator.call('endFlood'))
      expectFailure(outcome, 'a read after revoke()', 'STALE');
  },

  'lands no byte after a cancelled copy has settled, and carries on': (pair, route) =>
    bothOps(async (op) => {
      await flood(pair, route, op);
      const outcomes = await pair.initiator.call('endFlood', {
        cancel: true,
        refill: op === 'read' ? 'blank' : undefined,
      });
      const faults = outcomes.map((outcome) => expectFailure(outcome, 'a cancelled copy', 'ABORTED'));
      // A cancelled write is guaranteed to have stopped only if its error has `fenced` set.
      if (op === 'read' || faults.every(({ fenced }) => fenced)) {
        if (op === 'write') await pair.owner.call('fill', 'blank');
        await linger(pair);
        await (op === 'read' ? pair.initiator : pair.owner).call('expect', 'blank', 'after the copy was cancelled');
      }
      await transfer(pair, route, bulk(true), { op });
    }),
};

/** These checks run for one-sided transports, where only the remote access key protects the owner's memory. */
export const KEY_CHECKS: Record<string, RouteCheck> = {
  async 'refuses a write with a key for reading'(pair, { transport, source }) {
    await stage(pair, { transport, source, destination: source }, contiguous(4096), { op: 'read' });
    const outcome = await pair.initiator.call('violateKey', 'write');
    await pair.owner.call('expect', 'source', 'in a read-only share');
    expectFailure(outcome, 'the write');
  },

  async 'refuses a write past the end of a share'(pair, route) {
    await stage(pair, route, contiguous(32), { op: 'write', narrow: true });
    const outcome = await pair.initiator.call('violateKey', 'beyond');
    await pair.owner.call('expect', 'blank', 'around the share');
    expectFailure(outcome, 'the write');
  },
};
