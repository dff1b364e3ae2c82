import assert from 'node:assert/strict';
import { once } from 'node:events';
import { withoutShm } from '../support/parts.js';
import { pattern } from '../support/pattern.js';
import { useNodes } from '../support/peers.js';
import { useProxies } from '../support/proxy.js';

const SECRET = 'a secret notification';

describe('a copy over tls', () => {
  const nodes = useNodes();
  const proxyTo = useProxies();

  /** Sets up two shares behind proxies. `inTheClear()` counts the bytes on unencrypted tcp links since set-up. */
  async function stage() {
    // Without shm, `lookup` opens an unencrypted tcp link. The tests check that a copy over tls leaves it unused.
    const node = await nodes.node({ interceptPlugin: withoutShm });
    const ends = [];
    for (const name of ['from', 'to']) {
      const owner = await nodes.node();
      await owner.share(owner.wrap(pattern(1000)), { name, access: 'write' });
      const { url, pairs } = await proxyTo(owner.address);
      ends.push({ owner, url, remote: await node.lookup(`${url}/${name}`), tcp: pairs.slice(2) });
    }
    const chunks = () => ends.flatMap(({ tcp }) => tcp).flatMap(({ sent, received }) => [...sent, ...received]);
    const before = Buffer.concat(chunks()).length;
    return { node, ends, inTheClear: () => Buffer.concat(chunks()).length - before };
  }

  const options = { transport: 'tls', notify: SECRET, verify: true };
  for (const [road, copy] of Object.entries({
    'between two peers': (node, from, to) => node.copy(from.remote, to.remote, options),
    'of no bytes between two peers': (node, from, to) =>
      node.copy(from.remote.slice(0, 0), to.remote.slice(0, 0), options),
    'of an empty list': (node, _from, to) => node.copy([], to.remote.slice(0, 0), options),
  })) {
    it(`${road} sends neither its notification nor its checksums in the clear`, async () => {
      const { node, ends, inTheClear } = await stage();
      const [[{ data }]] = await Promise.all([once(ends[1].owner, 'notify'), copy(node, ...ends)]);
      assert.equal(String(data), SECRET);
      assert.equal(inTheClear(), 0);
      await node.notify(ends[1].url, 'no secret');
      assert.ok(inTheClear() > 0);
    });
  }

  it('compares two views without sending checksums in the clear', async () => {
    const { node, ends, inTheClear } = await stage();
    assert.ok(await node.equal(ends[0].remote, ends[1].remote, { transport: 'tls' }));
    assert.equal(inTheClear(), 0);
  });
});
