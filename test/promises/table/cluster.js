// Starts the nodes that all the tests of table.slow.js share.
import { cudaStandInEnv } from '../../stand-ins/cuda/index.js';
import { useFolder } from '../../support/folder.js';
import { load, pattern, store } from '../../support/pattern.js';
import { shareOn, useNodes } from '../../support/peers.js';
import { LONG_TIMEOUTS } from '../../support/timing.js';
import { createTap } from './tap.js';

// `fence` is short to save time. If the proxy has stalled a link, cancelling a write takes the whole fence timeout.
export const TIMEOUTS = { ...LONG_TIMEOUTS, fence: 1500 };

/**
 * Starts the nodes. The copies under test reach `owner` and `helpers` through the proxy `tap`. `helpers` are the extra
 * nodes in peer-to-peer copies and broadcasts. `stranger` is a node with a different key. `full` is a node with room
 * for only one byte. `referee` is the node that prepares and checks each test.
 */
export function useCluster() {
  const nodes = useNodes(after);
  const { path } = useFolder('farbuf-', { shared: true });
  const cleanups = [];
  let cells = 0;
  const cluster = {
    tap: createTap(),
    path,

    newCell(memory, size) {
      const seed = 2 * ++cells;
      const name = `cell-${cells}`;
      const { owner, referee } = cluster;
      const direct = `${owner.url}/${name}`;
      const [ours, theirs] = [pattern(size, seed), pattern(size, seed + 1)];
      cleanups.push(() => referee.remove(direct).catch(unlessMissing));
      return {
        name,
        memory,
        size,
        url: `far://${owner.tapped}/${name}`,
        /** The bytes that the caller writes. */
        ours,
        /** The bytes that the owner's share starts with. */
        theirs,

        /** Tells the owner to share a region that holds `theirs`. */
        async share(access = 'write') {
          await shareOn(owner, name, size, { seed: seed + 1, memory, access });
          cleanups.unshift(() => owner.run((scope, key) => scope[key].free(), name));
        },
        revoke: () => owner.run((scope, key) => scope[`${key}Share`].revoke(), name),

        /** Stores `bytes` on the owner from another node, since peers may replace only shares that a peer created. */
        async publish(bytes) {
          const draft = await referee.create(direct, bytes.length, { memory });
          await store(referee, draft, bytes);
          await draft.commit();
        },
        published: async () => load(referee, await referee.lookup(direct)),
      };
    },
  };

  before(async () => {
    cluster.env = cudaStandInEnv({ FAKE_CUDA_DEVICES: '1' });
    const start = (name, options) =>
      nodes.peer({ store: cluster.path(name), serve: true, timeouts: TIMEOUTS, ...options }, { env: cluster.env });
    [cluster.referee, cluster.owner, cluster.stranger, cluster.full, ...cluster.helpers] = await Promise.all([
      nodes.node({ timeouts: LONG_TIMEOUTS }),
      start('owner'),
      start('stranger', { key: 'cd'.repeat(32), log: 'silent' }),
      start('full', { limits: { memory: 1 } }),
      start('first'),
      start('second'),
    ]);
    for (const node of [cluster.owner, ...cluster.helpers]) node.tapped = await cluster.tap.before(node.address);
    cluster.memories = await cluster.owner.run(({ node }) => node.memories.map(({ name }) => name));
  });

  afterEach(async () => {
    cluster.owner.thaw();
    cluster.tap.release();
    for (const cleanup of cleanups.splice(0)) await cleanup();
  });

  after(() => cluster.tap.close());
  return cluster;
}

function unlessMissing(error) {
  if (error.code !== 'NOT_FOUND') throw error;
}
