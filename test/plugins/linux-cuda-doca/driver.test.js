import assert from 'node:assert/strict';
import { SLOW_FILL } from '../../../dist/plugins/linux-cuda-doca/test-kernel.js';
import { assertSameBytes } from '../../support/pattern.js';
import { bytesOn, shareOn } from '../../support/peers.js';
import { describeCuda, KiB, STAND_IN, useGpuPeers } from './gpu-peers.js';

describeCuda('CUDA kernels and events', () => {
  const gpuPeer = useGpuPeers();

  /** Starts a peer. Its `scope.fill(view, value, milliseconds)` launches a kernel that fills `view` after a delay. */
  async function peerWithKernel(standInSettings) {
    const peer = await gpuPeer(standInSettings);
    await shareOn(peer, 'region', 4 * KiB, { memory: 'cuda:0' });
    await peer.run(async (scope, ptx) => {
      scope.gpu = scope.node.gpu('cuda:0');
      scope.module = await scope.gpu.load(ptx);
      scope.kernel = scope.module.kernel('slow_fill');
      scope.fill = (view, value, milliseconds, overrides) => {
        const args = [{ u32: value }, view, { u64: view.size }, { u32: milliseconds }];
        return scope.gpu.launch(scope.kernel, { grid: 1, block: 1, args, ...overrides });
      };
    }, SLOW_FILL);
    return peer;
  }

  it('runs launches in order, on slices of device and cuda-host memory', async () => {
    const peer = await peerWithKernel();
    await shareOn(peer, 'pinned', 100, { memory: 'cuda-host' });
    await peer.run(({ fill, gpu, region, pinned }) => {
      fill(region, 1, 20);
      fill(region.slice(10, 20), 2, 0);
      fill(pinned, 3, 0);
      return gpu.event().wait();
    });
    assertSameBytes(await bytesOn(peer, 'region'), Buffer.alloc(4 * KiB, 1).fill(2, 10, 30));
    assertSameBytes(await bytesOn(peer, 'pinned'), Buffer.alloc(100, 3));
  });

  for (const transport of ['cuda-ipc', 'tcp']) {
    it(`holds a copy over ${transport} until its event`, async () => {
      const [sender, receiver] = await Promise.all([peerWithKernel(), gpuPeer()]);
      const url = await shareOn(receiver, 'target', 4 * KiB, { memory: 'cuda:0' });
      await sender.run(
        async ({ node, fill, region }, at, options) => {
          const remote = await node.lookup(at);
          await node.copy(region, remote, options);
          await node.copy(region, remote, { ...options, after: fill(region, 7, 400) });
        },
        url,
        { transport },
      );
      assertSameBytes(await bytesOn(receiver, 'target'), Buffer.alloc(4 * KiB, 7));
    });
  }

  it("leaves the event loop and libuv's threads free while many events are awaited", async () => {
    const peer = await peerWithKernel();
    const race = (kernelMs) =>
      peer.run(async ({ fill, gpu, region }, milliseconds) => {
        fill(region, 1, milliseconds);
        const events = Array.from({ length: 32 }, () => gpu.event().wait());
        await new Promise((resolve) => setTimeout(resolve, 50));
        const pooled = process.getBuiltinModule('node:fs/promises').stat('.');
        const winner = await Promise.race([Promise.race(events).then(() => 'event'), pooled.then(() => 'libuv')]);
        await Promise.all(events);
        return winner;
      }, kernelMs);
    // `race` returns 'libuv' if a call on libuv's thread pool finishes before any CUDA event, which proves that the
    // pool was free. A busy machine can delay that call until after an event, so retry with longer kernels.
    let first;
    for (let kernelMs = 300; kernelMs < 20_000 && first !== 'libuv'; kernelMs *= 4) first = await race(kernelMs);
    assert.equal(first, 'libuv');
  });

  it('lets a running kernel finish before its memory is freed or its module unloaded', async () => {
    const peer = await peerWithKernel();
    await peer.run(async ({ fill, region, module }) => {
      const events = [fill(region, 1, 200), fill(region, 2, 0)];
      await Promise.all([region.free(), module.unload(), ...events.map((event) => event.wait())]);
    });
    await shareOn(peer, 'other', KiB, { memory: 'cuda:0' });
    const launching = peer.run(({ fill, other }) => void fill(other, 1, 0));
    await assert.rejects(launching, { code: 'STALE', message: /unloaded/ });
  });

  it("gives the compiler's log for bad PTX, and names a kernel that is missing", async () => {
    const peer = await peerWithKernel();
    const bad = '.version 8.0\n.target sm_60\n.address_size 64\nnonsense';
    const loading = peer.run(({ gpu }, ptx) => gpu.load(ptx), bad);
    await assert.rejects(loading, { code: 'INVALID', message: /CUDA_ERROR_INVALID_PTX\)\nptxas/ });
    const finding = peer.run(({ module }) => module.kernel('fast_fill'));
    await assert.rejects(finding, { code: 'INVALID', message: /"fast_fill"/ });
  });

  it('refuses a bad launch in words, and runs nothing', async () => {
    const peer = await peerWithKernel(STAND_IN);
    await shareOn(peer, 'host', KiB, { memory: 'host' });
    await shareOn(peer, 'elsewhere', KiB, { memory: 'cuda:1' });
    const launches = [
      [/argument 2 is host memory/, ({ fill, host }) => fill(host, 1, 0)],
      [/argument 2 is cuda:1 memory/, ({ fill, elsewhere }) => fill(elsewhere, 1, 0)],
      [/argument 1 is neither/, ({ fill, region }) => fill(region, -1, 0)],
      [/argument 1 is neither/, ({ fill, region }) => fill(region, 1, 0, { args: [1] })],
      [/takes 4 arguments and was given 1/, ({ fill, region }) => fill(region, 1, 0, { args: [region] })],
      [/argument 1 has 8 bytes/, ({ fill, region }) => fill(region, 1, 0, { args: Array(4).fill(region) })],
      [/the grid must be/, ({ fill, region }) => fill(region, 1, 0, { grid: 0 })],
      [/at most 1024 threads/, ({ fill, region }) => fill(region, 1, 0, { block: [64, 64] })],
      [
        /not loaded on cuda:1/,
        ({ node, kernel }) => node.gpu('cuda:1').launch(kernel, { grid: 1, block: 1, args: [] }),
      ],
    ];
    for (const [message, launch] of launches) await assert.rejects(peer.run(launch), { code: 'INVALID', message });
    await peer.run(({ gpu }) => gpu.event().wait());
    assertSameBytes(await bytesOn(peer, 'region'), Buffer.alloc(4 * KiB));
  });

  it('fails the event of a kernel that faults, with the CUDA name', async () => {
    const peer = await peerWithKernel(STAND_IN);
    const args = [{ u32: 1 }, { u64: 8 }, { u64: 1 }, { u32: 0 }];
    const waiting = peer.run(({ fill, region }, wild) => fill(region, 1, 0, { args: wild }).wait(), args);
    await assert.rejects(waiting, { code: 'DEVICE', message: /CUDA_ERROR_ILLEGAL_ADDRESS/ });
  });
});
