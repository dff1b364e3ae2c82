// Checks that every copy settles when the peer freezes or dies.
import { setTimeout as sleep } from 'node:timers/promises';
import type { ErrorCode } from '../../index.js';
import { expectFailure, ensure } from '../outcome.js';
import { bulk } from './cases.js';
import { linger } from './fences.js';
import { bothOps, warmUp, type RouteCheck } from './route.js';
import { transfer } from './transfers.js';

const SHORT_MS = 150;

/** These checks run once for each transport. */
export const FAILURE_CHECKS: Record<string, RouteCheck> = {
  async 'settles while the peer is frozen'(pair, route) {
    await bothOps(async (op) => {
      await pair.reopenInitiator({ fence: 2 * SHORT_MS });
      await warmUp(pair, route, bulk(true), op);
      pair.owner.signal('SIGSTOP');
      await sleep(30);
      // One-sided hardware works while the owner's process is frozen, so the copy may succeed.
      const outcome = await pair.initiator.call('attempt', { timeout: SHORT_MS });
      const fault = outcome.fault && expectFailure(outcome, 'the copy', 'TIMEOUT', 'PEER_LOST', 'FENCE_FAILED');
      const fenced = op === 'read' && fault?.code !== 'FENCE_FAILED';
      if (fenced) await pair.initiator.call('fill', 'blank');
      pair.owner.signal('SIGCONT');
      await linger(pair);
      if (fenced) await pair.initiator.call('expect', 'blank', 'after the peer woke');
    }).finally(() => pair.reopenInitiator());
  },

  async 'names a peer that died, and finds its shares stale after a restart'(pair, route) {
    await warmUp(pair, route, bulk(true), 'write').catch(() => warmUp(pair, route, bulk(true), 'read'));
    const { name } = pair.peer;
    await pair.initiator.call('startFlood');
    await sleep(5);
    const { transports } = await pair.initiator.call('inventory');
    const mustClose = transports.some(({ capabilities }) => capabilities.harmedByKill);
    await (mustClose ? pair.owner.stop() : pair.owner.kill());
    const codes: ErrorCode[] = ['PEER_LOST', 'TIMEOUT'];
    if (mustClose) codes.push('STALE'); // a node that closes revokes its shares first
    for (const outcome of await pair.initiator.call('endFlood')) {
      const { peer, message } = expectFailure(outcome, 'a copy with a dead peer', ...codes);
      ensure(peer === name, `the error does not name ${name}: ${message}`);
    }
    await pair.restartOwner();
    expectFailure(await pair.initiator.call('attempt'), 'a copy with a share from before the restart', 'STALE');
    await bothOps((op) => transfer(pair, route, bulk(true), { op }));
  },
};
