import { FarbufError, loadAddon, messageOf, type ForeignMemory, type NativeTable } from '../../plugin.js';

export interface CudaDevice {
  readonly ordinal: number;
  readonly kind: string;
  readonly model: string;
  /** The PCI address. Empty if the device has none. */
  readonly busId: string;
  readonly capability: string;
  readonly uuid: Buffer;
  readonly memoryBytes: number;
  /** A CUcomputemode: 0 if any number of processes may use the GPU. */
  readonly computeMode: number;
  readonly integrated: boolean;
  /** Whether kernels can access pinned host memory at the same address as the CPU. */
  readonly usesHostPointers: boolean;
  /** The GPU's GPUDirect support. native/cuda/gpudirect.h defines the fields. */
  readonly gpuDirect: Readonly<Record<'rdma' | 'rdmaWithVmm' | 'dmabuf' | 'ordersWrites' | 'canFlush', boolean>>;
}

type Handle<Name> = { readonly handleOf: Name };
export type ModuleHandle = Handle<'module'>;

export interface NativeKernel {
  readonly handle: Handle<'kernel'>;
  /** The size of each parameter. Only drivers for CUDA 12.4 and later report this. */
  readonly parameterSizes?: readonly number[];
}

export interface NativeSurface {
  readonly handle: Handle<'surface'>;
  /** The value to pass for a kernel's `cudaSurfaceObject_t` parameter. */
  readonly object: bigint;
}

/** The functions of native/bindings/cuda/addon.cc. Devices are identified by ordinal. */
export interface CudaAddon {
  /** Starts the driver and lists the devices, without creating a CUDA context. */
  start(): Promise<{ version: number; devices: CudaDevice[] }>;
  deviceTable(device: number): NativeTable;
  pinnedHostTable(): NativeTable;
  allocate(device: number, size: number): Promise<bigint>;
  free(device: number, address: bigint): Promise<void>;
  pin(device: number, address: bigint, size: number): Promise<void>;
  unpin(device: number, address: bigint): Promise<void>;
  mapIpc(device: number, handle: Uint8Array, offset: number, size: number): Promise<bigint>;
  mapSegments(device: number, segments: ForeignMemory['segments'], offset: number, size: number): Promise<bigint>;
  mapExternal(
    device: number,
    fd: number,
    size: number,
    dedicated: boolean,
  ): Promise<{ handle: Handle<'external'>; address: bigint }>;
  unmapExternal(buffer: Handle<'external'>): Promise<void>;
  /** Describes memory for another process to map. The descriptors in `segments`, if any, stay open until `unmapIpc`. */
  exportMemory(device: number, address: bigint): Pick<ForeignMemory, 'handle' | 'segments' | 'offset'>;
  /** Undoes `mapIpc` or `mapSegments`. */
  unmapIpc(device: number, address: bigint): Promise<void>;
  exportDmabuf(device: number, address: bigint, length: number): { fd: number; offset: number };
  flushIncomingWrites(device: number): Promise<void>;
  deltasPtx(): string;
  loadModule(device: number, code: Uint8Array): Promise<ModuleHandle>;
  unloadModule(module: ModuleHandle): Promise<void>;
  findKernel(module: ModuleHandle, name: string): NativeKernel;
  /** `shape` has seven numbers: the grid's x, y and z, the block's x, y and z, and the shared memory size in bytes. */
  launch(device: number, kernel: Handle<'kernel'>, shape: Uint32Array, args: Uint8Array): void;
  createSurface(device: number, rows: bigint, width: number, height: number, bytes: number): Promise<NativeSurface>;
  /**
   * `loadSurface` copies the `rows` buffer into the surface, and `storeSurface` copies the surface back to `rows`. Both
   * run in order with kernel launches.
   */
  loadSurface(surface: Handle<'surface'>): void;
  storeSurface(surface: Handle<'surface'>): void;
  destroySurface(surface: Handle<'surface'>): Promise<void>;
  recordEvent(device: number): Handle<'event'>;
  /** Occupies a background thread until the event completes. Call it only once per event. */
  waitForEvent(event: Handle<'event'>): Promise<void>;
}

export interface Cuda {
  readonly addon: CudaAddon;
  /** The newest CUDA that the driver supports, such as "12.4". */
  readonly version: string;
  readonly devices: readonly CudaDevice[];
}

export const DRIVER_FIX = 'Install NVIDIA driver 525 or later; in a container, start it with "--gpus all"';
const OLDEST_VERSION = 12000;

/** Starts CUDA, or throws UNAVAILABLE if there is no usable driver. The result's `devices` may be empty. */
export async function startCuda(): Promise<Cuda> {
  if (process.platform !== 'linux') {
    throw new FarbufError('UNAVAILABLE', 'CUDA needs Linux', { fix: 'Use another kind of memory on this machine' });
  }
  const addon = loadAddon<CudaAddon>('cuda');
  const { version: number, devices } = await addon.start().catch((cause: unknown) => {
    throw new FarbufError('UNAVAILABLE', messageOf(cause), { fix: DRIVER_FIX, cause });
  });
  const version = `${Math.floor(number / 1000)}.${(number % 1000) / 10}`;
  if (number < OLDEST_VERSION) {
    const reason = `the NVIDIA driver supports CUDA ${version} and farbuf needs 12.0`;
    throw new FarbufError('UNAVAILABLE', reason, { fix: DRIVER_FIX });
  }
  return { addon, version, devices };
}

export function noDevices(): FarbufError {
  const visible = process.env.CUDA_VISIBLE_DEVICES;
  return new FarbufError('UNAVAILABLE', 'the NVIDIA driver lists no GPU', {
    fix:
      visible === undefined
        ? 'Check that "nvidia-smi" lists one; in a container, start it with "--gpus all"'
        : `CUDA_VISIBLE_DEVICES is ${JSON.stringify(visible)}: unset it, or name a GPU that "nvidia-smi" lists`,
  });
}

export function deviceOf({ devices }: Cuda, kind: string): CudaDevice {
  const device = devices.find((each) => each.kind === kind);
  if (device) return device;
  throw new FarbufError('INVALID', `"${kind}" is not a CUDA device`, {
    fix: `Use ${devices.map((each) => each.kind).join(' or ')}`,
  });
}

/** The PCI address as it appears under /sys/bus/pci/devices. */
export function busIdOf(device: CudaDevice): string | undefined {
  return device.busId.toLowerCase() || undefined;
}
