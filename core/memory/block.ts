import type { Allocation } from '../contracts/memory-provider.js';
import type { NativeRegion } from '../native/bindings.js';
import type { ActiveUses } from './active-uses.js';
import type { LocalMemory } from './memories.js';

/** The internal state behind a `Region`. */
export interface Block {
  readonly memory: LocalMemory;
  readonly allocation: Allocation;
  readonly native: NativeRegion;
  readonly size: number;
  readonly uses: ActiveUses;
  /** The types of IPC handle with which another process of this host can map the region. */
  readonly handles: readonly string[];
  readonly readOnly?: boolean;
  /** The caller's array, if the region came from `wrap`. */
  readonly wrapped?: Uint8Array;
  /** The ArrayBuffers that `Region.bytes` has returned. They are detached when the region is freed. */
  readonly buffers: Set<WeakRef<ArrayBuffer>>;
  /** Settles when no client process maps the memory any more. The memory stays allocated until then. */
  lent?: Promise<void>;
  free(): Promise<void>;
}

/** Returns the handle types that every one of the blocks supports. */
export function commonHandles(blocks: readonly Block[]): readonly string[] {
  const handles = blocks[0]?.handles ?? [];
  if (blocks.length === 1) return handles;
  return handles.filter((handle) => blocks.every((block) => block.handles.includes(handle)));
}
