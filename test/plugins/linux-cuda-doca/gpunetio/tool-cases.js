// Cases that run only on the stand-in libcuda, since they need two GPUs or change the stand-in's settings.
import assert from 'node:assert/strict';
import { farbuf } from './example-cases.js';
import { FORCED, KiB } from './lab.js';

async function doctor(lab, settings, ...args) {
  const running = farbuf(lab, ['doctor', '--json', ...args], { FAKE_CUDA_DEVICES: '1', ...settings });
  const report = JSON.parse((await running.catch((failure) => failure)).stdout);
  const check = report.checks.find(({ name }) => name === 'GPUNetIO');
  return { ...check, report, lines: check.evidence.split('\n') };
}

/** Runs only the GPUNetIO check, since all of `farbuf doctor` takes seconds. */
async function check(lab, env) {
  await lab.start({ env, owner: null });
  const { evidence, ...finding } = await lab.writer.run(({ node }) =>
    node.plugins
      .flatMap(({ checks }) => checks)
      .find(({ name }) => name === 'GPUNetIO')
      .run(),
  );
  return { ...finding, last: evidence.split('\n').at(-1) };
}

export default {
  async 'posts from the GPU whose PCI address it is given, and from no other'(lab) {
    await lab.start({ options: { gpu: 'F1:00.0' } });
    await lab.stage(KiB);
    assert.match((await lab.copy(FORCED)).message, /this node posts from cuda:1 alone/);
    await lab.writer.run(async (scope) => void (scope.from = await scope.node.alloc(1024, { memory: 'cuda:1' })));
    assert.equal((await lab.copy(FORCED)).transport, 'gpunetio');
    assert.deepEqual(lab.traced('gpu'), [['0000:F1:00.0']]);
  },

  async 'refuses a channel or a surface of another GPU before the launch'(lab) {
    await lab.start();
    await lab.stage(KiB);
    const launchOnSecond = (name, sort) =>
      lab.writer.run(
        async ({ node, from, to }, it) => {
          const gpu = node.gpu('cuda:1');
          const kernel = (await gpu.load(it.ptx)).kernel(it.name);
          const launch = (handle) => gpu.launch(kernel, { grid: 1, block: 1, args: [handle, { u32: 1 }] });
          if (it.sort === 'channel') await node.channel(from, to, launch);
          else launch(await node.gpu('cuda:0').surface({ width: 1, height: 1 }));
        },
        { ptx: lab.ptx(name), name, sort },
      );
    await assert.rejects(launchOnSecond('squares', 'channel'), /argument 1 is a channel of cuda:0, not cuda:1/);
    await assert.rejects(launchOnSecond('paint', 'surface'), /argument 1 is a surface of cuda:0, not cuda:1/);
  },

  async 'has bench take a NIC, a GID and a GPU, and show the CPU beside the kernel'(lab) {
    const trace = `${lab.folder}/trace`;
    const bench = (...args) =>
      farbuf(lab, ['bench', '--transport', 'gpunetio', '--pages', '64x1KiB', '--duration', '0.05', ...args], {
        FAKE_VERBS_DEVICES: '3',
        FAKE_VERBS_TRACE: trace,
      });
    const { stdout } = await bench('--device', 'fake2', '--gid-index', '3', '--gpu', '0000:F1:00.0', '--json');
    const { rows, environment } = JSON.parse(stdout);
    assert.deepEqual(
      rows.map(({ path, op, memory, verified }) => [path.transport, op, memory, verified]),
      ['gpunetio', 'verbs'].map((transport) => [transport, 'write', 'cuda:1', true]),
    );
    assert.equal(environment.local['DOCA GPUNetIO'], '3.0.0');
    assert.deepEqual(new Set(lab.traced('create').flat()), new Set(['fake2']));
    await assert.rejects(bench('--gid-index', '9'), { stderr: /no GID at index 9/ });
    await assert.rejects(bench('--gpu', '0000:07:00.0'), { code: 2, stderr: /there is no GPU "0000:07:00.0"/ });
  },

  async "has doctor go through the layers in order, and compare the peer's versions"(lab) {
    await lab.start({ owner: { doca: true, env: { FAKE_DOCA_VERSION: String(0x030100), FAKE_CUDA_DEVICES: '1' } } });
    const { status, lines, report } = await doctor(lab, {}, lab.owner.url);
    assert.deepEqual(
      lines.map((line) => line.split(':')[0]),
      ['arguments', 'libraries', 'pairing', 'lifecycle', "peer's versions", 'platform'],
    );
    assert.match(lines[1], /DOCA GPUNetIO 3\.0\.0, DOCA device code 2\.0\.2, CUDA 12\.4/);
    assert.match(lines[4], /DOCA GPUNetIO 3\.1\.0.*differs/);
    assert.equal(status, 'warning');
    assert.ok(report.matrix.some((it) => it.transport === 'gpunetio' && it.result === 'zero-copy'));
  },

  async 'has doctor name the first layer that fails'(lab) {
    for (const [env, status, last] of [
      [{ FAKE_DOCA_VERSION: String(0x050000) }, 'failure', /^libraries: FAILED: .* 5\.0\.0 does not have the host/],
      [{ FAKE_DOCA_OLDEST_DEVICE_CODE: String(0x030000) }, 'failure', /^libraries: FAILED: .*refuses device code/],
      [{ FAKE_CUDA_VERSION: '12010', FAKE_VERBS_DOWN: '0' }, 'warning', /^libraries: FAILED: .*CUDA 12\.1/],
      [{ FAKE_VERBS_DOWN: '0', FAKE_DOCA_NO_QUEUES: '1' }, 'warning', /^pairing: FAILED: .*fake0:1 is down/],
      [{ FAKE_DOCA_NO_QUEUES: '1' }, 'failure', /^lifecycle: FAILED: .*DOCA_ERROR_DRIVER/],
      [{ FAKE_DOCA_GPU_DOORBELL: '0' }, 'warning', /^platform: a CPU thread rings/],
      [{}, 'ok', /^platform: the GPU rings/],
    ]) {
      const finding = await check(lab, env);
      assert.match(finding.last, last);
      assert.equal(finding.status, status);
      assert.equal(Boolean(finding.fix), status !== 'ok');
    }
  },
};
