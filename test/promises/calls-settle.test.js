import assert from 'node:assert/strict';
import { deferred } from 'farbuf/plugin';
import { fastTransport, memoryPlugin, oneSidedLink } from '../support/parts.js';
import { eventually, shareOn, useNodes } from '../support/peers.js';
import { useProxies } from '../support/proxy.js';
import { slowMemory } from '../support/slow-memory.js';

/** A plugin for the memory kind `stuck`, whose allocate and free hang until `allocating` and `freeing` resolve. */
function stuckMemory({ allocating, freeing, onFree = () => {} }) {
  return memoryPlugin('stuck', {
    async allocate() {
      await allocating.promise;
      return { free: () => (onFree(), freeing?.promise) };
    },
  });
}

describe('every call settles', () => {
  const nodes = useNodes();
  const proxyTo = useProxies();
  const [HASTY, PATIENT] = [{ stall: 1500 }, { stall: 600_000, peer: 600_000, connect: 600_000, fence: 600_000 }];

  it("fails a create that the peer's provider never answers, and frees what comes late", async () => {
    const [allocating, freed] = [deferred(), deferred()];
    const owner = await nodes.node({
      plugins: [stuckMemory({ allocating, onFree: freed.resolve })],
      timeouts: PATIENT,
    });
    const node = await nodes.node({ timeouts: HASTY });
    await assert.rejects(node.create(`${owner.url}/w`, 10, { memory: 'stuck' }), { code: 'TIMEOUT', peer: owner.name });
    allocating.resolve();
    await freed.promise;
  });

  it('fails an alloc or a free that the provider never answers', async () => {
    const [allocating, freeing, freed] = [deferred(), deferred(), deferred()];
    const plugins = [stuckMemory({ allocating, freeing, onFree: freed.resolve })];
    const node = await nodes.node({ plugins, timeouts: { stall: 100 }, log: 'silent' });
    const timedOut = { code: 'TIMEOUT', message: /provider of stuck memory did not answer/ };
    await assert.rejects(node.alloc(10, { memory: 'stuck' }), timedOut);
    allocating.resolve();
    await freed.promise;
    await assert.rejects((await node.alloc(10, { memory: 'stuck' })).free(), timedOut);
  });

  it("holds a copy between two peers to the caller's stall timeout", async () => {
    const reading = deferred();
    const source = await nodes.node({
      plugins: [slowMemory({ beforeRead: () => reading.promise })],
      timeouts: PATIENT,
    });
    const [target, node] = [await nodes.node({ timeouts: PATIENT }), await nodes.node({ timeouts: HASTY })];
    const from = await node.lookup((await source.share(await source.alloc(10, { memory: 'slow' }))).url);
    const to = await node.lookup((await target.share(await target.alloc(10), { access: 'write' })).url);
    await assert.rejects(node.copy(from, to), { code: 'TIMEOUT', peer: source.name }).finally(reading.resolve);
  });

  it('stops each call to a frozen peer at its timeout, and at its signal', async () => {
    const [node, peer] = await Promise.all([nodes.node({ timeouts: PATIENT }), nodes.peer({ plugins: [] })]);
    const url = await shareOn(peer, 'kv', 10);
    const draft = await node.create(`${peer.url}/draft`, 10);
    const calls = {
      lookup: (options) => node.lookup(url, options),
      map: (options) => node.map(url, options),
      create: (options) => node.create(`${peer.url}/new`, 10, options),
      room: (options) => node.room(peer.url, options),
      list: (options) => node.list(peer.url, options),
      remove: (options) => node.remove(`${peer.url}/absent`, options),
      notify: (options) => node.notify(peer.url, 'hello', options),
      status: (options) => node.status(peer.url, options),
      diagnose: (options) => node.diagnose(peer.url, options),
      survey: (options) => node.survey({ peer: peer.url, ...options }),
      usage: (options) => node.usage(peer.url, options),
      commit: (options) => draft.commit(options),
      discard: (options) => draft.discard(options),
      'describe, which must connect': (options) =>
        node.describe(`${peer.name}@localhost:${peer.address.split(':')[1]}`, options),
    };
    await peer.freeze();
    for (const [name, call] of Object.entries(calls)) {
      await assert.rejects(call({ timeout: 20 }), (error) => error.code === 'TIMEOUT' && !!error.peer, name);
      await assert.rejects(call({ signal: AbortSignal.timeout(20) }), { code: 'ABORTED' }, name);
      await assert.rejects(call({ timeout: -1 }), { code: 'INVALID' }, name);
    }
  });

  it('gives back a draft whose answer came after the caller had stopped waiting', async () => {
    const [owner, node] = [await nodes.node({ limits: { memory: 1000 } }), await nodes.node()];
    const { url, pairs } = await proxyTo(owner.address);
    await node.describe(url);
    const aborter = new AbortController();
    pairs[0].tamper = (chunk) => (pairs[0].hold(), chunk);
    const creating = node.create(`${url}/w`, 600, { signal: aborter.signal });
    const roomIs = (bytes) => eventually(async () => assert.equal((await owner.room(owner.url)).bytes, bytes));
    await roomIs(400);
    aborter.abort();
    await assert.rejects(creating, { code: 'ABORTED' });
    pairs[0].tamper = (chunk) => chunk;
    pairs[0].release();
    await roomIs(1000);
  });

  describe('drain', () => {
    async function startMove(move, drain) {
      const plugin = fastTransport('nic', async () => oneSidedLink({ move }), { sort: 'direct' });
      const options = { plugins: [plugin], timeouts: { drain }, log: 'silent' };
      const { node, owner, remote, local } = await nodes.pairHere(10, { here: options, there: options });
      return { owner, copying: node.copy(remote, local) };
    }

    it('does not wait for an idle one-sided link', async () => {
      const { owner, copying } = await startMove(async () => {}, 20_000);
      await copying;
      assert.equal(await owner.drain(), true);
    });

    it("waits for a peer's one-sided move", async () => {
      const [started, moving] = [deferred(), deferred()];
      const { owner, copying } = await startMove(() => (started.resolve(), moving.promise), 1500);
      await started.promise;
      assert.equal(await owner.drain(), false);
      moving.resolve();
      await copying;
    });
  });
});
