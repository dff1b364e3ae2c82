import assert from 'node:assert/strict';
import { assertSameBytes, pattern } from '../../../support/pattern.js';
import { bytesOn, eventually } from '../../../support/peers.js';
import { FORCED, KiB, MiB, rejection } from './lab.js';

/** A permutation of 0..count-1 in which consecutive pages are not adjacent, so that they cannot be merged. */
const scrambled = (count, step = 7919) => Uint32Array.from({ length: count }, (_, index) => (index * step) % count);

function expected(size, [fromSize, fromIndices, fromOptions], [toSize, toIndices, toOptions]) {
  const place = (piece, index, { stride = piece, offset = 0 } = {}) => offset + index * stride;
  const [source, packed] = [pattern(size), Buffer.alloc(fromSize * fromIndices.length)];
  fromIndices.forEach((index, at) => {
    const start = place(fromSize, index, fromOptions);
    source.copy(packed, at * fromSize, start, start + fromSize);
  });
  const target = Buffer.alloc(size);
  toIndices.forEach((index, at) =>
    packed.copy(target, place(toSize, index, toOptions), at * toSize, (at + 1) * toSize),
  );
  return target;
}

async function carries(lab, size, from, to, memory) {
  await lab.stage(size, memory);
  const path = await lab.copy({ from, to, ...FORCED });
  assert.equal(path.transport, 'gpunetio', path.message);
  assertSameBytes(await lab.landed(), expected(size, from, to));
  return path;
}

const wraps = (doorbell) => async (lab) => {
  const count = 70_001;
  await lab.start({ options: { doorbell } });
  await carries(lab, count * 16, [16, scrambled(count)], [16, scrambled(count, 104_729)]);
  // The NIC serves one write for each page, and then one read that confirms the writes.
  assert.deepEqual(await lab.queuePairs(), [{ served: count + 1, relayed: doorbell === 'cpu' ? count + 1 : 0 }]);
};

/** Sets up a copy into a Buffer on the owner. A Buffer cannot be mapped, so shm is not chosen. */
async function stageUnmappable(lab) {
  await lab.stage(MiB, 'host');
  const url = await lab.owner.run(
    async ({ node }) => (await node.share(node.wrap(Buffer.alloc(1 << 20)), { access: 'write' })).url,
  );
  await lab.writeTo(url);
}

/** Checks the reverse direction: the owner's GPU uses gpunetio to write zeros over the writer's source region. */
async function postsBack(lab) {
  const url = await lab.writer.run(({ fromShare }) => fromShare.url);
  await lab.owner.run(async ({ node }, it) => {
    const zeros = await node.alloc(1024, { memory: 'cuda:0' });
    await node.copy(zeros, await node.lookup(it), { transport: 'gpunetio' });
  }, url);
  assertSameBytes(await bytesOn(lab.writer, 'from'), Buffer.alloc(KiB));
}

async function gpuStillWorks(lab) {
  const backwards = Uint32Array.from({ length: 99 }, (_, i) => 98 - i);
  const bytes = await lab.writer.run(({ load, node, from }, order) => load(node, from.pages(8, order)), backwards);
  assertSameBytes(bytes.subarray(-8), pattern(8));
}

