// The flags that choose a NIC, a GPU and a NUMA node. The NIC and GPU flags set plugin options.
import type { Command } from 'commander';
import { bindToNumaNode, UsageError, type FarbufNode, type measuring } from '../../../index.js';
import { wholeNumber } from '../../command.js';
import { printNote } from '../../output.js';

export interface DeviceFlags {
  device?: string;
  gidIndex?: number;
  gpu?: string;
  numa?: number;
}

export function addDeviceFlags(command: Command): Command {
  return command
    .option('--device <name>', 'the RDMA device here, such as mlx5_0 or mlx5_0:2')
    .option('--gid-index <index>', "the RDMA port's GID here", wholeNumber(255, 0))
    .option('--gpu <address>', 'the GPU here, by PCI address or as cuda:N')
    .option('--numa <node>', 'keep threads and host memory on this NUMA node', wholeNumber(1023, 0));
}

export function pinToNuma({ numa }: DeviceFlags): void {
  if (numa !== undefined && !bindToNumaNode(numa).memoryBound)
    printNote(`warning: the kernel refused to bind memory, so it stays on node ${numa} only while there is room`);
}

export function pluginOptionsFor({ device, gidIndex, gpu }: DeviceFlags): measuring.PluginOptions {
  const verbs = { ...(device !== undefined && { devices: [device] }), ...(gidIndex !== undefined && { gidIndex }) };
  return {
    ...(Object.keys(verbs).length > 0 && { verbs }),
    ...(gpu !== undefined && { 'linux-cuda-doca': { gpu } }),
  };
}

/** Throws if a flag needs a plugin that is not loaded. Returns the memory kind, such as `cuda:0`, for --gpu. */
export function checkDevices(node: FarbufNode, flags: DeviceFlags): string | undefined {
  for (const wanted of Object.keys(pluginOptionsFor(flags))) {
    if (node.plugins.some(({ name }) => name === wanted)) continue;
    throw new UsageError(`these flags need the plugin ${wanted}`, 'Add it to "plugins" in the rc file');
  }
  // Normalize a PCI address, whose domain may have 0, 4 or 8 digits. The plugin already checked that the GPU exists.
  const gpu = flags.gpu?.toLowerCase().replace(/^0{4}(?=[0-9a-f]{4}:)/, '');
  return (
    gpu && node.memories.find(({ name, busId = '' }) => [name, busId, busId.replace(/^0000:/, '')].includes(gpu))?.name
  );
}
