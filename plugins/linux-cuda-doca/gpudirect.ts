// Lets NICs and other devices reach CUDA memory.
import { closeSync } from 'node:fs';
import { FarbufError, messageOf, type Allocation, type Finding } from '../../plugin.js';
import type { Cuda, CudaAddon, CudaDevice } from './addon.js';

const DMABUF_FIX = "dma-buf needs NVIDIA's open kernel modules, Linux 5.12 or later and a GPU with GPUDirect RDMA";

export type PeerAccess = Pick<Allocation, 'dmabuf' | 'peerMemory' | 'flush'>;

const flushes = new WeakMap<CudaDevice, () => Promise<void>>();

export function peerAccess(addon: CudaAddon, device: CudaDevice, address: bigint): PeerAccess {
  const { ordinal, kind, gpuDirect } = device;
  const { rdma, dmabuf: exports, ordersWrites, canFlush } = gpuDirect;
  if (!flushes.has(device)) flushes.set(device, () => addon.flushIncomingWrites(ordinal));
  return {
    peerMemory: rdma,
    // Without a flush, incoming RDMA writes are still visible to later kernels, but maybe not to a running one.
    flush: !ordersWrites && canFlush ? flushes.get(device) : undefined,
    dmabuf(offset, length) {
      if (!exports) throw new FarbufError('NO_PATH', `the driver exports no dma-buf from ${kind}`, { fix: DMABUF_FIX });
      if (length === 0) throw new FarbufError('INVALID', 'a dma-buf needs at least one byte');
      return addon.exportDmabuf(ordinal, address + BigInt(offset), length);
    },
  };
}

async function tryExport(addon: CudaAddon, device: CudaDevice): Promise<string | undefined> {
  let address: bigint | undefined;
  try {
    address = await addon.allocate(device.ordinal, 1);
    closeSync(addon.exportDmabuf(device.ordinal, address, 1).fd);
    return undefined;
  } catch (error) {
    return messageOf(error);
  } finally {
    if (address) await addon.free(device.ordinal, address);
  }
}

/** Reports GPUDirect support. It also tries a dma-buf export on the first GPU, which creates a CUDA context. */
export async function judgeGpuDirect({ addon, devices }: Cuda): Promise<Finding> {
  const yes = (value: boolean) => (value ? 'yes' : 'no');
  const lines = devices.map(({ kind, gpuDirect: it }) => {
    const order = it.ordersWrites ? 'in order' : it.canFlush ? 'flushed by farbuf' : 'unordered for running kernels';
    return `${kind}: RDMA ${yes(it.rdma)}, with VMM ${yes(it.rdmaWithVmm)}, dma-buf ${yes(it.dmabuf)}, incoming writes ${order}`;
  });
  const [first] = devices;
  const failure = first?.gpuDirect.dmabuf && (await tryExport(addon, first));
  if (first?.gpuDirect.dmabuf) lines.push(failure || `a trial export from ${first.kind} worked`);
  const evidence = lines.join('\n') || 'there is no GPU';
  if (failure) return { status: 'warning', evidence, fix: DMABUF_FIX };
  if (devices.every(({ gpuDirect }) => gpuDirect.rdma || gpuDirect.dmabuf)) return { status: 'ok', evidence };
  return {
    status: 'warning',
    evidence,
    fix: 'Network copies are staged through the host; only a data-centre or workstation GPU avoids that',
  };
}
