import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { assertSameBytes, pattern } from '../support/pattern.js';
import { bytesOn, eventually, shareOn, useNodes } from '../support/peers.js';
import { useProxies } from '../support/proxy.js';

const SIZE = 2_400_000;

describe('done means there', () => {
  const nodes = useNodes();
  const proxyTo = useProxies();

  for (const transport of ['shm', 'tcp']) {
    it(`has every byte in place when a write over ${transport} resolves`, async () => {
      const { node, url, remote, local } = await nodes.pair(SIZE);
      const mapped = await node.map(url);
      for (let round = 1; round <= 200; round++) {
        local.bytes().fill(round);
        await node.copy(local, remote, { transport });
        assertSameBytes(mapped.bytes(), local.bytes());
      }
    });

    it(`notifies once for each write and read over ${transport}, and never for one that failed`, async () => {
      const { node, peer, remote, local } = await nodes.pair(SIZE);
      const large = pattern(1 << 20);
      await node.copy(local, remote, { transport, notify: large });
      await node.copy(remote, local, { transport, notify: 'read' });
      await peer.run((scope) => scope.kvShare.revoke());
      await assert.rejects(node.copy(local, remote, { transport, notify: 'failed' }), { code: 'STALE' });
      await node.notify(peer.name, 'last');
      await eventually(async () =>
        assert.deepEqual(await peer.run((scope) => scope.notifications), [
          { peer: node.name, name: 'kv', data: large },
          { peer: node.name, name: 'kv', data: Buffer.from('read') },
          { peer: node.name, name: undefined, data: Buffer.from('last') },
        ]),
      );
    });
  }

  it('holds back the result and the notification while one stream is delayed', async () => {
    const { node, peer, proxy, remote, local } = await nodes.pair(SIZE, { here: { streams: 2 }, through: proxyTo });
    await peer.run((scope) => void scope.node.on('notify', () => (scope.seen = Buffer.from(scope.kv.bytes()))));
    await node.copy(local, remote, { transport: 'tcp' });
    local.bytes().set(pattern(SIZE));

    const large = proxy.pairs.slice(-2);
    large.forEach((pair) => pair.hold());
    let done = false;
    const copying = node.copy(local, remote, { transport: 'tcp', notify: 'x' }).then(() => (done = true));
    await sleep(300);
    assert.deepEqual([done, await peer.run((scope) => scope.notifications.length)], [false, 0]);
    large[0].release();
    await sleep(100);
    large[1].release();
    await copying;
    await eventually(async () => assertSameBytes(await peer.run((scope) => scope.seen), pattern(SIZE)));
  });

  it('fails a read with STALE when the share is revoked before the last byte', async () => {
    const { node, peer, remote, local } = await nodes.pair(256 << 20);
    for (const transport of ['shm', 'tcp']) {
      const url = await peer.run(async (scope) => {
        scope.kv.bytes().fill(1);
        return (scope.lease = await scope.node.share(scope.kv)).url;
      });
      const leased = await node.lookup(url);
      await node.copy(remote.slice(0, 1), local.slice(0, 1), { transport });
      const reading = node.copy(leased, local, { transport }).then(
        () => 'done',
        (error) => error.code,
      );
      await peer.run(async (scope) => {
        await scope.lease.revoke();
        scope.kv.bytes(scope.kv.size - 1).fill(2);
      });
      // The read may succeed. If it does, it must not contain the byte that was written after the revoke.
      const outcome = await reading;
      assert.deepEqual(outcome === 'done' ? local.bytes().at(-1) : outcome, outcome === 'done' ? 1 : 'STALE');
    }
  });

  it("serves copies while the owner's event loop is blocked for longer than the heartbeat's patience", async () => {
    const options = { timeouts: { peer: 3000 } };
    const { node, peer, remote, local } = await nodes.pair(SIZE, { here: options, there: options });
    const gate = await node.lookup(await shareOn(peer, 'gate', 2));
    await node.copy(local, remote, { transport: 'tcp' });
    // Block the peer's event loop until a copy sets gate[1]. Copies that succeed meanwhile did not need that loop.
    const blocked = peer.run((scope) => {
      const bytes = scope.gate.bytes();
      Atomics.store(bytes, 0, 1);
      for (const limit = Date.now() + 50_000; !Atomics.load(bytes, 1) && Date.now() < limit;)
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 10);
      return bytes[1];
    });
    await eventually(async () => {
      await node.copy(gate.slice(0, 1), local.slice(0, 1));
      assert.equal(local.bytes()[0], 1);
    });
    await sleep(4000);
    local.bytes().set(pattern(SIZE));
    for (const transport of ['shm', 'tcp'])
      await node.copy(local, remote, { transport, verify: true, notify: transport });
    await node.copy(local.slice(0, 1), gate.slice(1));
    assert.equal(await blocked, local.bytes()[0]);
    assertSameBytes(await bytesOn(peer, 'kv'), pattern(SIZE));
  });

  it('catches, with verify, a destination that differs from its source', async () => {
    // The proxy corrupts the copy by changing a zero byte of the payload. Compression is off, so that the zeros remain.
    const here = { streams: 2, compress: false };
    const { node, peer, proxy, remote, local } = await nodes.pair(SIZE, { here, through: proxyTo });
    await node.copy(local, remote, { transport: 'tcp' });
    for (const pair of proxy.pairs.slice(-2))
      pair.sent = { push: (chunk) => (chunk.length > 1000 && (chunk[900] ||= 7)) || true };
    await assert.rejects(node.copy(local, remote, { transport: 'tcp', verify: true, notify: 'x' }), {
      code: 'CHECKSUM',
    });
    assert.deepEqual(await peer.run((scope) => scope.notifications), []);
  });
});
