import type { Finding } from '../../../plugin.js';
import { GPU_MEMORY_FIX } from '../failures.js';
import { formatBytes, type Machine } from '../machine.js';
import { combine, ok, unknown, warning } from './findings.js';
import type { PciDevices } from './pcie.js';

const NO_GPU = ok('there is no GPU');
const PEERMEM_FILES = [
  '/sys/module/nvidia_peermem/version',
  '/sys/kernel/mm/memory_peers/nv_mem/version',
  '/sys/kernel/mm/memory_peers/nv_mem_nc/version',
];
const SMALL_BAR = 2 ** 30;

/** Checks the ways to register GPU memory. `takesDmabuf` is whether libibverbs has `ibv_reg_dmabuf_mr`, if known. */
export function judgeGpuRoutes(machine: Machine, { gpus }: PciDevices, takesDmabuf?: boolean): Finding {
  if (gpus.length === 0) return NO_GPU;
  const kernel = machine.text('/proc/sys/kernel/osrelease');
  const [major = 0, minor = 0] = kernel?.split('.').map((part) => Number.parseInt(part)) ?? [];
  const driver = machine.text('/proc/driver/nvidia/version');
  const needs: [met: boolean | undefined, yes: string, no: string, what: string][] = [
    [
      kernel ? major * 1000 + minor >= 5012 : undefined,
      `Linux ${kernel}`,
      `Linux ${kernel} is older than 5.12`,
      "the kernel's version",
    ],
    [
      driver ? /Open Kernel Module/.test(driver) : undefined,
      "NVIDIA's open modules",
      "NVIDIA's proprietary modules export none",
      "the GPU driver's flavour",
    ],
    [takesDmabuf, 'rdma-core 34 or later', 'rdma-core is older than 34', "rdma-core's support"],
  ];
  const missing = needs.filter(([met]) => met === false).map(([, , no]) => no);
  const seen = needs.map(([met, yes, , what]) => (met ? yes : `${what} is unknown`));
  const peermem = PEERMEM_FILES.map((file) => machine.text(file)).find(Boolean);
  const evidence = [
    `dma-buf: ${(missing.length > 0 ? missing : seen).join(', ')}`,
    `nvidia_peermem: ${peermem ? `version ${peermem}` : 'not loaded'}`,
  ].join('\n');
  if (peermem || needs.every(([met]) => met)) return ok(evidence);
  if (missing.length === 0) return unknown(evidence);
  return warning(`${evidence}\nso GPU memory is staged through the host`, GPU_MEMORY_FIX);
}

/** Checks the size of BAR1, the PCIe address range through which a NIC accesses GPU memory. */
export function judgeBar1(machine: Machine, { gpus }: PciDevices): Finding {
  const findings = gpus.map(({ name, place, memoryBytes = SMALL_BAR }): Finding => {
    // Take the largest of the six BARs, since the index of the one that maps GPU memory differs between models.
    const bars = (place && machine.text(`${place.path}/resource`)?.split('\n').slice(0, 6)) ?? [];
    const size = Math.max(
      0,
      ...bars.map((line) => line.split(' ').map(Number)).map(([start = 0, end = 0]) => end && end - start + 1),
    );
    if (!size) return unknown(`${name}: its size cannot be read`);
    if (size >= memoryBytes) return ok(`${name}: ${formatBytes(size)}`);
    return warning(
      `${name}: ${formatBytes(size)}, which is all that NICs can reach at one time`,
      'Turn on Resizable BAR and "Above 4G decoding" in the firmware, or share smaller ranges',
    );
  });
  return combine(findings, NO_GPU);
}
