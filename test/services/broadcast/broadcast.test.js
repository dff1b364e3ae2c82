import assert from 'node:assert/strict';
import { FarbufError } from 'farbuf';
import { growTree } from '../../../dist/services/broadcast/tree.js';
import { fastTransport, streamLink } from '../../support/parts.js';
import { assertSameBytes, load, pattern } from '../../support/pattern.js';
import { eventually, useNodes } from '../../support/peers.js';
import { useProxies } from '../../support/proxy.js';
import { slowMemory } from '../../support/slow-memory.js';
import { reservedAddress } from '../../support/timing.js';

const BYTES = pattern(3_000_001);
const reader = { size: BYTES.length, read: async (into, at) => into.set(BYTES.subarray(at, at + into.length)) };

describe('node.broadcast', () => {
  const nodes = useNodes();
  const proxy = useProxies();
  const named = (names, options) =>
    Promise.all(names.map((name) => nodes.node({ serve: true, name, log: 'silent', ...options })));
  const urlOf = (all) => `far://${all.map(({ address }) => address).join()}/x`;
  const namesOn = async (node, peer) => (await node.list(peer.url)).map(({ name }) => name);
  const taken = async (node, peer) => 2 ** 24 - (await node.room(peer.url)).bytes;
  const limits = { memory: 2 ** 24 };

  async function assertHave(node, all, expected = BYTES) {
    for (const { url } of all) assertSameBytes(await load(node, await node.lookup(`${url}/x`)), expected);
  }

  it('takes local views, pages, readers, remote views, a mixture and nothing, along one chain', async () => {
    const [node, all] = [await nodes.node(), await named(['a', 'b', 'c'])];
    const [owner] = await named(['owner']);
    const local = node.wrap(BYTES);
    const remote = await node.lookup((await owner.share(owner.wrap(Buffer.from(BYTES)))).url);
    const page = (index) => BYTES.subarray(index * 300_000, (index + 1) * 300_000);
    for (const [from, expected] of [
      [local, BYTES],
      [local.pages(300_000, [7, 2]), Buffer.concat([page(7), page(2)])],
      [reader, BYTES],
      [remote, BYTES],
      [[reader, remote.slice(300_000, 300_000)], Buffer.concat([BYTES, page(1)])],
      [[], Buffer.alloc(0)],
    ]) {
      let landed = 0;
      const receipt = await node.broadcast(from, urlOf(all), { meta: { v: 1 }, onProgress: (n) => (landed += n) });
      assert.deepEqual([receipt.failed, receipt.sentBySource, landed], [[], expected.length, 3 * expected.length]);
      if (expected.length > 0) assert.equal(receipt.delivered[2].from, all[1].address);
      await assertHave(node, all, expected);
    }
    assert.deepEqual((await node.lookup(`${all[2].url}/x`)).meta, { v: 1 });
  });

  it('names the nodes that are gone, full or own the name, and fills the rest once', async () => {
    const [node, [owning, fine]] = [await nodes.node(), await named(['owning', 'fine'])];
    const [gone] = await named(['gone'], { listen: await reservedAddress() });
    const [full] = await named(['full'], { limits: { memory: 1000 } });
    await owning.share(await owning.alloc(1), { name: 'x' });
    await gone.close();
    const twice = { address: `fine@${fine.address}` };
    const { failed, delivered } = await node.broadcast(reader, urlOf([gone, full, owning, fine, twice]));
    assert.deepEqual(
      failed.map(({ node: name, error }) => [name, error.code]),
      [
        [gone.address, 'PEER_LOST'],
        [full.address, 'LIMIT'],
        [owning.address, 'EXISTS'],
      ],
    );
    assert.equal(delivered.length, 1);
    await assertHave(node, [fine]);
  });

  it('lets no wrong byte pass on or get a name', async () => {
    const [node, [a, c]] = [await nodes.node(), await named(['a', 'c'])];
    const plugins = [slowMemory({ beforeWrite: (host) => void (host[0] ^= 1) })];
    const [bad] = await named(['bad'], { plugins, memory: 'slow' });
    const { failed } = await node.broadcast(reader, urlOf([a, bad, c]));
    assert.deepEqual(
      failed.map(({ error }) => [error.peer, error.code]),
      [['bad', 'CHECKSUM']],
    );
    assert.deepEqual(await namesOn(node, bad), []);
    await assertHave(node, [a, c]);
  });

  it('fails as a whole, and leaves nothing, when the source fails or the caller cancels', async () => {
    const [node, all] = [await nodes.node(), await named(['a', 'b'], { limits })];
    const aborter = new AbortController();
    const region = await node.alloc(BYTES.length);
    const later = (act) => ({ ...reader, read: async (into, at) => (at > 2e6 ? act() : reader.read(into, at)) });
    for (const [from, options, code] of [
      [later(() => Promise.reject(new Error('bad sector'))), {}, 'IO'],
      [later(() => aborter.abort()), { signal: aborter.signal }, 'ABORTED'],
      [region, { onProgress: () => void region.free() }, 'STALE'],
    ]) {
      await assert.rejects(node.broadcast(from, urlOf(all), options), { code });
      for (const peer of all) {
        assert.deepEqual(await namesOn(node, peer), []);
        await eventually(async () => assert.equal(await taken(node, peer), 0));
      }
    }
  });

  it('refuses lists that are malformed or in the wrong place', async () => {
    const node = await nodes.node();
    for (const url of ['far://a,,b/x', 'far://a,*/x', 'far://a,b'])
      await assert.rejects(node.broadcast(reader, url), { code: 'INVALID' });
    await assert.rejects(node.broadcast(reader, 'far://*/x'), { code: 'NOT_FOUND' });
    await assert.rejects(node.lookup('far://a,b/x'), { code: 'INVALID', message: /several nodes/ });
  });

  it('follows the cables of a transport that is not routed', async () => {
    const cables = ['ac', 'cb', 'bd'];
    const cabled = (name) => {
      const connect = async (setup) => {
        if (cables.includes(name + setup.peer.name) || cables.includes(setup.peer.name + name))
          return streamLink(setup);
        throw new FarbufError('NO_PATH', 'no cable');
      };
      return named([name], { plugins: [fastTransport('cable', connect)] });
    };
    const [node, all] = [await nodes.node(), (await Promise.all([...'abcd'].map(cabled))).flat()];
    const { delivered } = await node.broadcast(reader, urlOf(all));
    const nameAt = (address) => all.find((it) => it.address === address)?.name;
    assert.deepEqual(
      delivered.slice(1).map(({ node: to, from, path }) => `${nameAt(from)}${nameAt(to)} ${path.transport}`),
      ['cb cable', 'ac cable', 'bd cable'],
    );
    await assertHave(node, all);
  });

  it("frees a draft that was made through a relay when the caller's node goes away", async () => {
    const [caller, observer] = [await nodes.node(), await nodes.node()];
    const [relay, far] = await named(['relay', 'far'], { limits });
    // Connect the relay through a proxy, then refuse new connections, so that only the relay can reach the far node.
    const { pairs, url, refuseNew } = await proxy(far.address);
    await relay.describe(url);
    refuseNew();
    let calls = 0;
    const stuck = { ...reader, read: () => new Promise(() => calls++) };
    void caller.broadcast(stuck, urlOf([relay, { address: url.slice('far://'.length) }]));
    await eventually(() => assert.ok(calls > 0));
    assert.equal(await taken(observer, far), BYTES.length);
    await caller.close();
    await eventually(async () => assert.equal(await taken(observer, far), 0));
    assert.ok(!pairs[0].ended);
  });
});

