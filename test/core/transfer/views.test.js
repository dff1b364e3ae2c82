import assert from 'node:assert/strict';
import { concat } from 'farbuf';
import * as fc from 'fast-check';
import { assertSameBytes, pattern } from '../../support/pattern.js';
import { bytesOn, shareOn, useNodes } from '../../support/peers.js';
import { follow, recipe, whole } from '../../support/view-model.js';

const SIZE = 300_007;
const SETTINGS = { seed: 20261, numRuns: 60 };

describe('copy on random views, against a byte-by-byte model', () => {
  const nodes = useNodes(after);
  let node, peer, local;

  before(async () => {
    [node, peer] = await Promise.all([nodes.node(), nodes.peer()]);
    local = await node.alloc(SIZE);
    await shareOn(peer, 'pool', SIZE);
  });

  /** Has the peer share a random view of its pool, so that the test covers views of a share that is itself a view. */
  async function shareRandomView(steps) {
    const url = await peer.run(
      async (scope, model, given, size) => {
        const { follow: apply, whole: all } = await import(model);
        scope.pool.bytes().set(scope.pattern(size, 2));
        return (await scope.node.share(apply(given, all(scope.pool), scope.farbuf.concat).view, { access: 'write' }))
          .url;
      },
      import.meta.resolve('../../support/view-model.js'),
      steps,
      SIZE,
    );
    return { view: await node.lookup(url), positions: follow(steps, whole(local), concat).positions };
  }

  async function check(from, to, before, options, bytesOfDestination) {
    const length = Math.min(from.view.size, to.view.size);
    const receipt = await node.copy(from.view.slice(0, length), to.view.slice(0, length), { verify: true, ...options });
    const [source, expected] = before.map((seed) => pattern(SIZE, seed));
    for (let i = 0; i < length; i++) expected[to.positions[i]] = source[from.positions[i]];
    assertSameBytes(await bytesOfDestination(), expected);
    assert.equal(receipt.bytes, length);
  }

  for (const transport of ['shm', 'tcp', 'tls']) {
    it(`reads and writes over ${transport}`, () =>
      fc.assert(
        fc.asyncProperty(recipe, recipe, recipe, fc.boolean(), async (localSteps, shareSteps, remoteSteps, writing) => {
          local.bytes().set(pattern(SIZE, 1));
          const ours = follow(localSteps, whole(local), concat);
          const theirs = follow(remoteSteps, await shareRandomView(shareSteps), concat);
          if (writing) await check(ours, theirs, [1, 2], { transport }, () => bytesOn(peer, 'pool'));
          else await check(theirs, ours, [2, 1], { transport }, () => local.bytes());
        }),
        SETTINGS,
      ));
  }

  it('copies within a process', async () => {
    const other = await node.alloc(SIZE);
    local.bytes().set(pattern(SIZE, 1));
    await fc.assert(
      fc.asyncProperty(recipe, recipe, async (fromSteps, toSteps) => {
        other.bytes().set(pattern(SIZE, 2));
        const [from, to] = [follow(fromSteps, whole(local), concat), follow(toSteps, whole(other), concat)];
        await check(from, to, [1, 2], {}, () => other.bytes());
      }),
      SETTINGS,
    );
  });

  it('refuses a destination exactly when two of its pieces overlap', async () => {
    const other = await node.alloc(SIZE);
    const pages = fc.record({
      size: fc.integer({ min: 1, max: 9 }),
      stride: fc.nat(12),
      offset: fc.nat(40),
      indices: fc.array(fc.nat(30), { maxLength: 5 }),
    });
    await fc.assert(
      fc.asyncProperty(fc.array(pages, { minLength: 1, maxLength: 3 }), async (runs) => {
        const bytes = runs.flatMap(({ size, stride, offset, indices }) =>
          indices.flatMap((index) => Array.from({ length: size }, (_, i) => offset + index * stride + i)),
        );
        const copying = node.copy(
          local.slice(0, bytes.length),
          runs.map(({ size, indices, ...options }) => other.pages(size, indices, options)),
        );
        if (new Set(bytes).size === bytes.length) await copying;
        else await assert.rejects(copying, { code: 'INVALID', message: /overlap/ });
      }),
      { ...SETTINGS, numRuns: 400 },
    );
  });
});
