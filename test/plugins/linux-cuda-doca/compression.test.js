import assert from 'node:assert/strict';
import { everyBitPattern, FLOAT_TYPES, floats } from '../../support/floats.js';
import { TYPES } from '../../support/frames.js';
import { assertSameBytes, pattern } from '../../support/pattern.js';
import { bytesOn, shareOn, useNodes } from '../../support/peers.js';
import { useProxies } from '../../support/proxy.js';
import { describeCuda, KiB, MiB, shuffled, useGpuPeers, useTrace } from './gpu-peers.js';

const COMPRESSED = { transport: 'tcp', compress: true };

describeCuda('compression of GPU memory', () => {
  const nodes = useNodes(after);
  const gpuPeer = useGpuPeers(after);
  const proxyTo = useProxies();
  const trace = useTrace();
  let node, peer, remote;
  before(async () => {
    [node, peer] = await Promise.all([nodes.node(), gpuPeer()]);
    remote = await node.lookup(await shareOn(peer, 'gpu', 4 * MiB, { memory: 'cuda:0' }));
  });

  /** Writes `sent` to the GPU and reads it back, both compressed. Returns the lower of the two compression ratios. */
  async function thereAndBack(sent, view = remote.slice(0, sent.length)) {
    const [raw, back] = [Buffer.alloc(sent.length), Buffer.alloc(sent.length)];
    const receipts = [await node.copy(node.wrap(sent), view, COMPRESSED)];
    await node.copy(view, node.wrap(raw), { compress: false });
    assertSameBytes(raw, sent);
    receipts.push(await node.copy(view, node.wrap(back), COMPRESSED));
    assertSameBytes(back, sent);
    return Math.min(...receipts.map(({ bytes, wireBytes }) => bytes / wireBytes));
  }

  for (const [name, type] of Object.entries(FLOAT_TYPES)) {
    it(`decodes the ${name} that a CPU encodes and the reverse, at each phase`, async () => {
      for (let phase = 0; phase < type.width; phase++) {
        const gain = await thereAndBack(floats(100_003 + phase, type, phase));
        assert.ok(gain > type.gain, `${gain} at phase ${phase}`);
      }
    });

    it(`keeps every bit pattern of ${name}`, async () => {
      assert.ok((await thereAndBack(everyBitPattern(type))) > 1.03);
    });
  }

  it('gathers and scatters pages of any size and alignment, and mixes zeros, floats and raw bytes', async () => {
    const sent = Buffer.concat([floats(70_000), Buffer.alloc(80_000), pattern(40_000), floats(50_000)]);
    for (const [size, stride, offset] of [
      [4000, 4096, 16],
      [1000, 1003, 1],
      [3, 7, 2],
    ]) {
      const pages = remote.pages(size, shuffled(sent.length / size), { stride, offset });
      const gain = await thereAndBack(sent, pages);
      assert.ok(gain > 1.4, `${gain} for pages of ${size} bytes`);
    }
  });

  it('decodes into more pieces than one launch takes', async () => {
    const sent = floats(1200 * KiB);
    const pages = remote.pages(1, shuffled(sent.length), { stride: 2 });
    const [receipt, back] = [await node.copy(node.wrap(sent), pages, COMPRESSED), Buffer.alloc(sent.length)];
    await node.copy(pages, node.wrap(back), COMPRESSED);
    assert.equal(receipt.path.codec, 'float-1');
    assertSameBytes(back, sent);
  });

  it('refuses spoiled blocks, and writes nothing outside the view', async () => {
    const [sent, guard] = [floats(70_000), pattern(4 * MiB, 2)];
    await node.copy(node.wrap(guard), remote, { compress: false });
    // Byte offsets to corrupt in the first compressed block. The first five are in its header (kind, width, size,
    // escape count and outlier count). The last is where its first exponent codes are.
    for (const spoiled of [0, 1, 7, 8, 10, 44]) {
      const [caller, proxy] = [await nodes.node({ streams: 1, log: 'silent' }), await proxyTo(peer.address)];
      const view = (await caller.lookup(`${proxy.url}/gpu`)).slice(MiB, sent.length);
      await caller.copy(caller.wrap(sent), view, COMPRESSED);
      proxy.pairs.at(-1).tamper = (chunk) => {
        proxy.pairs.at(-1).tamper = (later) => later;
        assert.equal(chunk[0], TYPES.WriteData);
        return spoiled === 44
          ? chunk.fill(255, 32 + spoiled, 44 + spoiled)
          : chunk.fill(203, 32 + spoiled, 33 + spoiled);
      };
      await assert.rejects(caller.copy(caller.wrap(sent), view, COMPRESSED), /malformed|ends too early/);
    }
    const left = await bytesOn(peer, 'gpu');
    assertSameBytes(left.fill(0, MiB, MiB + sent.length), guard.fill(0, MiB, MiB + sent.length));
  });

  it('takes one launch to decode a slice and two to encode it, and none for data that does not shrink', async () => {
    const traced = await gpuPeer(trace.settings);
    const theirs = await node.lookup(await shareOn(traced, 'gpu', 256 * KiB, { memory: 'cuda:0' }));
    const [pages, local] = [theirs.pages(KiB, shuffled(256)), node.wrap(floats(256 * KiB))];
    await node.copy(pages, node.wrap(Buffer.alloc(256 * KiB)), { transport: 'tcp', compress: false });
    trace.take();
    await node.copy(local, pages, COMPRESSED);
    await node.copy(pages, local, COMPRESSED);
    const expected = [
      'upload',
      'upload',
      'kernel farbuf_decode',
      'upload',
      'kernel farbuf_encode',
      'kernel farbuf_join',
    ];
    assert.deepEqual(trace.take().toSorted(), expected.toSorted());

    await node.copy(node.wrap(pattern(256 * KiB)), theirs, { transport: 'tcp' });
    await node.copy(theirs, local, COMPRESSED);
    trace.take();
    for (let round = 0; round < 5; round++) await node.copy(theirs, local, { transport: 'tcp' });
    assert.doesNotMatch(trace.take().join(), /kernel/);
  });
});
