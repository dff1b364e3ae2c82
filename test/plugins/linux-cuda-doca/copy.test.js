import assert from 'node:assert/strict';
import fc from 'fast-check';
import { assertSameBytes, pattern } from '../../support/pattern.js';
import { bytesOn, shareOn } from '../../support/peers.js';
import { describeCuda, KiB, MiB, shuffled, STAND_IN, useGpuPeers, useTrace } from './gpu-peers.js';

// These tests describe a view as a list of parts: { offset, size } for a slice, plus { stride, indices } for pages.

function addresses(parts) {
  const all = [];
  for (const { offset, size, stride = 0, indices = [0] } of parts) {
    for (const index of indices) for (let byte = 0; byte < size; byte++) all.push(offset + index * stride + byte);
  }
  return all;
}

function gatherAndScatter(source, from, destination, to) {
  const [reads, writes] = [addresses(from), addresses(to)];
  for (let i = 0; i < Math.min(reads.length, writes.length); i++) destination[writes[i]] = source[reads[i]];
  return destination;
}

/** Runs in a peer. `source` and `destination` are names in `scope`, or URLs. The shorter view sets the copy's size. */
async function copyParts(scope, source, from, destination, to, options) {
  const view = async (place, parts) => {
    const base = scope[place] ?? (await scope.node.lookup(place));
    return scope.farbuf.concat(
      parts.map(({ offset, size, stride, indices }) =>
        indices ? base.pages(size, indices, { offset, stride }) : base.slice(offset, size),
      ),
    );
  };
  const views = [await view(source, from), await view(destination, to)];
  const size = Math.min(...views.map((it) => it.size));
  return scope.node.copy(...views.map((it) => it.slice(0, size)), { verify: true, ...options });
}

const PARTS = 3;
const PART_BYTES = 96 * KiB;

function part(base) {
  const offset = fc.oneof(fc.constantFrom(0, 4, 16), fc.nat(63)).map((shift) => base + shift);
  const room = PART_BYTES - 64;
  const pageSize = fc.oneof(
    fc.constantFrom(16, 512, 4096),
    fc.integer({ min: 1, max: 9000 }),
    fc.integer({ min: 1, max: 40 }),
  );
  const pages = fc.tuple(offset, pageSize, fc.constantFrom(0, 0, 3, 16)).chain(([at, size, gap]) => {
    const slots = [...Array(Math.min(Math.floor(room / (size + gap)), 300)).keys()];
    const chosen = fc.shuffledSubarray(slots, { minLength: Math.ceil(slots.length / 2) });
    return chosen.map((indices) => ({ offset: at, size, stride: size + gap, indices }));
  });
  return fc.oneof(pages, pages, fc.record({ offset, size: fc.integer({ min: 1, max: room }) }));
}

const views = fc
  .shuffledSubarray([...Array(PARTS).keys()], { minLength: 1 })
  .chain((order) => fc.tuple(...order.map((index) => part(index * PART_BYTES))));

const ROUTES = [
  { from: 'host', to: 'cuda:0' },
  { from: 'cuda:0', to: 'host' },
  { from: 'cuda:0', to: 'cuda:0' },
  { from: 'cuda-host', to: 'cuda:0' },
  { from: 'cuda:0', to: 'cuda-host' },
  { from: 'cuda:0', to: 'cuda:0', op: 'write', transport: 'tcp' },
  { from: 'cuda:0', to: 'cuda:0', op: 'read', transport: 'tcp' },
  { from: 'cuda:0', to: 'cuda:0', op: 'write', transport: 'cuda-ipc' },
  { from: 'cuda:0', to: 'cuda:0', op: 'read', transport: 'cuda-ipc' },
  { from: 'cuda:0', to: 'host', op: 'read', transport: 'cuda-ipc' },
  { from: 'cuda:0', to: 'cuda-host', op: 'write', transport: 'cuda-ipc' },
  { from: 'cuda-host', to: 'cuda:0', op: 'write', transport: 'shm' },
];

const titleOf = ({ from, to, op, transport }) =>
  `${from} to ${to}, ${op ? `${op} over ${transport}` : 'in one process'}`;

