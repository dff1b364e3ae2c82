// Describes the NICs for `farbuf bench`.
import { dirname } from 'node:path';
import type { GpuDevice, PortFacts, Surveyor } from '../../plugin.js';
import type { Machine } from './machine.js';
import type { Options } from './options.js';
import type { Nics, Port } from './ports.js';
import { distance, nearest, placeOfGpu, placeOfNic, type PciPlace } from './topology.js';

const rateFile = ({ nic, number }: Port) => `/sys/class/infiniband/${nic.name}/ports/${number}/rate`;

/** Returns the PCIe link's bytes per second. It uses the maximum speed, since an idle device may slow its link. */
function pcieRate(machine: Machine, { path }: PciPlace): number {
  const read = (folder: string, file: string) => Number.parseFloat(machine.text(`${folder}/${file}`) ?? '');
  const gigatransfers = Math.min(read(path, 'max_link_speed'), read(dirname(path), 'max_link_speed') || Infinity);
  const coding = gigatransfers <= 5 ? 8 / 10 : 128 / 130;
  return (read(path, 'current_link_width') * gigatransfers * coding * 1e9) / 8;
}

function portFacts(machine: Machine, ports: readonly Port[], busId?: string): PortFacts[] {
  const gpu = busId ? placeOfGpu(machine, busId) : undefined;
  return ports.map((port) => {
    const nic = placeOfNic(machine, port.nic.name);
    // A software NIC has no PCI device, and its rate in sysfs is meaningless.
    if (!nic) return { name: port.name };
    const sharing = ports.filter((other) => other.nic.name === port.nic.name).length;
    const gpuShare = gpu ? pcieRate(machine, gpu) / ports.length : Infinity;
    return {
      name: port.name,
      bytesPerSecond: (Number.parseFloat(machine.text(rateFile(port)) ?? '') * 1e9) / 8 || undefined,
      pcieBytesPerSecond: Math.min(pcieRate(machine, nic) / sharing, gpuShare) || undefined,
      distance: gpu && distance(gpu, nic),
    };
  });
}

function portEnvironment(machine: Machine, port: Port, gpus: readonly GpuDevice[]) {
  const { name, nic, mtu, usable } = port;
  const folder = `/sys/class/infiniband/${nic.name}`;
  const pairings = gpus.map(({ kind, busId }) => [
    `${kind} to ${nic.name}`,
    portFacts(machine, [port], busId)[0]?.distance,
  ]);
  return {
    [nic.name]: machine.text(`${folder}/hca_type`),
    [`${nic.name} firmware`]: machine.text(`${folder}/fw_ver`),
    [`${nic.name} NUMA node`]: placeOfNic(machine, nic.name)?.numaNode?.toString(),
    [name]: [machine.text(rateFile(port)), usable[0].type, `GID ${usable[0].index}`, `MTU ${mtu}`]
      .filter(Boolean)
      .join(', '),
    ...Object.fromEntries(pairings),
  };
}

export function verbsSurveyor(
  nics: Nics,
  machine: Machine,
  options: Options,
  gpus: () => readonly GpuDevice[],
): Surveyor {
  return {
    async environment() {
      const { ports } = await nics.survey();
      return Object.assign({}, ...ports.map((port) => portEnvironment(machine, port, gpus())));
    },
    async transport(name, { busId }) {
      if (name !== 'verbs' && name !== 'gpunetio') return undefined;
      const { ports } = await nics.survey();
      const used = busId && options.nearest ? nearest(machine, busId, ports, ({ nic }) => nic.name) : ports;
      return { ports: portFacts(machine, name === 'verbs' ? used : used.slice(0, 1), busId) };
    },
  };
}
