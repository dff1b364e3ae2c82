// Chooses the GPU that posts RDMA writes, and checks that it is able to.
import { FarbufError, type Refusal } from '../../../plugin.js';
import { busIdOf, type Cuda, type CudaDevice } from '../addon.js';

/** The oldest compute capability and CUDA version that can run native/gpunetio/kernels.ptx. */
const OLDEST_CAPABILITY = 8;
const OLDEST_CUDA = 12.2;

/** Finds a GPU by its kind, such as `cuda:0`, or by its PCI address with or without the domain. */
export function gpuNamed({ devices }: Cuda, name: string): CudaDevice {
  const address = name.toLowerCase().replace(/^0{4}(?=[0-9a-f]{4}:)/, '');
  const found = devices.find((it) => it.kind === name || [address, `0000:${address}`].includes(busIdOf(it) ?? ''));
  if (found) return found;
  throw new FarbufError('CONFIG', `there is no GPU "${name}"`, {
    fix: `Choose from ${devices.map((it) => `${it.kind} (${busIdOf(it) ?? 'no PCI address'})`).join(', ')}`,
  });
}

export function refuseGpu({ kind, capability, usesHostPointers, busId }: CudaDevice): Refusal | undefined {
  const fix = 'Use verbs with this GPU';
  if (Number(capability) < OLDEST_CAPABILITY)
    return { reason: `${kind} has compute capability ${capability}, and posting needs ${OLDEST_CAPABILITY}.0`, fix };
  if (!usesHostPointers || !busId) return { reason: `${kind} lacks a PCI address or a view of host memory`, fix };
  return undefined;
}

export function refuseDriver({ version }: Cuda): Refusal | undefined {
  if (version.localeCompare(String(OLDEST_CUDA), 'en', { numeric: true }) >= 0) return undefined;
  return {
    reason: `the driver supports CUDA ${version}, and DOCA GPUNetIO needs ${OLDEST_CUDA}`,
    fix: 'Install NVIDIA driver 535 or later',
  };
}

export const NO_VERBS: Refusal = {
  reason: 'it needs the verbs plugin, which is not loaded',
  fix: 'Add verbs to "plugins"; "farbuf plugin list" says if it is unavailable',
};
