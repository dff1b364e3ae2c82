// The Metal addon's functions, as native/bindings/metal defines them.
import { FarbufError, loadAddon, messageOf } from '../../plugin.js';

/** The command queue's capacity (Metal's default is 64). Metal blocks a thread that submits work to a full queue. */
export const QUEUE_DEPTH = 256;

declare const brand: unique symbol;
type Handle<Name> = { readonly [brand]: Name };

/** A handle to a Metal buffer, library or pipeline, valid until it is passed to `MetalAddon.release`. */
export type MetalObject = Handle<'object'>;
export type Work = Handle<'work'>;

export interface BufferPlace {
  readonly buffer: MetalObject;
  readonly offset: number;
}

export interface NativeSurface {
  readonly handle: Handle<'surface'>;
  readonly address: bigint;
  readonly size: number;
  readonly bytesPerRow: number;
  readonly id: number;
}

export interface MetalDevice {
  readonly model: string;
  readonly unified: boolean;
  readonly registryId: string;
  readonly workingSet: number;
  readonly largestBuffer: number;
  wrap(address: bigint, size: number): MetalObject;
  compile(source: string): Promise<MetalObject>;
  pipeline(library: MetalObject, name: string): MetalObject;
  /** `shape` holds the grid's x, y and z, the block's x, y and z, and the bytes of threadgroup memory. */
  launch(pipeline: MetalObject, shape: Uint32Array, args: (BufferPlace | Uint8Array)[]): Work;
  blit(from: BufferPlace, to: BufferPlace, size: number): Work;
  /** Resolves when the work has finished. Call it exactly once for each `Work`, in submission order. */
  wait(work: Work): Promise<void>;
  close(): void;
}

export interface MetalAddon {
  readonly pageBytes: number;
  openDevice(queueDepth: number): MetalDevice;
  release(object: MetalObject): void;
  contents(buffer: MetalObject): bigint;
  createSurface(properties: Record<`kIOSurface${string}`, number>): Promise<NativeSurface>;
  releaseSurface(surface: NativeSurface['handle']): void;
  zero(address: bigint, size: number): Promise<void>;
  /** Wraps the memory without copying. Do not use the buffer after the memory is freed. */
  view(address: bigint, size: number): ArrayBuffer;
}

export interface Metal {
  readonly addon: MetalAddon;
  readonly device: MetalDevice;
}

export function openMetal(): Metal {
  let metal: Metal;
  try {
    const addon = loadAddon<MetalAddon>('metal');
    metal = { addon, device: addon.openDevice(QUEUE_DEPTH) };
  } catch (error) {
    if (process.platform !== 'darwin') throw unavailable('it needs macOS', 'None is needed on this system');
    const fix = (error instanceof FarbufError && error.fix) || 'Run on a Mac whose GPU this process may use';
    throw unavailable(messageOf(error), fix);
  }
  if (metal.device.unified) return metal;
  metal.device.close();
  throw unavailable(`${metal.device.model} has no unified memory`, 'Use a Mac with Apple silicon');
}

function unavailable(reason: string, fix: string): FarbufError {
  return new FarbufError('UNAVAILABLE', reason, { fix });
}

export function roundUp(size: number, unit: number): number {
  return Math.ceil(size / unit) * unit;
}
