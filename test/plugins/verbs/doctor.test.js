import assert from 'node:assert/strict';
import { judgeBar1, judgeGpuRoutes } from '../../../dist/plugins/verbs/doctor/gpu.js';
import { judgeLockLimit } from '../../../dist/plugins/verbs/doctor/nics.js';
import {
  findDevices,
  judgeAcs,
  judgeIommu,
  judgeLinks,
  judgeTopology,
} from '../../../dist/plugins/verbs/doctor/pcie.js';
import { knownFailures } from '../../../dist/plugins/verbs/failures.js';
import { useFolder } from '../../support/folder.js';
import { machineWith, underSwitch } from './machines.js';

const GPU = '0000:03:00.0';
const NIC = '0000:04:00.0';
const TAKES_DMABUF = true;
const ONE_SWITCH = { gpus: [underSwitch(0)], nics: { mlx5_0: underSwitch(1) } };

/** Builds a PCI bridge's configuration space, in which the ACS capability follows an unrelated one. */
function bridge(acsControl) {
  const config = Buffer.alloc(4096);
  config.writeUInt32LE(0x1480_0001, 0x100);
  config.writeUInt32LE(0x0001_000d, 0x148);
  config.writeUInt16LE(acsControl, 0x14e);
  return config;
}

describe('the doctor checks of verbs', () => {
  const box = useFolder();

  function judged(judge, files, layout = ONE_SWITCH) {
    const machine = machineWith(box.folder, { ...layout, files });
    const gpus = [{ kind: 'cuda:0', busId: GPU, memoryBytes: 2 ** 34 }];
    return judge(machine, findDevices(machine, gpus), TAKES_DMABUF);
  }

  function assertFinding({ status, evidence, fix }, expected, pattern) {
    assert.equal(status, expected, evidence);
    assert.match(`${evidence}\n${fix}`, pattern);
  }

  it('draws a GPU and a NIC under one switch', () => {
    const { status, evidence } = judged(judgeTopology);
    assert.equal(status, 'ok');
    assert.deepEqual(evidence.split('\n'), [
      'pci0000:00 (NUMA node 0)',
      '└─ 0000:00:01.0',
      '   └─ 0000:01:00.0',
      '      ├─ 0000:02:00.0',
      '      │  └─ 0000:03:00.0 cuda:0',
      '      └─ 0000:02:01.0',
      '         └─ 0000:04:00.0 mlx5_0',
      'cuda:0 to mlx5_0: PIX (one switch)',
    ]);
  });

  for (const [name, status, chain] of [
    ['PXB', 'ok', [...underSwitch(1), '0000:05:00.0', '0000:06:00.0']],
    ['PHB', 'warning', ['pci0000:00', '0000:00:02.0', '0000:10:00.0']],
    ['NODE', 'warning', ['pci0000:40', '0000:40:01.0', '0000:41:00.0']],
    ['SYS', 'warning', ['pci0000:80', '0000:80:01.0', '0000:81:00.0']],
  ]) {
    it(`classes a pair as ${name}`, () => {
      const finding = judged(judgeTopology, {}, { ...ONE_SWITCH, nics: { mlx5_0: chain } });
      assertFinding(finding, status, new RegExp(`mlx5_0: ${name} `));
    });
  }

  it('names the bridge with ACS on, and what turning it off costs', () => {
    const files = { '0000:02:00.0/config': bridge(0x0001), '0000:02:01.0/config': bridge(0x001d) };
    assertFinding(judged(judgeAcs, files), 'warning', /ACS on 0000:02:01\.0 sends.*\n.*unchecked/);
    assertFinding(judged(judgeAcs, { ...files, '0000:02:01.0/config': bridge(0) }), 'ok', /ACS is off.*unchecked/);
  });

  it('says "unknown" of ACS to a user who sees only 64 bytes of a bridge', () => {
    const files = { '0000:02:00.0/config': Buffer.alloc(64), '0000:02:01.0/config': Buffer.alloc(64) };
    assertFinding(judged(judgeAcs, files), 'unknown', /as root/);
  });

  it('tells what each IOMMU mode lets a device do', () => {
    const files = { [`${GPU}/iommu_group/type`]: 'identity\n', [`${NIC}/iommu_group/type`]: 'DMA-FQ\n' };
    const pattern = /cuda:0: passed through.*all host memory\nmlx5_0: translated \(DMA-FQ\).*\n.*iommu=pt.*hostile/;
    assertFinding(judged(judgeIommu, files), 'warning', pattern);
  });

  it('warns of a narrow link, but not of one that idles', () => {
    const link = (device, width) => ({
      [`${device}/current_link_width`]: width,
      [`${device}/max_link_width`]: '16',
      [`${device}/current_link_speed`]: '2.5 GT/s PCIe',
      [`${device}/max_link_speed`]: '32.0 GT/s PCIe',
    });
    assertFinding(judged(judgeLinks, { ...link(GPU, '16'), ...link(NIC, '16') }), 'ok', /x16 of x16/);
    assertFinding(judged(judgeLinks, { ...link(GPU, '16'), ...link(NIC, '8') }), 'warning', /mlx5_0: x8 of x16/);
  });

  it("compares BAR1 with the GPU's memory", () => {
    const bars = (end) => ({
      [`${GPU}/resource`]: `0xa0000000 0xa0ffffff 0x40200\n0x2000000000 ${end} 0x14220c\n0x0 0x0 0x0\n`,
    });
    assertFinding(judged(judgeBar1, bars('0x200fffffff')), 'warning', /256 MiB/);
    assertFinding(judged(judgeBar1, bars('0x23ffffffff')), 'ok', /16 GiB/);
  });

  it('finds which GPUDirect routes the drivers offer', () => {
    const open = {
      '/proc/sys/kernel/osrelease': '6.8.0-45',
      '/proc/driver/nvidia/version': 'NVRM version: NVIDIA UNIX Open Kernel Module',
    };
    const closed = { ...open, '/proc/driver/nvidia/version': 'NVRM version: NVIDIA UNIX x86_64 Kernel Module' };
    const routes = (files) => judged(judgeGpuRoutes, files);
    assertFinding(routes(open), 'ok', /not loaded/);
    assertFinding(routes({ ...open, '/proc/sys/kernel/osrelease': '5.4.0' }), 'warning', /older than 5\.12/);
    assertFinding(routes(closed), 'warning', /proprietary/);
    assertFinding(routes({ ...closed, '/sys/module/nvidia_peermem/version': '570.1' }), 'ok', /version 570\.1/);
  });

  it('reads the limit on locked memory, which CAP_IPC_LOCK lifts outside a user namespace', () => {
    const limited = {
      '/proc/self/limits': 'Max locked memory         8388608              8388608              bytes',
    };
    const capable = { ...limited, '/proc/self/status': 'CapEff:\t0000000000004000' };
    assertFinding(judged(judgeLockLimit, limited), 'warning', /8 MiB.*\n.*ulimit -l/);
    assertFinding(judged(judgeLockLimit, capable), 'ok', /any amount/);
    assertFinding(judged(judgeLockLimit, { ...capable, '/proc/self/uid_map': '0 1000 1' }), 'warning', /8 MiB/);
  });

  it('says "unknown" wherever the files cannot be read', () => {
    for (const judge of [judgeTopology, judgeAcs, judgeIommu, judgeLinks, judgeBar1, judgeGpuRoutes, judgeLockLimit]) {
      assert.equal(judged(judge, { '/sys/class/infiniband/mlx5_0/fw_ver': '' }, {}).status, 'unknown', judge.name);
    }
  });

  it("explains other tools' errors", () => {
    for (const [line, cause] of [
      ['Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory', /pin/],
      ['ibv_reg_mr failed (errno 14) (Ib failure: Bad address)', /GPUDirect/],
      ["could not insert 'nvidia_peermem': Invalid argument", /RDMA core/],
      ['with error 4, opcode 32611, len 32611, vendor err 81 (Send)', /ACS/],
      ['with error 5, opcode 0, len 0, vendor err 249', /not the first/],
      ['Got completion with error 12, opcode 0, len 0, vendor err 129', /GIDs/],
      ['Call to ibv_modify_qp failed with error Connection timed out', /link-local/],
    ]) {
      const [match, ...others] = knownFailures.filter(({ pattern }) => pattern.test(line));
      assert.match(match.cause, cause);
      assert.deepEqual(others, []);
    }
  });
});
