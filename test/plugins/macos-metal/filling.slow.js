import assert from 'node:assert/strict';
import { describeOnStandIns, useMacs } from '../../stand-ins/apple/index.js';
import { assertSameBytes, pattern } from '../../support/pattern.js';
import { bytesOn, eventually, shareOn } from '../../support/peers.js';
import { useProxies } from '../../support/proxy.js';
import { ANY_PATH, cabledPair, meshMac, MiB, NO_TCP_ON_THE_CABLE, read, write } from './cabled.js';

const DEFAULT_SIZES = { messageKiB: undefined, inFlightKiB: undefined };

describeOnStandIns('filling a Thunderbolt cable, on stand-ins', () => {
  const macs = useMacs();
  const proxy = useProxies();

  const LOSSY = { FAKE_RDMA_LARGEST: 4096, FAKE_RDMA_DEEPEST: 600 };
  for (const [driver, limits, load, failedProofs] of [
    ['takes all that is tried', { FAKE_RDMA_LARGEST: MiB }, '8192 KiB in messages of 128 KiB', 0],
    ['loses long messages and deep queues', LOSSY, '2048 KiB in messages of 4 KiB', 2],
  ]) {
    it(`finds the largest load once, on a driver that ${driver}`, async () => {
      const env = [{ ...limits, FARBUF_LOG: 'info' }, limits];
      const [a, b] = await cabledPair(macs, { env, options: DEFAULT_SIZES, size: 12 * MiB });
      await write(a);
      await eventually(() => assert.match(a.log(), new RegExp(`passed ${load}`)));
      assertSameBytes(await bytesOn(b, 'kv'), pattern(12 * MiB, 1));
      await a.run(({ remote }) => remote.place.session.close(new Error('cut off')));
      await read(a);
      assert.equal(a.count('destroyed with receives posted'), failedProofs);
    });
  }

  it("goes on with a copy while the node's own connections are held up", async () => {
    const [a, b, { pairs }] = await cabledPair(macs, { size: 8 * MiB, through: proxy });
    await write(a);
    await b.run(({ kv }) => void kv.bytes().fill(0));
    // The next data that `a` sends on the link's socket is the copy's request. Let it pass, then block the socket.
    const socket = pairs.at(-1);
    socket.tamper = (chunk) => (socket.hold(), chunk);
    const writing = write(a);
    await eventually(async () => assertSameBytes(await bytesOn(b, 'kv'), pattern(8 * MiB, 1)));
    socket.tamper = (chunk) => chunk;
    socket.release();
    await writing;
  });

  const delayed = (address) => proxy(address, { delayMs: 5 });

  it('is preferred to tcp behind 5 ms of delay, since credit takes the cable', async () => {
    const [a] = await cabledPair(macs, { memory: 'iosurface', through: delayed });
    assert.equal((await write(a, ANY_PATH)).transport, 'thunderbolt');
  });

  it('is ranked below tcp where credit cannot, and the receipt says why', async () => {
    const options = { inFlightKiB: 8192 };
    const [a] = await cabledPair(macs, { env: NO_TCP_ON_THE_CABLE, options, memory: 'iosurface', through: delayed });
    const { transport, rejected } = await write(a, ANY_PATH);
    const { reason, fix } = rejected.find((it) => it.transport === 'thunderbolt');
    assert.equal(transport, 'tcp');
    assert.match(reason, /credit takes [\d.]+ ms .* 8192 KiB in flight to [01]\.\d+ GB\/s/);
    assert.match(fix, /Allow TCP between 127.0.1.1 and 127.0.1.2/);
    assert.equal((await read(a)).transport, 'thunderbolt');
  });

  it('touches no port that leads to another Mac', async () => {
    const address = (mac, toward) =>
      `127.0.${Math.min(mac, toward) * 4 + Math.max(mac, toward)}.${mac < toward ? 1 : 2}`;
    const [a, b] = await Promise.all([1, 3].map((mac) => meshMac(macs, mac, address, { prefix: '/30' })));
    const copy = async ({ node }, url) =>
      void (await node.copy(await node.alloc(10), await node.lookup(url), { transport: 'thunderbolt' }));
    await a.run(copy, await shareOn(b, 'kv', 10));
    const used = (mac) => mac.trace().filter((line) => /^(used|new domain) /.test(line));
    assert.deepEqual(used(a), ['new domain rdma_en3', 'used rdma_en3']);
    assert.deepEqual(used(b), ['new domain rdma_en1', 'used rdma_en1']);
  });
});