describe("a broadcast's tree", () => {
  const [FAST, SLOW] = [
    { bytesPerSecond: 9, fellBack: false },
    { bytesPerSecond: 5, fellBack: true },
  ];
  const hundreds = Array.from({ length: 300 }, (_, index) => index + 1);

  async function grow(members, link, fanOut) {
    const asked = new Set();
    const judge = async (from, to) => asked.add(`${from} ${to}`) && link(from, to);
    return { parents: await growTree([0], members, judge, fanOut), asked: asked.size };
  }

  it('is a chain, or a binary tree under one head, for one question a node', async () => {
    const chain = await grow(hundreds, () => FAST);
    assert.deepEqual([[...chain.parents], chain.asked], [hundreds.map((node) => [node, node - 1]), 300]);
    const tree = await grow(hundreds, () => FAST, 2);
    assert.deepEqual([[...tree.parents], tree.asked], [hundreds.map((node) => [node, node >> 1]), 300]);
  });

  it('stays a chain, without asking about every pair, where every link has fallen back', async () => {
    const { parents, asked } = await grow(hundreds, (from) => (from === 0 ? { ...SLOW, fellBack: false } : SLOW));
    assert.equal(new Set(parents.values()).size, 300);
    assert.ok(asked < 300 * 33, `${asked} questions`);
  });

  it('branches for a faster link, and leaves out what nothing reaches', async () => {
    const link = (from, to) => (to === 3 ? undefined : from === 0 ? FAST : SLOW);
    assert.deepEqual(Object.fromEntries((await grow([1, 2, 3], link)).parents), { 1: 0, 2: 0 });
  });
});
