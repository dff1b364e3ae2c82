import assert from 'node:assert/strict';
import { getEventListeners, once } from 'node:events';
import { totalmem } from 'node:os';
import { Worker } from 'node:worker_threads';
import { assertSameBytes, load, pattern, store } from '../support/pattern.js';
import { bytesOn, eventually, KEY, shareOn, useNodes } from '../support/peers.js';

describe('a node', () => {
  const nodes = useNodes();

  describe('regions', () => {
    it('are zeroed, and their bytes are the memory itself until freed', async () => {
      const node = await nodes.node();
      const region = await node.alloc('1KiB');
      const bytes = region.bytes(10, 4);
      assertSameBytes(region.bytes(), Buffer.alloc(1024));
      bytes.set([1, 2, 3, 4]);
      assert.deepEqual([...(await load(node, region.slice(9, 6)))], [0, 1, 2, 3, 4, 0]);
      await Promise.all([region.free(), region.free()]);
      assert.equal(bytes.length, 0);
      assert.throws(() => region.bytes(), { code: 'STALE' });
      await assert.rejects(node.share(region), { code: 'STALE' });
    });

    it('alias a wrapped array, and refuse a resizable one', async () => {
      const node = await nodes.node();
      const floats = new Float32Array(8);
      await node.copy(node.wrap(Float32Array.of(1.5, 2.5)), node.wrap(floats.subarray(3, 5)));
      assert.deepEqual([...floats], [0, 0, 0, 1.5, 2.5, 0, 0, 0]);
      assert.throws(() => node.wrap(new Uint8Array(new ArrayBuffer(8, { maxByteLength: 16 }))), { code: 'INVALID' });
    });

    it('are mapped by another process, and outlive the name there', async () => {
      const [node, peer] = await Promise.all([nodes.node(), nodes.peer()]);
      await shareOn(peer, 'kv', 10_000, { seed: 1 });
      const [writable, readOnly, paged] = await peer.run(async ({ node: owner, kv }) => [
        (await owner.share(kv.slice(5000), { access: 'write' })).url,
        (await owner.share(kv)).url,
        (await owner.share(kv.pages(8, [3, 1]))).url,
      ]);
      const [mapped, viewed] = [await node.map(writable), await node.map(readOnly)];
      mapped.bytes()[0] = 77;
      viewed.bytes()[0] = 0;
      const owners = await bytesOn(peer, 'kv');
      assert.deepEqual([owners[5000], viewed.bytes()[5000], owners[0]], [77, 77, pattern(1)[0]]);
      await assert.rejects(node.copy(mapped, viewed.slice(0, 5000)), { code: 'DENIED' });
      await assert.rejects(node.map(paged), { code: 'NO_PATH', message: /contiguous/ });
      await peer.kill();
      assertSameBytes(await load(node, mapped), owners.subarray(5000));
    });
  });

  describe('shares', () => {
    it('carry parts and meta', async () => {
      const [node, owner] = await Promise.all([nodes.node(), nodes.node()]);
      const layers = await Promise.all([100, 200].map((size) => owner.alloc(size)));
      const { url } = await owner.share(layers, { name: 'a/b c', access: 'write', meta: { shape: [2] } });
      const remote = await node.lookup(url);
      assert.deepEqual(
        [remote.name, remote.meta, remote.parts.map(({ size }) => size)],
        ['a/b c', { shape: [2] }, [100, 200]],
      );
      await store(node, remote.parts[1], pattern(200));
      assertSameBytes(layers[1].bytes(), pattern(200));
      await assert.rejects(owner.share(layers, { name: 'a/b c' }), { code: 'EXISTS' });
    });

    it('of a node that does not listen are reached over the link that it opened', async () => {
      const [hub, client] = await Promise.all([nodes.node(), nodes.node({ listen: false })]);
      const { url } = await client.share(client.wrap(pattern(200_000)));
      await client.notify(hub.address, url);
      assertSameBytes(await load(hub, await hub.lookup(url)), pattern(200_000));
    });

    it('of a node with no address are found by other processes of the host', async () => {
      const [owner, peer] = await Promise.all([nodes.node({ listen: undefined }), nodes.peer()]);
      const { url } = await owner.share(await owner.alloc(7));
      assert.equal(await peer.run(async (scope, it) => (await scope.node.lookup(it)).size, url), 7);
    });
  });

  describe('copies', () => {
    for (const transport of ['shm', 'tcp']) {
      it(`between two peers go directly over ${transport}`, async () => {
        const [{ node, peer: a, remote: from }, b] = await Promise.all([nodes.pair(8192, { seed: 1 }), nodes.peer()]);
        const to = await node.lookup(await shareOn(b, 'kv', 8192));
        const { path } = await node.copy(from, to.pages(4096, [1, 0]), { transport, verify: true, notify: 'moved' });
        assert.deepEqual([path.transport, path.hostCopies], [transport, 0]);
        assertSameBytes(await bytesOn(b, 'kv'), Buffer.concat([pattern(8192).subarray(4096), pattern(4096)]));
        assert.equal(await b.run(async (scope, name) => (await scope.node.describe(name)).name, a.name), a.name);
        await eventually(async () => assert.equal(await b.run((scope) => scope.notifications.length), 1));
      });
    }

    it('within one peer stay there, and respect its access', async () => {
      const [node, peer] = await Promise.all([nodes.node(), nodes.peer()]);
      const from = await node.lookup(await shareOn(peer, 'a', 100, { seed: 1, access: 'read' }));
      const to = await node.lookup(await shareOn(peer, 'b', 100));
      assert.equal((await node.copy(from, to)).path.transport, 'local');
      from.place.facts.access = 'write';
      await assert.rejects(node.copy(to, from), { code: 'DENIED' });
      assertSameBytes(await bytesOn(peer, 'b'), pattern(100));
    });

    it('share one signal without a leak warning', async () => {
      const { node, peer, remote, local } = await nodes.pair(100);
      const aborter = new AbortController();
      await peer.freeze();
      const copies = Array.from({ length: 20 }, () => node.copy(remote, local, { signal: aborter.signal }));
      assert.equal(getEventListeners(aborter.signal, 'abort').length, 1);
      aborter.abort();
      for (const { reason } of await Promise.allSettled(copies)) assert.equal(reason.code, 'ABORTED');
    });

    it('take arrays that mix local views and several peers', async () => {
      const [{ node, remote: first }, b] = await Promise.all([nodes.pair(300, { seed: 1 }), nodes.peer()]);
      const [second, local] = [await node.lookup(await shareOn(b, 'kv', 250)), await node.alloc(150)];
      const to = [local.slice(0, 70), second, local.slice(70)];
      assert.equal((await node.copy([first, node.wrap(pattern(100, 2))], to)).bytes, 400);
      const landed = Buffer.concat([local.bytes(0, 70), await bytesOn(b, 'kv'), local.bytes(70)]);
      assertSameBytes(landed, Buffer.concat([pattern(300), pattern(100, 2)]));
    });
  });

  describe('bad input', () => {
    it('gets a clear error and changes nothing', async () => {
      const { node, peer, remote, local } = await nodes.pair(4096, { seed: 1 });
      const other = await nodes.node();
      const cases = [
        ['NOT_FOUND', () => node.lookup(`${peer.url}/nothing`)],
        ['NOT_FOUND', () => node.alloc(1, { memory: 'core-rope' })],
        ['INVALID', () => node.lookup('http://localhost/kv')],
        ['INVALID', () => node.lookup(peer.url)],
        ['INVALID', () => node.copy(local.slice(1), remote)],
        ['INVALID', () => node.copy(local.slice(0, 16), remote.pages(8, [3, 3]))],
        ['INVALID', () => node.copy(local.slice(0, 16), local.slice(8, 16))],
        ['INVALID', () => node.copy(new Uint8Array(4096), remote)],
        ['INVALID', () => node.copy(local, remote, { timeout: -1 })],
        ['INVALID', () => other.copy(local, local.slice(0))],
        ['INVALID', () => other.share(local)],
        ['INVALID', () => node.share(local, { name: 'a\nb' })],
        ['INVALID', () => node.share(local, { access: 'all' })],
        ['INVALID', () => node.share(remote)],
        ['INVALID', () => node.alloc('lots')],
        ['INVALID', () => remote.slice(0.5, 1)],
        ['INVALID', () => remote.pages(8, [NaN])],
        ['OUT_OF_RANGE', () => remote.slice(4000, 97)],
        ['OUT_OF_RANGE', () => remote.slice(-1, 2)],
        ['OUT_OF_RANGE', () => remote.slice(2 ** 64, 2)],
        ['OUT_OF_RANGE', () => remote.pages(8, [512])],
        ['OUT_OF_RANGE', () => remote.pages(8, [-1])],
        ['OUT_OF_RANGE', () => remote.pages(8, [2 ** 32])],
        ['OUT_OF_RANGE', () => remote.pages(8, BigInt64Array.of(2n ** 40n))],
        ['OUT_OF_RANGE', () => remote.pages(8, [0, 2 ** 31], { stride: 2 ** 33 })],
        ['OUT_OF_MEMORY', () => node.alloc(totalmem())],
        ['LIMIT', () => node.copy(local, remote, { notify: Buffer.alloc(5 << 20) })],
        ['LIMIT', () => node.share(local, { name: 'n'.repeat(2000) })],
        ['ABORTED', () => node.copy(local, remote, { signal: AbortSignal.abort() })],
        ['IO', () => nodes.node({ listen: peer.address })],
      ];
      for (const [code, attempt] of cases)
        await assert.rejects(async () => attempt(), { name: 'FarbufError', code }, String(attempt));
      assertSameBytes(await bytesOn(peer, 'kv'), pattern(4096));
    });
  });

  it('ends with the worker thread that opened it', async () => {
    const source = `import(${JSON.stringify(import.meta.resolve('farbuf'))}).then(async ({ open }) => {
      const node = await open({ config: false, key: '${KEY}', plugins: [] });
      require('node:worker_threads').parentPort.postMessage((await node.share(await node.alloc(1 << 20))).url);
    })`;
    const worker = new Worker(source, { eval: true });
    const [[url], node] = await Promise.all([once(worker, 'message'), nodes.node()]);
    await load(node, await node.lookup(url));
    await Promise.all([once(node, 'peerLost'), worker.terminate()]);
    await assert.rejects(node.lookup(url), { code: 'PEER_LOST' });
  });
});
