// Tests GPU memory that the NIC cannot register. The GPU is a stand-in. The NIC is a stand-in or Soft-RoCE.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { assertSameBytes } from '../../support/pattern.js';
import { CUDA, MIB, rejection } from './lab.js';

export function withoutGpuDirect(lab) {
  lab.set({ FAKE_VERBS_DMABUF: 0 });
  return lab.start(CUDA);
}

export default {
  async 'stages GPU memory over RDMA when neither route works, and gives both reasons'(lab) {
    await withoutGpuDirect(lab);
    // The 5 MiB copy is large enough to wrap around the ring of staging buffers.
    for (const [op, size, gpuEnd] of [
      ['read', 70_001, 'ours'],
      ['write', 5 * MIB + 1, 'theirs'],
    ]) {
      const path = await lab.transfer(size, { op, [gpuEnd]: 'cuda:0' });
      assert.deepEqual([path.transport, path.hostCopies, path.pcieCrossings], ['verbs-staged', 2, 3]);
      assert.match(rejection(path).reason, /dma-buf: .*not supported; peermem: .*Bad address/);
      assert.match(rejection(path).fix, /open kernel modules.*nvidia_peermem/);
    }
    await assert.rejects(lab.transfer(4096, { theirs: 'cuda:0', zeroCopy: true }), { code: 'NO_PATH' });
  },

  async 'stops a staged copy at revoke(), and carries on with a new queue pair'(lab) {
    const { user, owner } = await withoutGpuDirect(lab);
    const staged = { transport: 'verbs-staged' };
    const [local, owned] = [await lab.region(user, 4096, 'cuda:0'), owner.wrap(Buffer.alloc(32 * MIB))];
    const share = await owner.share(owned, { access: 'write' });
    const repeated = local.pages(4096, new Uint32Array(owned.size / 4096));
    const remote = await user.lookup(share.url);
    // Slow the NIC down until the revoke, so that the copy cannot finish first.
    lab.set({ FAKE_VERBS_DELAY_MS: 250 });
    const copying = assert.rejects(user.copy(repeated, remote, staged), { code: 'STALE' });
    while (!owned.bytes(0, 64).some(Boolean)) await Promise.race([sleep(1), copying]);
    const revoking = share.revoke();
    lab.set({ FAKE_VERBS_DELAY_MS: 20 });
    await revoking;
    owned.bytes().fill(0);
    await copying;
    await lab.transfer(100_000, { ours: 'cuda:0', ...staged });
    assertSameBytes(owned.bytes(), Buffer.alloc(owned.size));
  },
};
