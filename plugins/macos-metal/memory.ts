import {
  FarbufError,
  type Allocation,
  type HostPages,
  type MemoryKind,
  type MemoryProvider,
  type PageUser,
  type SurfaceAllocation,
  type SurfaceShape,
} from '../../plugin.js';
import { Arenas, PAGE, type Backing } from './arenas.js';
import { roundUp, type Metal, type MetalObject, type NativeSurface } from './metal.js';

export const METAL = 'metal';
export const IOSURFACE = 'iosurface';

const DLPACK_CPU = 1;
const LARGEST_SIDE = 65536;

/** Provides `metal` and `iosurface` memory, whose pages the CPU, the GPU and the RDMA devices all access directly. */
export class MetalMemory implements MemoryProvider {
  readonly name = METAL;
  readonly #arenas: Record<string, Arenas>;
  readonly #buffers = new WeakMap<Allocation, { readonly size: number; buffer?: MetalObject }>();
  #allocated = 0;

  constructor(
    private readonly metal: Metal,
    pages: HostPages,
    private readonly expose: PageUser['expose'] = () => () => {},
  ) {
    const { zero } = metal.addon;
    const shared = async (size: number) => this.#exposed(await pages.allocate(size), size);
    const surface = async (size: number) =>
      this.#backing(await metal.addon.createSurface({ kIOSurfaceAllocSize: size }));
    this.#arenas = {
      [METAL]: new Arenas({ create: shared, zeroed: true, zero }),
      [IOSURFACE]: new Arenas({ create: surface, zeroed: false, zero }),
    };
  }

  kinds(): readonly MemoryKind[] {
    const { workingSet, registryId } = this.metal.device;
    // Export as CPU memory: DLPack's Metal device type expects an MTLBuffer as its pointer, and we pass an address.
    const dlpack = { deviceType: DLPACK_CPU, deviceId: 0 };
    const common = { capacity: workingSet, cpu: true, pcieLegs: 0, deviceId: `metal-${registryId}`, dlpack };
    return [METAL, IOSURFACE].map((name) => ({ name, ...common }));
  }

  allocate(kind: string, bytes: number): Promise<Allocation> {
    return this.#counted(roundUp(bytes, PAGE), async () => {
      const { backing, offset, free } = await this.#arenas[kind]!.allocate(bytes);
      const arena = backing.fd === undefined ? undefined : { fd: backing.fd, offset };
      return { address: backing.address + BigInt(offset), arena, free };
    });
  }

  /** Creates a two-dimensional IOSurface, for code that takes images. No other allocation shares the surface. */
  async surface({ width, height, bytesPerElement = 4, pixelFormat }: SurfaceShape): Promise<SurfaceAllocation> {
    if (!isWhole(width, 1, LARGEST_SIDE) || !isWhole(height, 1, LARGEST_SIDE) || !isWhole(bytesPerElement, 1, 16)) {
      throw new FarbufError('INVALID', `a surface has sides of 1 to ${LARGEST_SIDE} elements, of 1 to 16 bytes each`);
    }
    if (pixelFormat !== undefined && !(typeof pixelFormat === 'string' && /^[ -~]{4}$/.test(pixelFormat))) {
      throw new FarbufError('INVALID', 'a pixel format is four characters, such as "BGRA"');
    }
    const { addon } = this.metal;
    const surface = await addon.createSurface({
      kIOSurfaceWidth: width,
      kIOSurfaceHeight: height,
      kIOSurfaceBytesPerElement: bytesPerElement,
      ...(pixelFormat && { kIOSurfacePixelFormat: Buffer.from(pixelFormat).readUInt32BE() }),
    });
    const backing = this.#backing(surface);
    try {
      const allocation = await this.#counted(roundUp(surface.size, addon.pageBytes), async () => {
        await addon.zero(surface.address, surface.size);
        return backing;
      });
      const { id, bytesPerRow } = surface;
      return { memory: IOSURFACE, allocation, size: bytesPerRow * height, id, bytesPerRow };
    } catch (error) {
      await backing.free();
      throw error;
    }
  }

  /** Returns the Metal buffer over an allocation. Undefined if the allocation is too large or is another provider's. */
  bufferOf(allocation: Allocation): MetalObject | undefined {
    const { device } = this.metal;
    const entry = this.#buffers.get(allocation);
    if (!entry || entry.size > device.largestBuffer) return undefined;
    return (entry.buffer ??= device.wrap(allocation.address!, entry.size));
  }

  async close(): Promise<void> {
    for (const arenas of Object.values(this.#arenas)) await arenas.close();
  }

  /** Allocates only within Metal's recommended working set size. Exceeding it is suspected of panicking the Mac. */
  async #counted(size: number, make: () => Promise<Allocation>): Promise<Allocation> {
    const left = this.metal.device.workingSet - this.#allocated;
    if (size > left) {
      const reason = `${size} bytes are needed, and ${left} of the GPU's working set are left`;
      const fix = 'Free other regions, or raise the sysctl iogpu.wired_limit_mb';
      throw new FarbufError('OUT_OF_MEMORY', reason, { fix });
    }
    this.#allocated += size;
    const made = await make().catch((error: unknown) => {
      this.#allocated -= size;
      throw error;
    });
    const entry: { size: number; buffer?: MetalObject } = { size };
    const free = async () => {
      if (entry.buffer) this.metal.addon.release(entry.buffer);
      await made.free();
      this.#allocated -= size;
    };
    const allocation = { ...made, free };
    this.#buffers.set(allocation, entry);
    return allocation;
  }

  #backing({ handle, address, size }: NativeSurface): Backing {
    const { addon } = this.metal;
    return this.#exposed({ address, free: () => addon.releaseSurface(handle) }, roundUp(size, addon.pageBytes));
  }

  #exposed(backing: Backing, size: number): Backing {
    const withdraw = this.expose(backing.address, size);
    const free = async () => {
      await withdraw();
      await backing.free();
    };
    return { ...backing, free };
  }
}

export function isWhole(value: unknown, lowest: number, highest: number): value is number {
  return Number.isInteger(value) && (value as number) >= lowest && (value as number) <= highest;
}
