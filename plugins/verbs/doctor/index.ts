import { FarbufError, type DoctorCheck, type Finding, type GpuDevice, type TestedPath } from '../../../plugin.js';
import { addon, listDevices } from '../addon.js';
import { Machine } from '../machine.js';
import type { Options } from '../options.js';
import { Nics } from '../ports.js';
import { judgeBar1, judgeGpuRoutes } from './gpu.js';
import { judgeLockLimit, judgeLoopback, judgePorts } from './nics.js';
import { findDevices, judgeAcs, judgeIommu, judgeLinks, judgeTopology, type PciDevices } from './pcie.js';

export const testedPaths: readonly TestedPath[] = [
  { name: 'verbs', level: 'software-stack', detail: "libibverbs and the kernel's Soft-RoCE, with host memory" },
  { name: 'verbs with GPU memory', level: 'stand-in', detail: 'registration by dma-buf and by nvidia_peermem' },
  { name: 'verbs-staged', level: 'software-stack', detail: 'Soft-RoCE, with stand-in GPU memory' },
];

/** Most machines have no RDMA NIC and need none, so its absence is only a warning. */
function absent(error: unknown): Finding {
  if (error instanceof FarbufError) return { status: 'warning', evidence: error.reason, fix: error.fix };
  throw error;
}

export function checksFor(options: Options, gpus: () => readonly GpuDevice[], machine = new Machine()): DoctorCheck[] {
  if (process.platform !== 'linux') return [];
  const nics = async () => new Nics(await listDevices(), options);
  const checks: DoctorCheck[] = [
    { name: 'RDMA ports', run: () => nics().then(async (it) => judgePorts(machine, await it.survey()), absent) },
  ];
  const hasNic = Boolean(machine.list('/sys/class/infiniband')?.length);
  if (hasNic) {
    checks.push(
      { name: 'RDMA loopback', run: () => nics().then((it) => judgeLoopback(it, options), absent) },
      { name: 'Locked memory', run: () => judgeLockLimit(machine) },
    );
  }
  if (!hasNic && !machine.text('/proc/driver/nvidia/version') && gpus().length === 0) return checks;

  const onBus = (name: string, judge: (machine: Machine, devices: PciDevices) => Finding | Promise<Finding>) => ({
    name,
    run: () => judge(machine, findDevices(machine, gpus())),
  });
  const takesDmabuf = () =>
    listDevices().then(
      () => addon().takesDmabuf(),
      () => undefined,
    );
  return [
    ...checks,
    onBus('GPUDirect routes', async (...found) => judgeGpuRoutes(...found, await takesDmabuf())),
    onBus('PCIe tree', judgeTopology),
    onBus('PCIe links', judgeLinks),
    onBus('ACS', judgeAcs),
    onBus('IOMMU', judgeIommu),
    onBus('BAR1', judgeBar1),
  ];
}
