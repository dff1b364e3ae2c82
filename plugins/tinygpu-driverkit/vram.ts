import type { Extents } from '../../plugin.js';

/** One allocation of the card's own memory. */
export interface VramBlock {
  read(extents: Extents, host: Uint8Array): Promise<void>;
  write(extents: Extents, host: Uint8Array): Promise<void>;
  free(): void | Promise<void>;
}

/** An allocator for the card's own memory. */
export interface Vram {
  allocate(size: number): Promise<VramBlock>;
}

/** The top of VRAM is reserved for firmware. tinygrad reserves the same amount. */
export const RESERVED_BYTES = 64 * 2 ** 20;
