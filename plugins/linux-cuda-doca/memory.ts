import { totalmem } from 'node:os';
import {
  ADDRESS_HANDLE,
  FarbufError,
  type Allocation,
  type ForeignMemory,
  type HostPages,
  type MemoryKind,
  type MemoryProvider,
  type NativeTable,
} from '../../plugin.js';
import { busIdOf, deviceOf, type Cuda, type CudaDevice } from './addon.js';
import { peerAccess } from './gpudirect.js';

export const IPC_HANDLE = 'cuda-ipc';
export const PINNED_HOST = 'cuda-host';

const SEGMENTS = 'cuda-segments';
const [OPAQUE, DEDICATED] = ['opaque-fd', 'opaque-fd-dedicated'];
const IPC_HANDLE_BYTES = 64;
const DLPACK_CUDA = 2;
const DLPACK_CUDA_HOST = 3;

function deviceKind(device: CudaDevice): MemoryKind {
  return {
    name: device.kind,
    capacity: device.memoryBytes,
    cpu: false,
    pcieLegs: device.integrated ? 0 : 1,
    handle: IPC_HANDLE,
    deviceId: `GPU-${device.uuid.toString('hex').replace(/^(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-')}`,
    busId: busIdOf(device),
    dlpack: { deviceType: DLPACK_CUDA, deviceId: device.ordinal },
  };
}

/** Device memory as `cuda:N`, and pinned host memory as `cuda-host`. */
export class CudaMemory implements MemoryProvider {
  readonly name = 'cuda';
  readonly #kinds: readonly MemoryKind[];
  /** The first GPU on which this node allocated or adopted memory. */
  firstUsed?: CudaDevice;

  constructor(
    private readonly cuda: Cuda,
    private readonly hostPages: HostPages,
  ) {
    const dlpack = { deviceType: DLPACK_CUDA_HOST, deviceId: 0 };
    const pinned = { name: PINNED_HOST, capacity: totalmem(), cpu: true, pcieLegs: 0, dlpack };
    this.#kinds = [...cuda.devices.map(deviceKind), pinned];
  }

  kinds(): readonly MemoryKind[] {
    return this.#kinds;
  }

  table(kind: string): NativeTable {
    const { addon } = this.cuda;
    return kind === PINNED_HOST ? addon.pinnedHostTable() : addon.deviceTable(deviceOf(this.cuda, kind).ordinal);
  }

  async allocate(kind: string, size: number): Promise<Allocation> {
    if (kind === PINNED_HOST) return this.#pin(await this.hostPages.allocate(size), size);
    const { addon } = this.cuda;
    const device = deviceOf(this.cuda, kind);
    const { ordinal } = device;
    this.firstUsed ??= device;
    const address = await addon.allocate(ordinal, size);
    return { address, ...peerAccess(addon, device, address), free: () => addon.free(ordinal, address) };
  }

  async adopt(kind: string, foreign: ForeignMemory): Promise<Allocation> {
    const { type, handle, segments, offset = 0, size } = foreign;
    const { addon } = this.cuda;
    const device = deviceOf(this.cuda, kind);
    const { ordinal } = device;
    this.firstUsed ??= device;
    if (type === ADDRESS_HANDLE && foreign.address !== undefined) {
      const own = foreign.address + BigInt(offset);
      return { address: own, ...peerAccess(addon, device, own), free() {} };
    }
    if (type === SEGMENTS && segments?.length) {
      const mapped = await addon.mapSegments(ordinal, segments, offset, size);
      return { address: mapped, ...peerAccess(addon, device, mapped), free: () => addon.unmapIpc(ordinal, mapped) };
    }
    const [whole, ...others] = segments ?? [];
    if ((type === OPAQUE || type === DEDICATED) && whole && others.length === 0) {
      if (!(Number.isSafeInteger(whole.size) && offset + size <= whole.size))
        throw new FarbufError('OUT_OF_RANGE', `the range ends at byte ${offset + size} of only ${whole.size}`);
      const buffer = await addon.mapExternal(ordinal, whole.fd, whole.size, type === DEDICATED);
      const start = buffer.address + BigInt(offset);
      return { address: start, ...peerAccess(addon, device, start), free: () => addon.unmapExternal(buffer.handle) };
    }
    if (type !== IPC_HANDLE || !(handle instanceof Uint8Array) || handle.length !== IPC_HANDLE_BYTES) {
      throw new FarbufError('INVALID', `${kind} adopts only CUDA IPC handles and segments, and one opaque descriptor`, {
        fix: `Pass the type "${IPC_HANDLE}" and the ${IPC_HANDLE_BYTES} bytes from cuIpcGetMemHandle`,
      });
    }
    const address = await addon.mapIpc(ordinal, handle, offset, size);
    return { address, ...peerAccess(addon, device, address), free: () => addon.unmapIpc(ordinal, address) };
  }

  export(kind: string, { address }: Allocation, size: number): ForeignMemory {
    const exported = this.cuda.addon.exportMemory(deviceOf(this.cuda, kind).ordinal, address as bigint);
    return { type: exported.segments ? SEGMENTS : IPC_HANDLE, size, ...exported };
  }

  /** Pins host pages for all GPUs. It uses the context of a GPU that is already in use, to avoid creating another. */
  async #pin(pages: Awaited<ReturnType<HostPages['allocate']>>, size: number): Promise<Allocation> {
    const { addon } = this.cuda;
    const { address, fd } = pages;
    const ordinal = this.firstUsed?.ordinal ?? 0;
    try {
      await addon.pin(ordinal, address, size);
    } catch (error) {
      await pages.free();
      throw error;
    }
    return { address, fd, free: () => addon.unpin(ordinal, address).finally(() => pages.free()) };
  }
}