describeCuda('CUDA copies', () => {
  const gpuPeer = useGpuPeers();
  const lastingPeer = useGpuPeers(after);
  const trace = useTrace();
  const lasting = {};

  /** Returns a peer with a fresh node. To save time, each `end` reuses its process unless `standInSettings` is set. */
  async function peerAt(end, standInSettings) {
    if (standInSettings) return gpuPeer(standInSettings);
    if (lasting[end]) await lasting[end].run((scope) => scope.reopen());
    return (lasting[end] ??= await lastingPeer());
  }

  async function openRoute({ from, to, op, transport }, size, standInSettings) {
    const [near, far] = await Promise.all([peerAt('near', standInSettings), op && peerAt('far', standInSettings)]);
    const [sender, receiver] = [op === 'read' ? far : near, op === 'write' ? far : near];
    const sourceUrl = await shareOn(sender, 'source', size, { memory: from, seed: 1 });
    const targetUrl = await shareOn(receiver, 'target', size, { memory: to });
    const [source, target] = [op === 'read' ? sourceUrl : 'source', op === 'write' ? targetUrl : 'target'];
    const copy = (fromParts, toParts, options) =>
      near.run(copyParts, source, fromParts, target, toParts, { transport, ...options });
    return {
      copy,
      async check(
        fromParts,
        toParts,
        expected = gatherAndScatter(pattern(size, 1), fromParts, pattern(size, 2), toParts),
      ) {
        await receiver.run((scope) => scope.store(scope.node, scope.target, scope.pattern(scope.target.size, 2)));
        const { path } = await copy(fromParts, toParts);
        if (transport) assert.equal(path.transport, transport);
        assertSameBytes(await bytesOn(receiver, 'target'), expected);
        return path;
      },
    };
  }

  ROUTES.forEach((route, index) => {
    it(`match a byte-by-byte model on random views: ${titleOf(route)}`, async () => {
      const { check } = await openRoute(route, PARTS * PART_BYTES);
      const property = fc.asyncProperty(views, views, async (from, to) => void (await check(from, to)));
      await fc.assert(property, { seed: index + 1, numRuns: 20, endOnFailure: true });
    });
  });

  for (const route of [ROUTES[0], ROUTES[1], ROUTES[5], ROUTES[6], ROUTES[7]]) {
    it(`move one staging buffer and a byte either side: ${titleOf(route)}`, async () => {
      const { check } = await openRoute(route, 5 * MiB);
      for (const size of [4 * MiB - 1, 4 * MiB, 4 * MiB + 1]) {
        const expected = pattern(5 * MiB, 2).fill(pattern(5 * MiB, 1).subarray(1, 1 + size), 7, 7 + size);
        await check([{ offset: 1, size }], [{ offset: 7, size }], expected);
      }
    });

    it(`move pages that straddle staging buffers: ${titleOf(route)}`, async () => {
      const [size, count] = [5000, 1000];
      const { check } = await openRoute(route, size * count);
      const [from, to] = [shuffled(count), shuffled(count).toReversed()];
      const [source, expected] = [pattern(size * count, 1), Buffer.alloc(size * count)];
      from.forEach((index, i) => source.copy(expected, to[i] * size, index * size, (index + 1) * size));
      const pages = (indices) => [{ offset: 0, size, stride: size, indices }];
      await check(pages(from), pages(to), expected);
    });
  }

  it('take more pieces than one index table holds', async () => {
    const count = 600_000;
    const { check } = await openRoute(ROUTES[2], 4 * count);
    const pages = (size, pieces) => [{ offset: 0, size, stride: 4, indices: shuffled(pieces) }];
    await check(pages(3, count - 1), pages(2, count));
  });

  it('use one kernel for thousands of pages, and none for contiguous bytes', async () => {
    const { copy } = await openRoute(ROUTES[2], 8 * MiB, trace.settings);
    const whole = [{ offset: 0, size: 8 * MiB }];
    const pages = [{ offset: 0, size: 4 * KiB, stride: 4 * KiB, indices: shuffled(2048) }];
    await copy(whole, whole, { verify: false });
    assert.deepEqual(trace.take(/^(copy|kernel)/), ['copy']);
    await copy(pages, pages, { verify: false });
    assert.deepEqual(trace.take(/^(copy|kernel)/), ['kernel farbuf_copy']);
  });

  describe('between two GPUs of the stand-in', () => {
    const from = [{ offset: 3, size: 1000, stride: 1024, indices: shuffled(64) }];
    const to = [{ offset: 0, size: 64 * KiB }];
    const isolated = { FAKE_CUDA_PEER_ACCESS: '0' };

    for (const route of [{}, { op: 'write', transport: 'cuda-ipc' }]) {
      const across = { from: 'cuda:0', to: 'cuda:1', ...route };
      it(`go direct with peer access: ${titleOf(across)}`, async () => {
        const { check } = await openRoute(across, 64 * KiB, STAND_IN);
        assert.equal((await check(from, to)).hostCopies, 0);
      });
    }

    it('go through the host without peer access', async () => {
      const { check } = await openRoute({ from: 'cuda:0', to: 'cuda:1' }, 64 * KiB, isolated);
      assert.equal((await check(from, to)).hostCopies, 1);
    });

    it('fall back to tcp between processes without peer access, and say why', async () => {
      const { check } = await openRoute({ from: 'cuda:0', to: 'cuda:1', op: 'read' }, 64 * KiB, isolated);
      const { transport, rejected } = await check(from, to);
      assert.equal(transport, 'tcp');
      assert.match(rejected.find((it) => it.transport === 'cuda-ipc').reason, /CUDA_ERROR_PEER_ACCESS_UNSUPPORTED/);
    });
  });
});
