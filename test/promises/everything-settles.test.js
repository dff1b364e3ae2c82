import assert from 'node:assert/strict';
import { once } from 'node:events';
import { assertSameBytes, pattern } from '../support/pattern.js';
import { bytesOn, shareOn, useNodes } from '../support/peers.js';
import { useProxies } from '../support/proxy.js';
import { LONG_TIMEOUTS, reservedAddress, withTimeouts } from '../support/timing.js';

const SIZE = 8 << 20;

describe('everything settles', () => {
  const nodes = useNodes();
  const proxyTo = useProxies();

  async function pair(transport, here, there) {
    const { node, peer, remote, local } = await nodes.pair(SIZE, { here, there });
    await node.copy(local, remote, { transport });
    return { node, peer, remote, local };
  }

  for (const transport of ['shm', 'tcp', 'tls']) {
    it(`fails 600 queued copies over ${transport} when the peer is killed, and names it`, async () => {
      const { node, peer, remote, local } = await pair(transport);
      await peer.freeze();
      const lost = once(node, 'peerLost');
      const copies = Array.from({ length: 600 }, (_, i) =>
        node.copy(...(i % 2 ? [local, remote] : [remote, local]), { transport }),
      );
      const settled = Promise.allSettled(copies);
      await peer.kill();
      for (const { reason } of await settled) assert.deepEqual([reason?.code, reason.peer], ['PEER_LOST', peer.name]);
      assert.equal((await lost)[0].peer, peer.name);
    });

    it(`gives up on a frozen peer over ${transport}, with no fence claimed`, async () => {
      const patient = { timeouts: LONG_TIMEOUTS };
      const { node, peer, remote, local } = await pair(transport, patient, patient);
      // The heartbeat timeout is tested on a separate node. On `node` it would race with the copy timeouts below.
      const watcher = await nodes.node({ timeouts: { peer: 3000 } });
      const ends = [await watcher.alloc(SIZE), await watcher.lookup(`${peer.url}/kv`)];
      await watcher.copy(...ends, { transport });
      await peer.freeze();
      const givenUp = assert.rejects(watcher.copy(...ends, { transport }), {
        code: 'PEER_LOST',
        peer: peer.name,
        message: /heartbeat/,
      });
      await assert.rejects(
        withTimeouts(remote, { fence: 200 }, () => node.copy(local, remote, { transport, timeout: 50 })),
        { code: 'TIMEOUT', peer: peer.name, fenced: false },
      );
      await assert.rejects(node.copy(remote, local, { transport, timeout: 50 }), { code: 'TIMEOUT', fenced: true });
      await givenUp;
    });
  }

  it('times out on a link that carries nothing, then opens a new one', async () => {
    const { node, proxy, remote, local } = await nodes.pair(SIZE, { through: proxyTo });
    await node.copy(local, remote, { transport: 'tcp' });
    proxy.pairs.slice(2).forEach(({ hold }) => hold());
    await assert.rejects(
      withTimeouts(remote, { stall: 300, fence: 200 }, () => node.copy(local, remote, { transport: 'tcp' })),
      { code: 'TIMEOUT', message: /no progress/ },
    );
    await node.copy(local, remote, { transport: 'tcp', verify: true });
  });

  it('goes on with the same handle after the connection was cut', async () => {
    const { node, proxy, remote, local } = await nodes.pair(SIZE, { seed: 3, through: proxyTo });
    proxy.pairs.forEach(({ cut }) => cut());
    await once(node, 'peerLost');
    await node.copy(remote, local);
    assertSameBytes(local.bytes(), pattern(SIZE, 3));
  });

  it('calls a handle from before a restart STALE, and leaves the new memory alone', async () => {
    const { node, peer, remote, local } = await pair('tcp', {}, { listen: await reservedAddress() });
    await Promise.all([once(node, 'peerLost'), peer.kill()]);
    await assert.rejects(node.copy(local, remote), { code: 'PEER_LOST', peer: peer.name });
    const reborn = await nodes.peer({ listen: peer.address });
    await shareOn(reborn, 'kv', SIZE, { seed: 5 });
    await assert.rejects(node.copy(local, remote), { code: 'STALE', message: /restarted/ });
    assertSameBytes(await bytesOn(reborn, 'kv'), pattern(SIZE, 5));
  });

  it('names the peer that dies during a comparison', async () => {
    const { node, peer, remote, local } = await pair('tcp');
    await peer.freeze();
    const refused = assert.rejects(node.equal(local, remote), { code: 'PEER_LOST', peer: peer.name });
    await peer.kill();
    await refused;
  });

  it('settles the copies of a node that closes, and refuses new ones', async () => {
    const { node, peer, remote, local } = await pair('tcp', { timeouts: { fence: 200 } });
    await peer.freeze();
    const refused = assert.rejects(node.copy(local, remote), { code: 'CLOSED' });
    await node.close();
    await refused;
    await assert.rejects(node.alloc(1), { code: 'CLOSED' });
  });

  it('gives up on a GPU event that never comes', async () => {
    const { node, remote, local } = await pair('shm');
    await assert.rejects(node.copy(local, remote, { after: { wait: () => new Promise(() => {}) }, timeout: 20 }), {
      code: 'TIMEOUT',
      fenced: true,
    });
  });
});
