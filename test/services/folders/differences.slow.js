// Checks that a repeated copy sends only what changed. A proxy counts the traffic in both directions.
import assert from 'node:assert/strict';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { files } from 'farbuf';
import sinon from 'sinon';
import { DiskFile } from '../../../dist/plugins/disk/disk-file.js';
import { countingProxy } from '../../../scripts/lib/counting-proxy.mjs';
import { assertSameBytes, load, pattern } from '../../support/pattern.js';
import { useNodes } from '../../support/peers.js';
import { writeFiles } from '../../support/safetensors.js';
import { syncsEnded, useFolder } from './support.js';

const SIZE = (24 << 20) + 6;
const PLAIN = { transport: 'tcp', compress: false };

describe('only the difference moves', () => {
  const nodes = useNodes();
  const at = useFolder();
  const first = pattern(SIZE);
  const changed = Buffer.from(first).fill(7, 10_000_001, 10_300_001);
  // An interruption loses up to 16 MiB in flight, so the tests of resuming need a much larger file.
  const tripled = () => Buffer.concat([first, first, first]);
  let node, owner;
  beforeEach(async () => ([node, owner] = await Promise.all([nodes.node(), nodes.node({ store: at('store') })])));

  /** Runs `copy` through a proxy that closes after `limit` bytes. Returns the traffic as a fraction of SIZE. */
  async function moved(copy, limit) {
    const proxy = await countingProxy(Number(owner.address.split(':')[1]), { limit });
    void proxy.reached.then(proxy.close);
    const sender = await nodes.node();
    await copy(sender, `far://127.0.0.1:${proxy.port}`).finally(() => sender.close().then(proxy.close));
    return proxy.bytes / SIZE;
  }
  async function interrupt(copy) {
    await assert.rejects(moved(copy, 0.8 * 3 * SIZE), { code: 'PEER_LOST' });
    await syncsEnded(owner);
  }
  const assertBelow = (share, most) => assert.ok(share < most, `${(100 * share).toFixed(2)}% moved`);

  for (const memory of ['disk', 'host']) {
    it(`of one file in ${memory}: after an interruption, a changed range, a new length and a training step`, async () => {
      const upload = (options) => (from, url) =>
        files.copy(from, at('w'), `${url}/w`, { ...PLAIN, memory, ...options });
      const send = async (bytes, options) => {
        writeFileSync(at('w'), bytes);
        const share = await moved(upload(options));
        assertSameBytes(await load(node, await node.lookup(`${owner.url}/w`)), bytes);
        return share;
      };
      writeFileSync(at('w'), tripled());
      await interrupt(upload());
      assert.deepEqual(await node.list(owner.url), []);
      assertBelow((await send(tripled())) / 3, 0.5);
      assertBelow(await send(changed), 0.02);
      assertBelow(await send(Buffer.concat([changed, pattern(1001)])), 0.01);
      assertBelow(await send(changed), 0.01);

      const stepped = Buffer.from(changed);
      for (let n = 0; n < SIZE - 200; n += 200) stepped[n + 2 * (first[n] % 100)] ^= first[n + 1];
      writeFileSync(at('base'), changed);
      assertBelow(await send(stepped, { base: at('base') }), 0.03);

      const notes = [];
      await send(first, { base: at('base'), onNote: (text) => notes.push(text) });
      assert.match(notes.join(), /not what the destination holds/);
    });
  }

  it('of a folder that comes down', async () => {
    const download = (from, url) => from.sync(`${url}/m`, at('out'), PLAIN);
    const large = tripled();
    writeFiles(at('store/m'), { w: large, small: 'text' });
    await interrupt(download);
    assertBelow((await moved(download)) / 3, 0.5);
    changed.copy(large);
    writeFiles(at('store/m'), { w: large });
    assertBelow(await moved(download), 0.02);
    assertSameBytes(readFileSync(at('out/w')), large);
    assert.deepEqual(readdirSync(at('out')), ['small', 'w']);
  });

  it('of small files, after an interruption', async () => {
    const parts = Array.from({ length: 24 }, (_, n) => [`${n}`, first.subarray(n << 20, (n + 1) << 20)]);
    writeFiles(at('in'), Object.fromEntries(parts));
    const failing = new AbortController();
    const onProgress = ({ bytes, total }) => bytes === total && failing.abort();
    const options = { ...PLAIN, memory: 'disk' };
    const interrupted = files.copy(node, at('in'), `${owner.url}/m`, {
      ...options,
      recursive: true,
      onProgress,
      signal: failing.signal,
    });
    await assert.rejects(interrupted);
    await syncsEnded(owner);
    assert.deepEqual(await node.list(owner.url), []);
    writeFiles(at('in'), { 3: parts[4][1] });
    assertBelow(await moved((from, url) => from.sync(at('in'), `${url}/m`, options)), 0.05);
    for (const [name] of parts) assertSameBytes(readFileSync(at('store/m', name)), readFileSync(at('in', name)));
  });

  it('but a file that was spoiled on its way down a chain of nodes moves again', async () => {
    const all = [owner, await nodes.node()];
    const { write } = DiskFile.prototype;
    const spoil = sinon.stub(DiskFile.prototype, 'write').callThrough();
    spoil.onFirstCall().callsFake(function (extents, host) {
      const inverted = host.map((byte) => ~byte);
      return write.call(this, extents, inverted);
    });
    const url = `far://${all.map(({ address }) => address)}/m`;
    await node.sync(writeFiles(at('in'), { w: 'old' }), `${owner.url}/m`, { memory: 'disk' });
    const result = await node.sync(writeFiles(at('in'), { w: first }), url, PLAIN);
    assert.equal(result.sentBySource, 2 * SIZE);
    for (const it of all) assertSameBytes(await load(node, await node.lookup(`${it.url}/m/w`)), first);
  });

  it('to several nodes that hold different versions', async () => {
    const [other, empty] = await Promise.all([nodes.node(), nodes.node()]);
    const step = Buffer.from(first);
    for (let index = 0; index < SIZE; index += 1000) step[index] ^= 1;
    await node.sync(writeFiles(at('base'), { w: first }), `${owner.url}/m`, { memory: 'disk' });
    await node.sync(writeFiles(at('other'), { w: changed }), `${other.url}/m`);
    const all = [owner, other, empty];
    const url = `far://${all.map(({ address }) => address)}/m`;
    const result = await node.sync(writeFiles(at('in'), { w: step }), url, { ...PLAIN, base: at('base') });
    assertBelow(result.sentBySource / SIZE, 1.05);
    for (const it of all) assertSameBytes(await load(node, await node.lookup(`${it.url}/m/w`)), step);
  });
});
