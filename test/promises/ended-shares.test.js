import assert from 'node:assert/strict';
import sinon from 'sinon';
import { eventually, useNodes } from '../support/peers.js';

describe('a share that has ended', () => {
  const nodes = useNodes();

  it('fails every copy through it, however empty, and notifies nobody', async () => {
    const [owner, other, node] = await Promise.all([nodes.node(), nodes.node(), nodes.node()]);
    const notified = sinon.spy();
    for (const end of [owner, other]) end.on('notify', notified);
    const [pool, local] = [await owner.alloc(100), await node.alloc(100)];
    const lease = await owner.share(pool, { name: 'request', access: 'write' });
    const live = await node.lookup((await other.share(await other.alloc(100), { access: 'write' })).url);
    const [ended, nothing] = [(await node.lookup(lease.url)).pages(10, []), local.slice(0, 0)];
    assert.equal((await node.copy(ended, nothing)).bytes, 0);
    await lease.revoke();
    await owner.share(pool, { name: 'request' });

    for (const [from, to] of [
      [ended, nothing],
      [nothing, ended],
      [[], ended],
      [ended, live.slice(0, 0)],
      [live.slice(0, 0), ended],
      [[live, ended], local],
    ]) {
      for (const transport of [undefined, 'tcp', 'tls'])
        await assert.rejects(node.copy(from, to, { notify: 'done', transport }), { code: 'STALE' });
      await assert.rejects(node.equal(from, to), { code: 'STALE' });
    }
    sinon.assert.notCalled(notified);
  });

  it('says that a lease expired, to a copy and to a look-up', async () => {
    const { node, owner, region, local } = await nodes.pairHere(10);
    const { url, remote } = await eventually(async () => {
      const lease = await owner.share(region, { ttl: 500 });
      return { url: lease.url, remote: await node.lookup(lease.url) };
    });
    const named = await owner.share(region, { name: 'brief', ttl: 1 });
    for (const ended of [url, named.url])
      await eventually(() =>
        assert.rejects(node.lookup(ended), { code: 'NOT_FOUND', message: /lease .* has expired/ }),
      );
    for (const size of [0, 10])
      await assert.rejects(node.copy(remote.slice(0, size), local.slice(0, size)), {
        code: 'STALE',
        message: /expired/,
      });
  });
});

describe('an empty argument', () => {
  const nodes = useNodes();

  it('gets the checks that any other gets', async () => {
    const node = await nodes.node();
    const [freed, live] = [await node.alloc(0), await node.alloc(0)];
    await freed.free();
    await assert.rejects(node.equal(freed, live), { code: 'STALE' });
    await assert.rejects(node.equal(freed, await node.alloc(1)), { code: 'STALE' });
    for (const empty of [live, []]) {
      await assert.rejects(node.copy(empty, await node.alloc(0), { signal: AbortSignal.abort() }), { code: 'ABORTED' });
      await assert.rejects(node.equal(empty, live, { signal: AbortSignal.abort() }), { code: 'ABORTED' });
    }
  });
});

describe('meta', () => {
  const nodes = useNodes();

  it('arrives exactly, or is refused', async () => {
    const { node, owner, region } = await nodes.pairHere(1);
    const exact = { numbers: [2 ** 53, 0.1, 1e300], text: '\ud800', none: null, nested: { yes: true } };
    assert.deepEqual((await node.lookup((await owner.share(region, { meta: exact })).url)).meta, exact);
    for (const value of [NaN, -Infinity, 1n, new Date(0), new Map([[1, 2]]), Uint8Array.of(1), [undefined], () => {}]) {
      const refused = { code: 'INVALID', message: /JSON cannot hold exactly/ };
      await assert.rejects(owner.share(region, { meta: { value } }), refused);
      await assert.rejects(node.create(`${owner.url}/w`, 1, { meta: { value } }), refused);
    }
  });
});
