import assert from 'node:assert/strict';
import { shareOn, useNodes } from '../../support/peers.js';
import { describeCuda, useGpuPeers, useTrace } from './gpu-peers.js';

/** Runs in a peer. Returns the plugin's status and CUDA findings, and whether its error text is a known failure. */
async function examine({ node }) {
  const { checks, knownFailures, ...status } = node.plugins.find(({ name }) => name === 'linux-cuda-doca');
  // Run only the CUDA checks, since the others would create a context on a GPU.
  const findings = await Promise.all(checks.filter(({ name }) => name.startsWith('CUDA')).map((check) => check.run()));
  const explained = knownFailures.some(({ pattern }) => pattern.test(status.reason ?? ''));
  return { ...status, findings, explained };
}

describeCuda('The CUDA plugin', () => {
  const gpuPeer = useGpuPeers();
  const nodes = useNodes();
  const trace = useTrace();

  it('is loaded by default, and describes its devices', async () => {
    const peer = await gpuPeer(undefined, {});
    const { available, memories, transports, findings } = await peer.run(examine);
    assert.ok(available && memories.includes('cuda:0') && memories.includes('cuda-host'));
    assert.ok(transports.includes('cuda-ipc'));
    assert.match(findings[0].evidence, /supports CUDA \d+\.\d+$/);
    assert.match(findings[1].evidence, /^cuda:0: .* GiB, compute capability \d+\.\d/);
    const kind = await peer.run(({ node }) => node.memories.find(({ name }) => name === 'cuda:0'));
    assert.match(kind.deviceId, /^GPU-[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/);
    assert.match(kind.busId, /^[\da-f]+:[\da-f]{2}:[\da-f]{2}\.\d$/);
  });

  it('warns of a GPU that admits one process only', async () => {
    const { findings } = await (await gpuPeer({ FAKE_CUDA_COMPUTE_MODE: '3' })).run(examine);
    assert.equal(findings[1].status, 'warning');
    assert.match(findings[1].evidence, /cuda:0 admits one process only/);
  });

  it('creates no context in a process that only sends host memory to a GPU', async () => {
    const [sender, receiver] = await Promise.all([gpuPeer(trace.settings), gpuPeer({})]);
    const url = await shareOn(receiver, 'target', 1000, { memory: 'cuda:0' });
    await sender.run(examine);
    await sender.run(async ({ node, store, pattern }, at) => store(node, await node.lookup(at), pattern(1000)), url);
    assert.deepEqual(trace.take(), []);
    await shareOn(sender, 'own', 1, { memory: 'cuda:1' });
    assert.deepEqual(trace.take(), ['context 1', 'fill']);
  });

  for (const [title, settings, reason, fix] of [
    [
      'there are no devices',
      { FAKE_CUDA_DEVICES: '0', CUDA_VISIBLE_DEVICES: '' },
      /lists no GPU/,
      /CUDA_VISIBLE_DEVICES is ""/,
    ],
    ['the driver is too old', { FAKE_CUDA_VERSION: '11080' }, /CUDA 11\.8 and farbuf needs 12\.0/, /driver 525/],
    ['the driver does not start', { FAKE_CUDA_INIT_ERROR: '803' }, /CUDA_ERROR_SYSTEM_DRIVER_MISMATCH/, /driver/],
  ]) {
    it(`is unavailable, with a fix, when ${title}`, async () => {
      const status = await (await gpuPeer(settings, {})).run(examine);
      assert.deepEqual([status.available, status.memories], [false, []]);
      assert.match(status.reason, reason);
      assert.match(status.fix, fix);
      assert.match(status.findings.at(-1).evidence, reason);
    });
  }

  it('is unavailable, with a fix, when there is no library (skipped on machines that have one)', async function () {
    const peer = await nodes.peer({});
    const hasLibrary = await peer.run(() =>
      process.report.getReport().sharedObjects.some((file) => /libcuda\.so/.test(file)),
    );
    if (hasLibrary) this.skip();
    const status = await peer.run(examine);
    assert.deepEqual([status.available, status.explained], [false, true]);
    assert.match(status.reason, /libcuda\.so\.1/);
    assert.match(status.fix, /Install NVIDIA driver/);
  });
});
