import { setTimeout as sleep } from 'node:timers/promises';
import type { Cancellation, NodeState, Service } from '../../core/index.js';

const POLL_MS = 50;
/** Draining ends after this long with no traffic. It must exceed a peer's pause between two chunks of a copy. */
const QUIET_MS = 1000;

/** Makes `node.drain()` wait until copies have stopped. */
export const drain: Service = {
  name: 'drain',
  setup: ({ state }) => ({ drain: (deadline) => waitUntilQuiet(state, deadline) }),
};

async function waitUntilQuiet(state: NodeState, deadline: Cancellation): Promise<boolean> {
  let [moved, lastActive] = [-1, 0];
  while (!deadline.reason) {
    const now = performance.now();
    const counters = [...state.served().values()];
    const total = counters.reduce((sum, { bytesRead, bytesWritten }) => sum + bytesRead + bytesWritten, 0);
    const busy =
      state.busy || counters.some(({ inProgress }) => inProgress > 0) || (await state.movedOneSided(QUIET_MS / 2));
    if (busy || total !== moved) [moved, lastActive] = [total, now];
    if (!busy && (now - lastActive >= QUIET_MS || state.peers === 0)) return true;
    await sleep(POLL_MS);
  }
  return false;
}
