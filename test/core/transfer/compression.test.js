import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { floats } from '../../support/floats.js';
import { assertSameBytes } from '../../support/pattern.js';
import { useNodes } from '../../support/peers.js';
import { throttle, useProxies } from '../../support/proxy.js';
import { useServers } from '../../support/servers.js';

const PAGE = 3000;
const SIZE = 1000 * PAGE;

const carriedBy = ({ pairs }) => Buffer.concat(pairs.flatMap(({ sent, received }) => [...sent, ...received])).length;

describe('compression', () => {
  const nodes = useNodes();
  const serve = useServers();
  const proxyTo = useProxies();
  const pair = (options) => nodes.pairHere(SIZE, { through: proxyTo, ...options });

  for (const transport of ['tcp', 'tls']) {
    it(`shrinks writes and reads of pages over ${transport}, and the receipt says by how much`, async () => {
      const { node, proxy, remote } = await pair();
      const backwards = Array.from({ length: 1000 }, (_, page) => 999 - page);
      // `verify` forces the copy through the planner. The second round, without it, uses the stored route.
      for (const verify of [true, false]) {
        const [sent, back, before] = [floats(SIZE), Buffer.alloc(SIZE), carriedBy(proxy)];
        const options = { transport, compress: true, verify };
        const receipts = [
          await node.copy(node.wrap(sent), remote.pages(PAGE, backwards), options),
          await node.copy(remote.pages(PAGE, backwards), node.wrap(back), options),
        ];
        assertSameBytes(back, sent);
        for (const { bytes, wireBytes, path } of receipts) {
          assert.deepEqual([path.codec, path.encrypted], ['float-1', transport === 'tls']);
          assert.ok(bytes / wireBytes > 1.4, `${wireBytes} of ${bytes} bytes`);
        }
        const unexplained = carriedBy(proxy) - before - receipts[0].wireBytes - receipts[1].wireBytes;
        assert.ok(unexplained > 0 && unexplained < SIZE / 50, `${unexplained} more bytes crossed`);
      }
    });
  }

  it('leaves random bytes, small copies and mappings alone', async () => {
    const { node, remote, local } = await pair();
    for (const [bytes, transport] of [
      [randomBytes(SIZE), 'tcp'],
      [floats(60_000), 'tcp'],
      [floats(SIZE), 'shm'],
    ]) {
      local.bytes().set(bytes);
      const { wireBytes, path } = await node.copy(local.slice(0, bytes.length), remote.slice(0, bytes.length), {
        transport,
        compress: true,
      });
      assert.deepEqual([wireBytes, path.codec], [bytes.length, null]);
    }
  });

  it('lets an observer of tls tell zeros from floats by size, unless it is off', async () => {
    const { node, proxy, remote } = await pair();
    async function observed(bytes, compress) {
      const before = carriedBy(proxy);
      await node.copy(node.wrap(bytes), remote, { transport: 'tls', compress });
      return (carriedBy(proxy) - before) / SIZE;
    }
    assert.ok((await observed(Buffer.alloc(SIZE), true)) < 0.1 && (await observed(floats(SIZE), true)) > 0.6);
    for (const bytes of [Buffer.alloc(SIZE), floats(SIZE)])
      assert.ok(Math.abs((await observed(bytes, false)) - 1) < 0.01);
  });

  it('begins by itself on a slow link', async () => {
    const size = 24 << 20;
    const through = (address) => serve(throttle(address, 30e6));
    const { node, remote, region } = await nodes.pairHere(size, { through, here: { streams: 1 } });
    const sent = floats(size);
    const { wireBytes, path } = await node.copy(node.wrap(sent), remote, { transport: 'tcp' });
    assert.deepEqual([path.codec, wireBytes < size], ['float-1', true]);
    assertSameBytes(region.bytes(), sent);
  });

  it("follows the setting, and an owner's false holds for its peers' reads", async () => {
    const { node, remote } = await pair({ here: { compress: true }, there: { compress: false } });
    const local = node.wrap(floats(SIZE));
    const codecOf = async (from, to, compress) =>
      (await node.copy(from, to, { transport: 'tcp', compress })).path.codec;
    assert.deepEqual(
      [await codecOf(local, remote), await codecOf(local, remote, false), await codecOf(remote, local)],
      ['float-1', null, null],
    );
    await assert.rejects(codecOf(local, remote, 'yes'), { code: 'INVALID' });
  });

  it('works between two peers and in a broadcast', async () => {
    const { node, remote, region } = await pair();
    const [third, options] = [await nodes.node(), { transport: 'tcp', compress: true }];
    region.bytes().set(floats(SIZE));
    const receipt = await node.copy(remote, await node.create(`${third.url}/y`, SIZE), { ...options, verify: true });
    const broadcast = await node.broadcast(remote, `${third.url}/z`, options);
    assert.deepEqual([receipt.path.codec, broadcast.delivered[0].path.codec], ['float-1', 'float-1']);
    assert.ok(Math.max(receipt.wireBytes, broadcast.wireBytes) < SIZE / 1.4);
  });
});
