// Tests RDMA to and from GPU memory, on the stand-in libibverbs and libcuda.
import assert from 'node:assert/strict';
import { closeSync, readSync } from 'node:fs';
import { dirname } from 'node:path';
import { TRANSPORT } from 'farbuf/plugin';
import { listDevices } from '../../../dist/plugins/verbs/addon.js';
import { options } from '../../../dist/plugins/verbs/options.js';
import { Nics } from '../../../dist/plugins/verbs/ports.js';
import { resourcesFor } from '../../../dist/plugins/verbs/resources.js';
import { verbsTransport } from '../../../dist/plugins/verbs/transport.js';
import { providing } from '../../support/parts.js';
import { assertSameBytes, load } from '../../support/pattern.js';
import { CUDA, MIB, VERBS } from './lab.js';
import { machineWith, underSwitch } from './machines.js';
import { withoutGpuDirect } from './staged-cases.js';

const GPUS = { ours: 'cuda:0', theirs: 'cuda:1' };

const both = (registration) => ({ source: registration, destination: registration });

export default {
  async 'prefers dma-buf, and needs no host copy'(lab) {
    lab.set({ FAKE_VERBS_PEERMEM: 1 });
    await lab.start(CUDA);
    for (const [op, size] of [
      ['write', 8],
      ['write', 3 * MIB + 1],
      ['read', 3 * MIB + 1],
    ]) {
      const path = await lab.transfer(size, { op, ...GPUS, transport: 'verbs', zeroCopy: true });
      assert.deepEqual([path.hostCopies, path.pcieCrossings, path.registration], [0, 2, both({ route: 'dma-buf' })]);
    }
  },

  async 'registers exactly the interior range that a share spans'(lab) {
    const { user, owner } = await lab.start(CUDA);
    const [local, whole] = [await lab.region(user, 70_001), await lab.region(owner, MIB, 'cuda:0')];
    const expected = await load(owner, whole);
    const remote = await user.lookup((await owner.share(whole.slice(12_345, 70_001), { access: 'write' })).url);
    const { path } = await user.copy(local, remote, VERBS);
    assert.deepEqual(path.registration, { source: { route: 'host' }, destination: { route: 'dma-buf' } });
    expected.set(local.bytes(), 12_345);
    assertSameBytes(await load(owner, whole), expected);
    assert.deepEqual(
      lab.traced('register').filter(([route]) => route === 'dma-buf'),
      [['dma-buf', 'fake2', 70_001, 7]],
    );
  },

  async 'takes nvidia_peermem when the NIC or the GPU refuses dma-buf, and says why'(lab) {
    await lab.start(CUDA);
    lab.set({ FAKE_VERBS_PEERMEM: 1, FAKE_VERBS_DMABUF: 0 });
    const { registration } = await lab.transfer(MIB, { ...GPUS, ...VERBS });
    assert.deepEqual(
      registration,
      both({ route: 'peermem', reason: 'dma-buf: cannot register the dma-buf: Operation not supported' }),
    );
    lab.set({ FAKE_VERBS_DMABUF: 1, FAKE_CUDA_DMABUF: 2 });
    const { source } = (await lab.transfer(MIB, { op: 'read', ...GPUS, ...VERBS })).registration;
    assert.equal(source.route, 'peermem');
    assert.match(source.reason, /cannot export a dma-buf from cuda:1/);
  },

  async 'passes to tcp, loudly, when a staged message cannot be delivered'(lab) {
    await withoutGpuDirect(lab);
    await lab.transfer(1, { ...GPUS, transport: 'verbs-staged' });
    lab.set({ FAKE_VERBS_CUT: 2 });
    const { transport, rejected } = await lab.transfer(MIB, { theirs: 'cuda:0' });
    assert.equal(transport, 'tcp');
    assert.match(rejected.find((it) => it.transport === 'verbs-staged').reason, /retry counter exceeded/);
    assert.match(lab.warnings.join(''), /verbs-staged to .* failed/);
  },

  async 'takes only the routes that the rc file allows'(lab) {
    lab.set({ FAKE_VERBS_PEERMEM: 1 });
    await lab.start({ ...CUDA, both: { gpuRoutes: ['peermem'] } });
    assert.deepEqual((await lab.transfer(MIB, { ...GPUS, ...VERBS })).registration, both({ route: 'peermem' }));
  },

  async 'flushes the destination, and only where its GPU does not order incoming writes'(lab) {
    for (const [ordering, expected] of [
      [100, []],
      [0, [[1], [0]]],
    ]) {
      lab.set({ FAKE_CUDA_WRITE_ORDERING: ordering });
      await lab.start(CUDA);
      for (const op of ['write', 'read']) await lab.transfer(MIB, { op, ...GPUS, ...VERBS });
      assert.deepEqual(lab.traced('flush', process.env.FAKE_CUDA_TRACE), expected);
    }
  },

  async "uses only the NIC under the GPU's switch, unless told otherwise"(lab) {
    const devices = {
      gpus: [underSwitch(0, '0000:f0:00.0')],
      nics: { fake1: underSwitch(1), fake0: ['pci0000:80', '0000:80:01.0', '0000:81:00.0'] },
    };
    const machine = machineWith(dirname(process.env.FAKE_VERBS_TRACE), devices);
    for (const [nearest, expected] of [
      [true, ['fake1']],
      [false, ['fake0', 'fake1']],
    ]) {
      const wishes = options.parse({ devices: ['fake0', 'fake1'], nearest });
      const verbs = verbsTransport(new Nics(await listDevices(), wishes), resourcesFor(machine, wishes), {
        debug() {},
      });
      await lab.start({ plugins: [...CUDA.plugins, providing(TRANSPORT, { ...verbs, name: 'on-fixture' })] });
      await lab.transfer(8, { transport: 'on-fixture' });
      lab.forgetTrace();
      await lab.transfer(4 * MIB, { theirs: 'cuda:0', transport: 'on-fixture' });
      assert.deepEqual([...new Set(lab.traced('post').map(([nic]) => nic))].toSorted(), expected);
    }
  },

  async 'exports a region, or a part of it, as a dma-buf'(lab) {
    const { user } = await lab.start(CUDA);
    const region = await lab.region(user, 100_000, 'cuda:0');
    const bytes = await load(user, region);
    for (const [start, length] of [
      [0, 100_000],
      [12_345, 777],
    ]) {
      const { fd, offset } = region.dmabuf(start, length);
      const seen = Buffer.alloc(offset + length);
      readSync(fd, seen);
      closeSync(fd);
      assertSameBytes(seen.subarray(offset), bytes.subarray(start, start + length));
    }
    assert.throws(() => region.dmabuf(99_999, 2), { code: 'OUT_OF_RANGE' });
    lab.set({ FAKE_CUDA_DMABUF: 0 });
    const unable = await lab.region((await lab.start(CUDA)).user, 8, 'cuda:0');
    assert.throws(() => unable.dmabuf(), { code: 'NO_PATH', message: /open kernel modules/ });
  },
};
