import {
  FarbufError,
  type Allocation,
  type MemoryArgument,
  type SurfaceAllocation,
  type SurfaceShape,
} from '../../plugin.js';
import type { CudaAddon, CudaDevice, NativeSurface } from './addon.js';
import type { CudaMemory } from './memory.js';

/** The largest width or height that every supported GPU allows. */
const LARGEST_SIDE = 65536;
const ELEMENT_BYTES = [1, 2, 4, 8, 16];

const surfaces = new WeakMap<Allocation, NativeSurface>();

export async function createSurface(
  addon: CudaAddon,
  memory: CudaMemory,
  { kind, ordinal }: CudaDevice,
  { width, height, bytesPerElement = 4 }: SurfaceShape,
): Promise<SurfaceAllocation> {
  if (![width, height].every((side) => Number.isInteger(side) && side >= 1 && side <= LARGEST_SIDE))
    throw new FarbufError('INVALID', `a surface's width and height are whole numbers from 1 to ${LARGEST_SIDE}`);
  if (!ELEMENT_BYTES.includes(bytesPerElement))
    throw new FarbufError('INVALID', `bytesPerElement must be one of ${ELEMENT_BYTES.join(', ')}`);
  const bytesPerRow = width * bytesPerElement;
  const size = bytesPerRow * height;
  const rows = await memory.allocate(kind, size);
  try {
    const surface = await addon.createSurface(ordinal, rows.address as bigint, width, height, bytesPerElement);
    const allocation = { ...rows, free: () => addon.destroySurface(surface.handle).finally(() => rows.free()) };
    surfaces.set(allocation, surface);
    return { memory: kind, allocation, size, bytesPerRow, id: Number(surface.object) };
  } catch (error) {
    await rows.free();
    throw error;
  }
}

export function surfaceOf(device: CudaDevice, { memory, allocation }: MemoryArgument, position: number): NativeSurface {
  const surface = surfaces.get(allocation);
  if (surface && memory.name === device.kind) return surface;
  const what = surface ? `a surface of ${memory.name}, not ${device.kind}` : 'not a surface that a CUDA GPU made';
  throw new FarbufError('INVALID', `argument ${position} is ${what}`, {
    fix: `Make it with node.gpu('${device.kind}').surface()`,
  });
}
