import type { FarbufNode, GpuDevice, MemoryKind } from '../index.js';
import type { TransportCapabilities } from '../plugin.js';
import type { Probe } from './probe.js';

export interface Provided {
  /** The name of the plugin that provides this memory, transport or GPU. */
  readonly plugin: string;
}

/** A node's plugins, kinds of memory, transports and GPUs, as plain data. */
export interface Inventory {
  readonly plugins: readonly string[];
  /** `handles` lists the handle types with which another process can map an allocation. */
  readonly memories: readonly (MemoryKind & Provided & { readonly handles: readonly string[] })[];
  readonly transports: readonly (Provided & { readonly name: string; readonly capabilities: TransportCapabilities })[];
  readonly gpus: readonly (GpuDevice & Provided)[];
}

export async function takeInventory(node: FarbufNode, probe: Probe): Promise<Inventory> {
  const owner = (sort: 'memories' | 'transports' | 'gpus', name: string) =>
    node.plugins.find((plugin) => plugin[sort].includes(name))!.name;
  const memories = await Promise.all(
    node.memories.map(async (kind) => ({
      ...kind,
      plugin: owner('memories', kind.name),
      handles: [...((await hasDescriptor(probe, kind)) ? ['fd'] : []), ...(kind.handle ? [kind.handle] : [])],
    })),
  );
  return {
    plugins: node.plugins.map(({ name }) => name).filter((name) => name !== probe.name),
    memories,
    transports: probe.transports.map(({ name, capabilities }) => ({
      name,
      capabilities: { ...capabilities },
      plugin: owner('transports', name),
    })),
    gpus: probe.drivers.flatMap((it) => it.devices()).map((gpu) => ({ ...gpu, plugin: owner('gpus', gpu.kind) })),
  };
}

async function hasDescriptor({ providers }: Probe, { name, cpu, exclusive }: MemoryKind): Promise<boolean> {
  if (!cpu || exclusive) return false;
  try {
    const provider = providers.find((it) => it.kinds().some((kind) => kind.name === name))!;
    const allocation = await provider.allocate(name, 1);
    const fd = allocation.fd ?? allocation.arena?.fd;
    await allocation.free();
    return fd !== undefined;
  } catch {
    return false; // the error is reported later, when this kind of memory is checked
  }
}
