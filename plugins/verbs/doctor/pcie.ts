// Checks the PCIe path between each GPU and each NIC.
import type { Finding, GpuDevice } from '../../../plugin.js';
import type { Machine } from '../machine.js';
import {
  bridgesBetween,
  distance,
  DISTANCES,
  placeOfGpu,
  placeOfNic,
  type Distance,
  type PciPlace,
} from '../topology.js';
import { combine, ok, unknown, warning } from './findings.js';

interface PciDevice {
  readonly name: string;
  readonly place?: PciPlace;
  readonly memoryBytes?: number;
}

export interface PciDevices {
  readonly gpus: readonly PciDevice[];
  readonly nics: readonly PciDevice[];
}

interface Pair {
  readonly gpu: Required<Omit<PciDevice, 'memoryBytes'>>;
  readonly nic: Required<Omit<PciDevice, 'memoryBytes'>>;
  readonly distance: Distance;
}

const NO_DEVICE = unknown('sysfs shows no GPU or NIC on the PCI bus');

const MEANINGS: Record<Distance, string> = {
  PIX: 'one switch',
  PXB: 'several switches',
  PHB: 'through a host bridge',
  NODE: 'through two host bridges',
  SYS: 'across sockets',
};

export function findDevices(machine: Machine, gpus: readonly GpuDevice[]): PciDevices {
  return {
    gpus: gpus.map(({ kind, busId, memoryBytes }) => ({
      name: kind,
      memoryBytes,
      place: busId ? placeOfGpu(machine, busId) : undefined,
    })),
    nics: (machine.list('/sys/class/infiniband') ?? []).map((name) => ({ name, place: placeOfNic(machine, name) })),
  };
}

function placed(devices: readonly PciDevice[]): Pair['gpu'][] {
  return devices.flatMap(({ name, place }) => (place ? [{ name, place }] : []));
}

/** For each GPU, lists its pairings with every NIC, the nearest NIC first. */
function pairsOf({ gpus, nics }: PciDevices): Pair[][] {
  if (placed(nics).length === 0) return [];
  return placed(gpus).map((gpu) =>
    placed(nics)
      .map((nic) => ({ gpu, nic, distance: distance(gpu.place, nic.place) }))
      .toSorted((a, b) => DISTANCES.indexOf(a.distance) - DISTANCES.indexOf(b.distance)),
  );
}

const bypassesCpu = (pair: Pair) => pair.distance === 'PIX' || pair.distance === 'PXB';

function withoutPair({ gpus, nics }: PciDevices): Finding {
  if (gpus.length > 0 && nics.length > 0) return unknown('sysfs does not show the path from a GPU to a NIC');
  return ok(`there is no ${gpus.length > 0 ? 'RDMA NIC' : 'GPU'}, so no pair to judge`);
}

function draw(devices: readonly Pair['gpu'][], depth = 0, indent = ''): string[] {
  const steps = [...new Set(devices.flatMap(({ place }) => place.chain[depth] ?? []))].toSorted();
  return steps.flatMap((step, index) => {
    const below = devices.filter(({ place }) => place.chain[depth] === step);
    const [branch, stem] = depth === 0 ? ['', ''] : index === steps.length - 1 ? ['└─ ', '   '] : ['├─ ', '│  '];
    const node = depth === 0 ? below[0]?.place.numaNode : undefined;
    const names = below.filter(({ place }) => place.chain.length === depth + 1).map(({ name }) => name);
    const line = [indent + branch + step, ...(node === undefined ? [] : [`(NUMA node ${node})`]), ...names].join(' ');
    return [line, ...draw(below, depth + 1, indent + stem)];
  });
}

export function judgeTopology(_: Machine, devices: PciDevices): Finding {
  const all = [...devices.gpus, ...devices.nics];
  const tree = draw(placed(all)).map(ok);
  const hidden = all.filter(({ place }) => !place).map(({ name }) => unknown(`sysfs shows no PCI device for ${name}`));
  const verdicts = pairsOf(devices).map((pairs) => {
    const best = pairs[0] as Pair;
    const evidence = `${best.gpu.name} to ${pairs.map((it) => `${it.nic.name}: ${it.distance} (${MEANINGS[it.distance]})`).join(', ')}`;
    if (bypassesCpu(best)) return ok(evidence);
    return warning(evidence, "Traffic through the CPU is often slower: put a NIC under the GPU's PCIe switch");
  });
  return combine([...tree, ...verdicts, ...hidden], withoutPair(devices));
}

