import type { Allocation } from '../contracts/memory-provider.js';
import type { NativeRegion } from '../native/bindings.js';
import type { ActiveUses } from './active-uses.js';
import type { LocalMemory } from './memories.js';

/** The core's record of a region. */
export interface Block {
  readonly memory: LocalMemory;
  readonly allocation: Allocation;
  readonly native: NativeRegion;
  readonly size: number;
  readonly uses: ActiveUses;
  /** The types of handle by which another process of this host can map it. */
  readonly handles: readonly string[];
  readonly readOnly?: boolean;
  /** The program's own array, if that is what the region aliases. */
  readonly wrapped?: Uint8Array;
  /** Buffers over the memory that were handed out. */
  readonly buffers: Set<WeakRef<ArrayBuffer>>;
  /** Settles when no client process maps the memory any more. Until then it stays allocated. */
  lent?: Promise<void>;
  free(): Promise<void>;
}

/** Returns the handle types that every one of the blocks supports. */
export function commonHandles(blocks: readonly Block[]): readonly string[] {
  const handles = blocks[0]?.handles ?? [];
  if (blocks.length === 1) return handles;
  return handles.filter((handle) => blocks.every((block) => block.handles.includes(handle)));
}
