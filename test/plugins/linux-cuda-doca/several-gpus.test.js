import assert from 'node:assert/strict';
import { dirname } from 'node:path';
import { assertSameBytes, pattern } from '../../support/pattern.js';
import { shareOn } from '../../support/peers.js';
import { describeCuda, useGpuPeers, useTrace } from './gpu-peers.js';

const shareOnGpu = (owner) => shareOn(owner, 'kv', 5000, { memory: 'cuda:3', seed: 1, access: 'read' });

async function readAndMap({ node }, url) {
  const remote = await node.lookup(url);
  const [read, viaMap] = [await node.alloc(remote.size), await node.alloc(remote.size)];
  const { path } = await node.copy(remote, read);
  const mapped = await node.map(url);
  await node.copy(mapped, viaMap);
  return {
    transport: path.transport,
    memory: mapped.memory,
    copies: [read, viaMap].map((it) => Buffer.from(it.bytes())),
  };
}

describeCuda('a machine with eight GPUs', () => {
  const start = useGpuPeers(afterEach);
  const trace = useTrace();

  it("opens another process's memory on the GPU that holds it, and touches no other", async () => {
    const settings = { ...trace.settings, FAKE_CUDA_DEVICES: '8', FAKE_CUDA_PEER_ACCESS: '0' };
    const [owner, user] = await Promise.all([start(settings), start(settings)]);
    const { transport, memory, copies } = await user.run(readAndMap, await shareOnGpu(owner));
    assert.deepEqual([transport, memory], ['cuda-ipc', 'cuda:3']);
    for (const bytes of copies) assertSameBytes(bytes, pattern(5000));
    assert.deepEqual(trace.take(/^context/), ['context 3', 'context 3']);
  });

  it('reads by another path where a GPU admits only one process, and says why', async () => {
    const locks = dirname(trace.settings.FAKE_CUDA_TRACE);
    const settings = { FAKE_CUDA_DEVICES: '8', FAKE_CUDA_COMPUTE_MODE: '3', FAKE_CUDA_LOCKS: locks };
    const [owner, user] = await Promise.all([start(settings), start(settings)]);
    const read = async ({ node }, url) => (await node.copy(await node.lookup(url), await node.alloc(5000))).path;
    const { transport, rejected } = await user.run(read, await shareOnGpu(owner));
    assert.equal(transport, 'tcp');
    assert.match(rejected.find((it) => it.transport === 'cuda-ipc').reason, /cuda:3.*DEVICE_UNAVAILABLE/);
  });
});
