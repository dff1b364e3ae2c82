import assert from 'node:assert/strict';
import { layers } from 'farbuf';
import fc from 'fast-check';
import { assertSameBytes, pattern } from '../../support/pattern.js';
import { useNodes } from '../../support/peers.js';
import { useProxies } from '../../support/proxy.js';

const [LAYERS, PAGES, PAGE] = [32, 600, 16];

describe('layers', () => {
  const nodes = useNodes();
  const startProxy = useProxies();

  async function pair(through = async (owner) => owner) {
    const [owner, node] = [await nodes.node(), await nodes.node()];
    const pool = (on) => Promise.all(Array.from({ length: LAYERS }, () => on.alloc(PAGES * PAGE)));
    const [theirs, ours] = [await pool(owner), await pool(node)];
    theirs.forEach((region, layer) => region.bytes().set(pattern(region.size, layer + 1)));
    await owner.share(theirs, { name: 'kv', access: 'write' });
    const remote = await node.lookup(`${(await through(owner)).url}/kv`);
    return { owner, node, theirs, ours, remote };
  }
  const pageOf = (region, index) => region.bytes(index * PAGE, PAGE);

  for (const transport of ['shm', 'tcp', 'tls']) {
    it(`take the same pages of each layer in turn, over ${transport}`, async () => {
      const { node, theirs, ours, remote } = await pair();
      const [pool, far] = [layers(ours), layers(remote.parts)];
      const moves = fc.uniqueArray(fc.tuple(fc.nat(PAGES - 1), fc.nat(PAGES - 1)), { selector: ([, to]) => to });
      const copies = fc.asyncProperty(moves, async (pairs) => {
        const expected = ours.map((region) => Buffer.from(region.bytes()));
        for (const [from, to] of pairs)
          theirs.forEach((region, layer) => expected[layer].set(pageOf(region, from), to * PAGE));
        const [from, to] = [0, 1].map((side) => pairs.map((it) => it[side]));
        await node.copy(far.pages(PAGE, from), pool.pages(PAGE, to), { transport });
        ours.forEach((region, layer) => assertSameBytes(region.bytes(), expected[layer]));
      });
      await fc.assert(copies, { numRuns: 20 });
    });
  }

  it('send one index table, as does a list of views with equal indices', async () => {
    let proxy;
    const { node, ours, remote } = await pair(async (owner) => (proxy = await startProxy(owner.address)));
    const indices = Array.from({ length: 512 }, (_, i) => (i * 7) % PAGES);
    const sent = () => Buffer.concat(proxy.pairs.flatMap((it) => it.sent)).length;
    const to = layers(ours).pages(PAGE, indices);
    await node.copy(remote.slice(0, 1), to.slice(0, 1), { transport: 'tcp' });
    for (const from of [layers(remote.parts).pages(PAGE, indices), remote.parts.map((it) => it.pages(PAGE, indices))]) {
      const before = sent();
      await node.copy(from, to, { transport: 'tcp' });
      assert.ok(sent() - before < 2 * 4 * indices.length, `${sent() - before} bytes were sent`);
    }
  });

  it('are shared with a part for each layer', async () => {
    const { owner, node, theirs, ours } = await pair();
    const lease = await owner.share(layers(theirs).pages(PAGE, [9, 4, 7]), { ttl: 600_000 });
    const { parts } = await node.lookup(lease.url);
    await node.copy(layers(parts).pages(PAGE, [2, 1]), layers(ours).pages(PAGE, [0, 1]));
    assertSameBytes(ours[31].bytes(0, 2 * PAGE), Buffer.concat([pageOf(theirs[31], 7), pageOf(theirs[31], 4)]));
  });

  it('refuse what a view refuses, in any layer', async () => {
    const { node, ours, remote } = await pair();
    assert.throws(() => layers([ours[0], ours[1].slice(0, PAGE)]).pages(PAGE, [1]), { code: 'OUT_OF_RANGE' });
    for (const wrong of [[], [ours[0], remote], ours[0], [1]]) assert.throws(() => layers(wrong), { code: 'INVALID' });
    const from = layers(remote.parts.slice(0, 2)).pages(PAGE, [3, 1]);
    await node.copy(from, layers(ours.slice(0, 2)).pages(PAGE, [3, 1]));
    for (const to of [layers(ours.slice(0, 2)).pages(PAGE, [3, 3]), layers([ours[0], ours[0]]).pages(PAGE, [3, 1])])
      await assert.rejects(node.copy(from, to), { code: 'INVALID', message: /overlap/ });
  });
});
