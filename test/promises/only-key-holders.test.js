import assert from 'node:assert/strict';
import { connect } from 'node:net';
import { native } from '../../dist/core/native/bindings.js';
import { assertSameBytes, pattern } from '../support/pattern.js';
import { bytesOn, KEY, shareOn, useNodes } from '../support/peers.js';
import { useProxies } from '../support/proxy.js';
import { useServers } from '../support/servers.js';
import { skipUnless } from '../support/skip.js';

describe('only key holders, only what is shared', () => {
  const nodes = useNodes();
  const proxyTo = useProxies();
  const serve = useServers();

  /** Sends bytes to a node and returns all that it answers before it hangs up. */
  async function knock({ address }, bytes) {
    const socket = connect({ host: '127.0.0.1', port: Number(address.split(':')[1]) }).on('error', () => {});
    const answer = [];
    socket.on('data', (chunk) => answer.push(chunk)).write(bytes);
    await new Promise((resolve) => socket.on('close', resolve));
    return Buffer.concat(answer);
  }

  it('refuses a wrong key, says how to fix it, and serves on', async () => {
    const [stranger, peer] = await Promise.all([nodes.node({ key: 'cd'.repeat(32) }), nodes.peer()]);
    const url = await shareOn(peer, 'kv', 10);
    await assert.rejects(
      stranger.lookup(url),
      (error) => error.code === 'DENIED' && /farbuf key/.test(error.fix) && !error.message.includes('cdcd'),
    );
    assert.equal((await (await nodes.node()).lookup(url)).size, 10);
  });

  it('tells a client with no key nothing', async () => {
    const peer = await nodes.peer();
    assert.equal((await knock(peer, 'GET / HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\n\r\n')).length, 0);
    const guessedToken = Buffer.concat([Buffer.from('FARB\x01\x02\0\0'), Buffer.alloc(32)]);
    assert.equal((await knock(peer, guessedToken)).length, 0);
  });

  it("takes a data connection's token only once, and never sends the key", async () => {
    const [node, peer] = await Promise.all([nodes.node(), nodes.peer()]);
    await shareOn(peer, 'secret-name', 10);
    const proxy = await proxyTo(peer.address);
    await node.copy(await node.alloc(10), await node.lookup(`${proxy.url}/secret-name`), { transport: 'tcp' });
    assert.equal((await knock(peer, Buffer.concat(proxy.pairs.at(-1).sent).subarray(0, 40))).length, 0);
    const wire = Buffer.concat(proxy.pairs.flatMap((pair) => pair.sent));
    for (const secret of [KEY, Buffer.from(KEY, 'hex'), 'secret-name']) assert.ok(!wire.includes(secret));
  });

  it('refuses a server that speaks another version', async () => {
    const { url } = await serve((socket) => socket.resume().end('FARB\x09\x01'.padEnd(40, '\0')));
    await assert.rejects((await nodes.node()).list(url), { code: 'PROTOCOL', message: /version 9/ });
  });

  for (const transport of ['shm', 'tcp']) {
    it(`checks access and range at the owner over ${transport}, whatever the initiator believes`, async () => {
      const [node, peer] = await Promise.all([nodes.node(), nodes.peer()]);
      await shareOn(peer, 'kv', 1 << 20, { seed: 1 });
      const shareSlice = async (scope, access) =>
        (await scope.node.share(scope.kv.slice(4096, 200_000), { access })).url;
      const readOnly = await node.lookup(await peer.run(shareSlice, 'read'));
      const writable = await node.lookup(await peer.run(shareSlice, 'write'));
      const local = await node.alloc(200_000);

      await assert.rejects(node.copy(local, readOnly, { transport }), { code: 'DENIED' });
      readOnly.place.facts.access = 'write';
      await assert.rejects(node.copy(local, readOnly, { transport }), { code: 'DENIED', peer: peer.name });

      const forged = Object.defineProperty(writable.slice(0), 'layout', { value: native().range(1, 200_000) });
      await assert.rejects(node.copy(local, forged, { transport }), { code: 'OUT_OF_RANGE', peer: peer.name });
      await assert.rejects(node.copy(forged, local, { transport }), { code: 'OUT_OF_RANGE' });
      writable.place.id ^= 1n;
      await assert.rejects(node.copy(local, writable, { transport }), { code: 'STALE' });

      assertSameBytes(await bytesOn(peer, 'kv'), pattern(1 << 20));
      assertSameBytes(local.bytes(), Buffer.alloc(200_000));
    });
  }

  it('refuses selections from the wire that wrap, are cut off or claim too much', () => {
    const selection = (...record) =>
      Buffer.concat([Buffer.from([1, 0, 0, 0]), Buffer.from(new BigUint64Array([0n, ...record]).buffer)]);
    assert.throws(() => native().decode(selection(2n ** 64n - 1n, 2n, 0n, 0n)), { code: 'OUT_OF_RANGE' });
    assert.throws(() => native().decode(Buffer.concat([selection(0n, 1n, 2n ** 63n, 1n), Buffer.from([2, 0, 0, 0])])), {
      code: 'OUT_OF_RANGE',
    });
    assert.throws(() => native().decode(selection(0n, 1n, 1n, 2n ** 62n)), { code: 'LIMIT' });
    assert.throws(() => native().decode(selection(0n, 1n, 1n, 1000n)), { code: 'PROTOCOL' });
    assert.throws(() => native().decode(selection(0n, 1n)), { code: 'PROTOCOL' });
  });

  it('lists no share that has no name', async () => {
    const { node, owner, share } = await nodes.pairHere(1, { name: undefined });
    assert.match(share.url, /\/[0-9a-f]{32}$/);
    assert.deepEqual(await node.list(owner.url), []);
  });

  it('gives another user a staged path, never a mapping', async function () {
    skipUnless(this, process.getuid() === 0, 'root, to run a second user');
    const [node, peer] = await Promise.all([nodes.node(), nodes.peer()]);
    const url = await peer.run(async (scope, key) => {
      process.setuid(65534);
      scope.other = await scope.farbuf.open({ config: false, key, listen: '127.0.0.1:0', plugins: [] });
      return (await scope.other.share(await scope.other.alloc(10))).url;
    }, KEY);
    const { path } = await node.copy(await node.lookup(url), await node.alloc(10));
    assert.equal(path.transport, 'tcp');
    assert.match(path.rejected[0].reason, /another user/);
    await assert.rejects(node.map(url), { code: 'NO_PATH' });
  });
});