export default {
  'wraps the ring and the 16-bit counter, with the GPU at the doorbell': wraps('gpu'),
  'wraps the ring and the 16-bit counter, with a CPU proxy at the doorbell': wraps('cpu'),

  async 'falls back on the proxy where the doorbell cannot be mapped'(lab) {
    await lab.start({ env: { FAKE_DOCA_GPU_DOORBELL: '0' } });
    await carries(lab, 64 * KiB, [64, scrambled(1024)], [64, scrambled(1024, 3)]);
    assert.deepEqual(await lab.queuePairs(), [{ served: 1025, relayed: 1025 }]);
  },

  async 'writes to a node that has only the verbs plugin, and notifies it last'(lab) {
    await lab.start({ owner: { plugins: ['verbs'] } });
    await lab.stage(MiB, 'host');
    await lab.owner.run((scope) => {
      scope.node.on('notify', () => (scope.seen = Buffer.from(scope.target.bytes())));
    });
    const path = await lab.copy({ notify: 'there', ...FORCED });
    assert.deepEqual([path.transport, path.hostCopies, path.pcieCrossings], ['gpunetio', 0, 2]);
    await eventually(async () => assertSameBytes(await lab.owner.run((scope) => scope.seen), pattern(MiB)));
  },

  async 'writes to no host memory that the garbage collector has freed'(lab) {
    await lab.start();
    await lab.stage(KiB);
    await lab.copy(FORCED);
    // These buffers reuse whatever the collection freed, so a stray write by the NIC lands in one of them.
    await lab.writer.run((scope) => {
      process.getBuiltinModule('v8').setFlagsFromString('--expose-gc');
      const collect = process.getBuiltinModule('vm').runInNewContext('gc');
      for (let round = 0; round < 3; round++) collect();
      scope.bait = Array.from({ length: 4096 }, () => Buffer.alloc(16 << 10, 0xee));
    });
    await lab.copy(FORCED);
    assert.equal(await lab.writer.run(({ bait }) => bait.findIndex((it) => it.some((byte) => byte !== 0xee))), -1);
  },

  async 'cuts pages that are larger than a unit and meet at no boundary'(lab) {
    await lab.start();
    await carries(
      lab,
      8 * MiB,
      [300_003 * 2, scrambled(9, 4), { offset: 5 }],
      [300_003 * 3, scrambled(6, 5), { stride: 900_100 }],
    );
  },

  async 'takes index tables that need more than one launch'(lab) {
    const count = 270_001;
    await lab.start();
    await carries(lab, count, [1, scrambled(count)], [1, scrambled(count, 104_729)], 'host');
    assert.deepEqual(await lab.queuePairs(), [{ served: count + 2, relayed: 0 }]);
  },

  async 'writes pages that are spread over several regions of a share'(lab) {
    await lab.start();
    await lab.stage(9000);
    const url = await lab.owner.run(async (scope) => {
      const parts = await Promise.all([4001, 17, 4982].map((size) => scope.node.alloc(size, { memory: 'cuda:0' })));
      scope.target = scope.farbuf.concat(parts);
      return (await scope.node.share(parts, { access: 'write' })).url;
    });
    await lab.writeTo(url);
    const [from, to] = [
      [100, scrambled(90, 7)],
      [300, scrambled(30, 7)],
    ];
    assert.equal((await lab.copy({ from, to, ...FORCED })).transport, 'gpunetio');
    assertSameBytes(await lab.landed(), expected(9000, from, to));
  },

  async 'is not chosen unasked by default'(lab) {
    await lab.start({ owner: { plugins: ['verbs'] } });
    await stageUnmappable(lab);
    const path = await lab.copy({ from: [64, scrambled(2000, 7)], to: [64, scrambled(2000, 13)] });
    assert.equal(path.transport, 'verbs');
    assert.match(rejection(path).reason, /only when asked for/);
  },

  async 'is preferred only for many small pieces, and never for reads'(lab) {
    await lab.start({ options: { minPieces: 100, maxPieceBytes: 1024 }, owner: { plugins: ['verbs'] } });
    await stageUnmappable(lab);
    const pathFor = (size, count) => lab.copy({ from: [size, scrambled(count, 7)], to: [size, scrambled(count, 13)] });
    assert.equal((await pathFor(1024, 100)).transport, 'gpunetio');
    for (const path of [await pathFor(1024, 99), await pathFor(1025, 100)]) {
      assert.equal(path.transport, 'verbs');
      assert.match(rejection(path).reason, /should win only with 100 pieces or more, of up to 1024 bytes/);
    }

    const read = await lab.writer.run((scope) => scope.node.copy(scope.to, scope.from));
    assert.equal(read.path.transport, 'verbs');
    assert.match(rejection(read.path).reason, /only writes/);
    const forced = lab.writer.run((scope) => scope.node.copy(scope.to, scope.from, { transport: 'gpunetio' }));
    await assert.rejects(forced, { code: 'NO_PATH' });
  },

  async 'names the syndrome of a bad key, moves nothing, and recovers'(lab) {
    await lab.start({ owner: { env: { FAKE_DOCA_BAD_KEY: '1' } } });
    await lab.stage(MiB);
    const pages = [128, scrambled(8192)];
    const failure = await lab.copy({ from: pages, to: pages, ...FORCED });
    assert.deepEqual([failure.code, failure.fenced], ['DEVICE', true]);
    assert.match(failure.message, /remote access error, syndrome 0x13/);
    assertSameBytes(await lab.landed(), Buffer.alloc(MiB));

    await lab.set(lab.owner, 'FAKE_DOCA_BAD_KEY', '0');
    assert.equal((await lab.copy(FORCED)).transport, 'gpunetio');
    assertSameBytes(await lab.landed(), pattern(MiB));
  },

  async 'gives up on a NIC that stops, and leaves a GPU that works'(lab) {
    await lab.start({ options: { patience: 1000 }, env: { FAKE_DOCA_STOPS_AFTER: '300' } });
    await lab.stage(MiB);
    const pages = [128, scrambled(8192)];
    const failure = await lab.copy({ from: pages, to: pages, timeout: 15_000, ...FORCED });
    assert.deepEqual([failure.code, failure.fenced], ['DEVICE', true]);
    assert.match(failure.message, /waited 1000 ms and the NIC completed nothing/);
    await gpuStillWorks(lab);
    assert.equal((await lab.copy(FORCED)).transport, 'gpunetio');
    assertSameBytes(await lab.landed(), pattern(MiB));
  },

  async 'claims no fence when the queue pair refuses to stop'(lab) {
    await lab.start({ options: { patience: 1000 }, env: { FAKE_DOCA_STOPS_AFTER: '300', FAKE_DOCA_UNSTOPPABLE: '1' } });
    await lab.stage(MiB);
    const pages = [128, scrambled(8192)];
    const failure = await lab.copy({ from: pages, to: pages, timeout: 3000, ...FORCED });
    assert.deepEqual([failure.code, failure.fenced], ['FENCE_FAILED', false]);
  },

  async 'ends a waiting kernel when its copy times out'(lab) {
    await lab.start({ options: { patience: 30_000 } });
    await lab.stage(MiB);
    await lab.copy(FORCED);
    await lab.set(lab.writer, 'FAKE_DOCA_STOPS_AFTER', '0');
    // The copy's timeout must stop the kernel. If the kernel kept waiting for 30 s, the error would be FENCE_FAILED.
    const failure = await lab.copy({ timeout: 100, ...FORCED });
    assert.deepEqual([failure.code, failure.fenced], ['TIMEOUT', true]);
    await gpuStillWorks(lab);
  },

  async 'says why no queue pair could be made, and still takes writes'(lab) {
    await lab.start({ env: { FAKE_DOCA_NO_QUEUES: '1' }, owner: { doca: true, env: { FAKE_DOCA_NO_QUEUES: '0' } } });
    await lab.stage(KiB);
    const failure = await lab.copy(FORCED);
    assert.equal(failure.code, 'NO_PATH');
    assert.match(failure.message, /cannot make a queue pair in the GPU's memory: DOCA_ERROR_DRIVER/);
    await postsBack(lab);
  },

  async 'starts to post from a node that had no GPU memory when the link opened'(lab) {
    await lab.start({ owner: { doca: true } });
    await lab.stage(KiB, 'host');
    await lab.copy(FORCED);
    await postsBack(lab);
  },

  async 'connects over InfiniBand'(lab) {
    await lab.start({ env: { FAKE_VERBS_INFINIBAND: '1' } });
    await carries(lab, 4 * KiB, [64, scrambled(64)], [32, scrambled(128)]);
  },
};
