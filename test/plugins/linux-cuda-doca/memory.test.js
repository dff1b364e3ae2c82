import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { assertSameBytes, pattern } from '../../support/pattern.js';
import { bytesOn, eventually, KEY, shareOn } from '../../support/peers.js';
import { cudaEnv, describeCuda, KiB, MiB, useGpuPeers, useTrace } from './gpu-peers.js';

const GPU = { memory: 'cuda:0' };

/** Runs in a peer: reads a share into GPU memory of its own. */
async function fetchShare({ node, load }, url) {
  const remote = await node.lookup(url);
  const local = await node.alloc(remote.size, { memory: 'cuda:0' });
  const { path } = await node.copy(remote, local);
  return { path, bytes: await load(node, local) };
}

async function assertReadsOverIpc(reader, url, expected) {
  const { path, bytes } = await reader.run(fetchShare, url);
  assert.deepEqual([path.transport, path.hostCopies, path.pcieCrossings], ['cuda-ipc', 0, 0]);
  assertSameBytes(bytes, expected);
}

describeCuda('CUDA memory', () => {
  const gpuPeer = useGpuPeers();
  const trace = useTrace();

  it('starts as zeros, even where it was used before', async () => {
    const peer = await gpuPeer();
    for (const memory of ['cuda:0', 'cuda-host']) {
      await shareOn(peer, 'old', 3 * MiB + 1, { memory, seed: 1 });
      await peer.run((scope) => scope.old.free());
      await shareOn(peer, 'fresh', 3 * MiB + 1, { memory });
      assertSameBytes(await bytesOn(peer, 'fresh'), Buffer.alloc(3 * MiB + 1));
      await peer.run((scope) => scope.fresh.free());
    }
  });

  it('shows the CPU cuda-host memory, and not device memory', async () => {
    const peer = await gpuPeer();
    await shareOn(peer, 'pinned', KiB, { memory: 'cuda-host', seed: 1 });
    await shareOn(peer, 'device', KiB, GPU);
    assertSameBytes(await peer.run((scope) => Buffer.from(scope.pinned.bytes())), pattern(KiB));
    await assert.rejects(
      peer.run((scope) => scope.device.bytes()),
      { code: 'NO_PATH' },
    );
  });

  it('reports a full device, and gets freed memory back', async () => {
    const peer = await gpuPeer({ FAKE_CUDA_MEMORY: String(16 * MiB) });
    await shareOn(peer, 'first', 12 * MiB, GPU);
    await assert.rejects(shareOn(peer, 'second', 8 * MiB, GPU), {
      code: 'OUT_OF_MEMORY',
      message: /8388608 bytes on cuda:0: out of memory \(CUDA_ERROR_OUT_OF_MEMORY\)/,
    });
    await peer.run((scope) => scope.first.free());
    await shareOn(peer, 'second', 16 * MiB, { ...GPU, seed: 1 });
    assertSameBytes(await bytesOn(peer, 'second'), pattern(16 * MiB));
  });

  it('refuses an allocation of the whole device while part is in use', async () => {
    const peer = await gpuPeer();
    await shareOn(peer, 'first', 1, GPU);
    const capacity = await peer.run(({ node }) => node.gpu('cuda:0').device.memoryBytes);
    await assert.rejects(shareOn(peer, 'all', capacity, GPU), { code: 'OUT_OF_MEMORY' });
  });

  it('keeps six small allocations apart while a peer maps them and some are freed', async () => {
    const [owner, reader] = await Promise.all([gpuPeer(), gpuPeer()]);
    const tensors = [];
    for (const [i, size] of [64, 100, 4 * KiB, 65_537, MiB, 4 * MiB].entries()) {
      const url = await shareOn(owner, `t${i}`, size, { ...GPU, seed: i + 1 });
      tensors.push({ name: `t${i}`, url, bytes: pattern(size, i + 1) });
    }
    for (const { url, bytes } of tensors) await assertReadsOverIpc(reader, url, bytes);

    await reader.run(async ({ node, pattern: bytesOf, store }, url) => {
      const source = await node.alloc(50, { memory: 'cuda:0' });
      await store(node, source, bytesOf(50, 9));
      await node.copy(source, (await node.lookup(url)).slice(50, 50), { transport: 'cuda-ipc' });
    }, tensors[1].url);
    pattern(50, 9).copy(tensors[1].bytes, 50);
    await owner.run((scope) => Promise.all([scope.t0.free(), scope.t3.free()]));

    for (const { name, url, bytes } of tensors.filter((_, i) => i % 3 !== 0)) {
      assertSameBytes(await bytesOn(owner, name), bytes);
      await assertReadsOverIpc(reader, url, bytes);
    }
  });

  it('maps a share twice, and keeps one mapping when the other is freed', async () => {
    const [owner, mapper] = await Promise.all([gpuPeer(), gpuPeer()]);
    await shareOn(owner, 'whole', MiB, { ...GPU, seed: 1 });
    const url = await owner.run(
      async ({ node, whole }) => (await node.share(whole.slice(1000, 5000), { access: 'write' })).url,
    );
    const memory = await mapper.run(async (scope, at) => {
      const [first, second] = [await scope.node.map(at), await scope.node.map(at)];
      await first.free();
      await scope.store(scope.node, second, scope.pattern(5000, 2));
      return second.memory;
    }, url);
    assert.equal(memory, 'cuda:0');
    assertSameBytes(await bytesOn(owner, 'whole'), pattern(MiB).fill(pattern(5000, 2), 1000, 6000));
  });

  it('stays allocated while a peer maps it, and is given back afterwards', async () => {
    const small = { FAKE_CUDA_MEMORY: String(8 * MiB) };
    const impatient = { plugins: ['linux-cuda-doca'], timeouts: { fence: 1000 } };
    const [owner, mapper] = await Promise.all([gpuPeer(small, impatient), gpuPeer(small)]);
    const url = await shareOn(owner, 'lent', 6 * MiB, { ...GPU, seed: 1 });
    await mapper.run(async (scope, at) => void (scope.mapped = await scope.node.map(at)), url);

    await owner.run((scope) => scope.lent.free());
    assertSameBytes(await bytesOn(mapper, 'mapped'), pattern(6 * MiB));
    await assert.rejects(shareOn(owner, 'next', 6 * MiB, GPU), { code: 'OUT_OF_MEMORY' });

    await mapper.run((scope) => scope.mapped.free());
    await eventually(() => shareOn(owner, 'next', 6 * MiB, GPU));
  });

  it('opens a handle once for many copies, and closes it when the owner frees the memory', async () => {
    const [owner, reader] = await Promise.all([gpuPeer(trace.settings), gpuPeer(trace.settings)]);
    const url = await shareOn(owner, 'lent', KiB, { ...GPU, seed: 1 });
    for (let i = 0; i < 3; i++) await assertReadsOverIpc(reader, url, pattern(KiB));
    await owner.run((scope) => scope.lent.free());
    assert.deepEqual(trace.take(/^ipc/), ['ipc-open', 'ipc-close']);
  });

  it('goes over cuda-ipc between two nodes of one process, each with staging of its own', async () => {
    const peer = await gpuPeer();
    const url = await shareOn(peer, 'lent', MiB, { ...GPU, seed: 1 });
    const copies = await peer.run(
      async ({ farbuf, load }, at, key) => {
        const node = await farbuf.open({ config: false, key, plugins: ['linux-cuda-doca'] });
        const results = [];
        for (const transport of ['cuda-ipc', 'tcp']) {
          const local = await node.alloc('1MiB', { memory: 'cuda:0' });
          await node.copy(await node.lookup(at), local, { transport });
          results.push(await load(node, local));
        }
        await node.close();
        return results;
      },
      url,
      KEY,
    );
    for (const bytes of copies) assertSameBytes(bytes, pattern(MiB));
    assertSameBytes(await bytesOn(peer, 'lent'), pattern(MiB));
  });

  describe('that another program allocated', () => {
    const program = fileURLToPath(new URL('../../../build/test/cuda_foreign_owner', import.meta.url));
    let owner;
    let handle;
    beforeEach(async () => {
      owner = spawn(program, { env: cudaEnv(), stdio: ['pipe', 'pipe', 'inherit'] });
      [handle] = await once(owner.stdout, 'data');
    });
    afterEach(() => owner.stdin.end());

    const adopt = (peer, name, foreign) =>
      peer.run(
        async (scope, key, it) => {
          scope[key] = await scope.node.adopt(it, { memory: 'cuda:0' });
          return (await scope.node.share(scope[key])).url;
        },
        name,
        { type: 'cuda-ipc', handle, ...foreign },
      );

    it('is adopted at its offset, and handed on over cuda-ipc', async () => {
      const [adopter, reader] = await Promise.all([gpuPeer(), gpuPeer()]);
      await adopt(adopter, 'whole', { size: 2 * MiB });
      const url = await adopt(adopter, 'tensor', { offset: 512, size: 3000 });
      await adopter.run(({ node, store, tensor, pattern: bytesOf }) => store(node, tensor, bytesOf(3000)));
      assertSameBytes(await bytesOn(adopter, 'whole'), Buffer.alloc(2 * MiB).fill(pattern(3000), 512, 3512));
      await adopter.run((scope) => scope.whole.free());
      await assertReadsOverIpc(reader, url, pattern(3000));
    });

    it('is refused with a range past its end or a handle of the wrong size', async () => {
      const adopter = await gpuPeer();
      await assert.rejects(adopt(adopter, 'past', { offset: 1, size: 2 * MiB }), { code: 'OUT_OF_RANGE' });
      await assert.rejects(adopt(adopter, 'short', { handle: handle.subarray(1), size: 1 }), { code: 'INVALID' });
    });
  });
});
