import assert from 'node:assert/strict';
import { FarbufError } from 'farbuf/plugin';
import sinon from 'sinon';
import { fastTransport } from '../support/parts.js';
import { useNodes } from '../support/peers.js';
import { slowMemory } from '../support/slow-memory.js';

const brokenLink = fastTransport('warp', () =>
  Promise.reject(new FarbufError('DEVICE', 'the cable is loose', { fix: 'Push it in' })),
);

describe('no silent fallback', () => {
  const nodes = useNodes();
  afterEach(() => sinon.restore());

  it('takes shm on one host, and says why not when the source cannot be mapped', async () => {
    const { node, remote } = await nodes.pair(100, { there: { plugins: [] } });
    const wrapped = node.wrap(new Uint8Array(100));
    assert.deepEqual(await node.copy(remote, wrapped), {
      bytes: 100,
      wireBytes: 100,
      path: { transport: 'shm', hostCopies: 0, pcieCrossings: 0, codec: null, encrypted: false, rejected: [] },
    });
    const { path } = await node.copy(wrapped, remote);
    assert.deepEqual([path.transport, path.rejected.map((it) => it.transport)], ['tcp', ['shm']]);
    assert.match(path.rejected[0].fix, /alloc\(\)/);
    await assert.rejects(node.copy(wrapped, remote, { transport: 'shm' }), {
      code: 'NO_PATH',
      message: /no other process can map/,
    });
    await assert.rejects(node.copy(wrapped, remote, { transport: 'pigeon' }), { code: 'NO_PATH', message: /shm, tcp/ });
  });

  it('counts staging, and refuses it under zeroCopy', async () => {
    const here = { plugins: [slowMemory()] };
    const { node, remote, local: device } = await nodes.pair(100, { here, memory: 'slow' });
    for (const [from, to] of [
      [device, remote],
      [remote, device],
      [device, await node.alloc(100)],
    ]) {
      const { hostCopies, pcieCrossings } = (await node.copy(from, to)).path;
      assert.deepEqual([hostCopies, pcieCrossings], [1, 1]);
      await assert.rejects(node.copy(from, to, { zeroCopy: true }), { code: 'NO_PATH', message: /host buffer/ });
    }
  });

  it('names a path that failed in every receipt, and logs it once', async () => {
    const options = { plugins: [brokenLink] };
    const [node, owner] = await Promise.all([nodes.node(options), nodes.node(options)]);
    const { url } = await owner.share(await owner.alloc(100));
    const log = sinon.stub(process.stderr, 'write');
    const [remote, local] = [await node.lookup(url), await node.alloc(100)];
    for (let i = 0; i < 3; i++) {
      const { path } = await node.copy(remote, local);
      assert.deepEqual(path.rejected, [
        { transport: 'warp', reason: 'it failed: the cable is loose', fix: 'Push it in' },
      ]);
    }
    sinon.assert.calledOnceWithMatch(log, /warp .* the cable is loose/);
  });

  it('names a faster transport that only one end has', async () => {
    const { node, owner, local, remote } = await nodes.pairHere(1, { here: { plugins: [brokenLink] } });
    const { path } = await node.copy(local, remote);
    assert.equal(path.rejected[0].reason, `${owner.name} does not have it`);
  });
});
