// Where devices sit on the PCIe tree, from sysfs.
import type { Machine } from './machine.js';

export interface PciPlace {
  /** The device's folder in sysfs. */
  readonly path: string;
  /** The host bridge, such as `pci0000:00`, then each bridge below it, then the device itself. */
  readonly chain: readonly string[];
  readonly numaNode?: number;
}

/** The PCIe distances between two devices, nearest first, named as in `nvidia-smi topo`. */
export const DISTANCES = ['PIX', 'PXB', 'PHB', 'NODE', 'SYS'] as const;
export type Distance = (typeof DISTANCES)[number];

function placeAt(machine: Machine, link: string): PciPlace | undefined {
  const path = machine.resolve(link);
  const chain = path?.split('/').filter((step) => /^(pci)?[0-9a-f]{4,}:[0-9a-f]{2}(:[0-9a-f]{2}\.\d)?$/.test(step));
  if (!path || !chain || chain.length < 2) return undefined;
  const numaNode = Number(machine.text(`${path}/numa_node`) ?? -1);
  return { path, chain, numaNode: numaNode >= 0 ? numaNode : undefined };
}

export function placeOfGpu(machine: Machine, busId: string): PciPlace | undefined {
  return placeAt(machine, `/sys/bus/pci/devices/${busId}`);
}

export function placeOfNic(machine: Machine, name: string): PciPlace | undefined {
  return placeAt(machine, `/sys/class/infiniband/${name}/device`);
}

function sharedSteps(a: PciPlace, b: PciPlace): number {
  const first = a.chain.findIndex((step, index) => step !== b.chain[index]);
  return first < 0 ? a.chain.length : first;
}

export function distance(a: PciPlace, b: PciPlace): Distance {
  const shared = sharedSteps(a, b);
  if (shared === 0) return a.numaNode === b.numaNode ? 'NODE' : 'SYS';
  if (shared === 1) return 'PHB';
  // PIX means one switch. Below its shared upstream port, each chain has two steps: a downstream port and the device.
  return Math.max(a.chain.length, b.chain.length) - shared <= 2 ? 'PIX' : 'PXB';
}

/** The bridges that traffic between the two devices passes through. */
export function bridgesBetween(a: PciPlace, b: PciPlace): string[] {
  const shared = Math.max(1, sharedSteps(a, b));
  return [a, b].flatMap(({ chain }) => chain.slice(shared, -1));
}

/** Returns each NIC's PCIe distance from a GPU, as an index into DISTANCES. An unknown distance ranks last. */
export function ranksOf(machine: Machine, busId: string, nics: readonly string[]): number[] {
  const gpu = placeOfGpu(machine, busId);
  return nics.map((name) => {
    const nic = placeOfNic(machine, name);
    return gpu && nic ? DISTANCES.indexOf(distance(gpu, nic)) : DISTANCES.length;
  });
}

/** Returns all the items that tie for the lowest rank. */
export function lowest<T>(items: readonly T[], rankOf: (item: T, index: number) => number): T[] {
  const ranks = items.map(rankOf);
  const best = Math.min(...ranks);
  return items.filter((_, index) => ranks[index] === best);
}

/** Returns the items whose NICs are nearest to a GPU, or all the items if the PCIe tree cannot be read. */
export function nearest<T>(machine: Machine, busId: string, items: readonly T[], nicOf: (item: T) => string): T[] {
  const ranks = ranksOf(machine, busId, items.map(nicOf));
  return lowest(items, (_, index) => ranks[index] as number);
}