export function judgeLinks(machine: Machine, { gpus, nics }: PciDevices): Finding {
  const findings = placed([...gpus, ...nics]).map(({ name, place }): Finding => {
    const read = (file: string) => machine.text(`${place.path}/${file}`);
    const [width, widest] = [read('current_link_width'), read('max_link_width')];
    const [speed, fastest] = [read('current_link_speed'), read('max_link_speed')];
    if (!width || !widest) return unknown(`${name}: its link cannot be read`);
    // An idle device may lower its PCIe link's speed, so check only the link's width.
    const evidence = `${name}: x${width} of x${widest}, ${speed ?? 'unknown speed'}${speed === fastest ? '' : ` of ${fastest}`}`;
    if (Number(width) >= Number(widest)) return ok(evidence);
    return warning(evidence, 'Move the card to a slot with all its lanes, or reseat it');
  });
  return combine(findings, NO_DEVICE);
}

/** Whether a bridge's ACS redirects peer-to-peer traffic to the root complex. Only root can read that setting. */
function redirects(config: Buffer | undefined): boolean | undefined {
  const [EXTENDED, ACS, REDIRECT_BITS] = [0x100, 0x000d, 0b1100];
  if (!config || config.length <= EXTENDED) return undefined;
  const visited = new Set<number>();
  for (
    let at = EXTENDED;
    at >= EXTENDED && at + 8 <= config.length && !visited.has(at);
    at = (config.readUInt32LE(at) >>> 20) & ~3
  ) {
    if (config.readUInt16LE(at) === ACS) return (config.readUInt16LE(at + 6) & REDIRECT_BITS) !== 0;
    visited.add(at);
  }
  return false;
}

function judgeAcsBetween(machine: Machine, pair: Pair): Finding {
  const between = `${pair.gpu.name} to ${pair.nic.name}`;
  if (!bypassesCpu(pair)) return ok(`${between}: traffic passes the root complex with or without ACS`);
  const bridges = bridgesBetween(pair.gpu.place, pair.nic.place);
  const states = bridges.map((bridge) => redirects(machine.bytes(`/sys/bus/pci/devices/${bridge}/config`)));
  if (states.includes(true)) {
    const where = bridges.filter((_, index) => states[index]).join(', ');
    return warning(
      `${between}: ACS on ${where} sends traffic through the root complex, which lets the IOMMU check it but slows or breaks GPUDirect`,
      "On a machine with one tenant, turn off ACS redirection on those bridges; the devices below can then read and write each other's memory unchecked. Where they belong to different guests, keep it and turn on ATS in the NIC",
    );
  }
  if (states.includes(undefined)) return { ...unknown(`${between}: ACS cannot be read`), fix: 'Run doctor as root' };
  return ok(`${between}: ACS is off, so traffic is direct, and either device can reach the other's memory unchecked`);
}

export function judgeAcs(machine: Machine, devices: PciDevices): Finding {
  const findings = pairsOf(devices).map(([nearest]) => judgeAcsBetween(machine, nearest as Pair));
  return combine(findings, withoutPair(devices));
}

export function judgeIommu(machine: Machine, { gpus, nics }: PciDevices): Finding {
  const findings = placed([...gpus, ...nics]).map(({ name, place }): Finding => {
    const exposed = 'so the device and its firmware can reach all host memory';
    if (!machine.resolve(`${place.path}/iommu_group`)) return ok(`${name}: no IOMMU is in use here, ${exposed}`);
    const type = machine.text(`${place.path}/iommu_group/type`);
    if (type === 'identity') return ok(`${name}: passed through, ${exposed}`);
    if (!type?.startsWith('DMA')) return unknown(`${name}: the mode is ${type ?? 'unreadable'}`);
    return warning(
      `${name}: translated (${type}), so it reaches only memory that was mapped for it, but GPUDirect may be slow or fail`,
      'If it does, boot with iommu=pt; a faulty or hostile device can then read and write all host memory',
    );
  });
  return combine(findings, NO_DEVICE);
}
