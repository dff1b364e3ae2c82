import type { Settings } from '../config/settings.js';
import { formatSize } from '../config/size.js';
import { FarbufError } from '../errors.js';
import type { LocalMemory } from '../memory/memories.js';
import type { Region } from '../memory/region.js';
import { ignore } from '../waiting.js';

const DEFAULT_SHARE_OF_DEVICE = 0.8;
const LEFTOVER_MS = 3600_000;

/** A region that counts against the peers' memory quota. */
export interface Allotment {
  readonly region: Region;
  /** Gives the region's bytes back to the quota. Needed only if you freed `region` without calling `free` below. */
  unreserve(): void;
  free(): Promise<void>;
  /** Keeps the region so that a later copy to `name` can resume. It is freed after an hour, or when space runs out. */
  leave(name: string): void;
}

/** Tracks how much of each kind of memory peers may still allocate. */
export class Quota {
  private readonly used = new Map<LocalMemory, number>();
  private readonly leftovers = new Map<string, { region: Region; allotment: Allotment; expiry: NodeJS.Timeout }>();

  constructor(
    private readonly limits: Settings['limits'],
    /** Whether a kind of memory is exempt from `limits.memory`, and so is limited only by its free space. */
    private readonly isExempt: (memory: LocalMemory) => boolean,
  ) {}

  /** Returns how many more bytes peers may allocate. Regions that are kept for resuming a copy count as free. */
  room(memory: LocalMemory): number {
    let leftOver = 0;
    for (const { region } of this.leftovers.values()) if (region.memory === memory.kind.name) leftOver += region.size;
    return this.unused(memory) + leftOver;
  }

  /** Reserves `size` bytes and calls `allocate`. If space is short, first frees regions that were kept for resuming. */
  async allot(memory: LocalMemory, size: number, allocate: () => Promise<Region>): Promise<Allotment> {
    for (const [name, { region }] of this.leftovers) {
      if (size <= this.unused(memory)) break;
      if (region.memory === memory.kind.name) await this.resume(name)?.free();
    }
    if (size > this.left(memory)) throw this.shortage(memory, size, this.left(memory));
    const adjust = (by: number) => void this.used.set(memory, (this.used.get(memory) ?? 0) + by);
    let reserved = size;
    const unreserve = () => {
      adjust(-reserved);
      reserved = 0;
    };
    adjust(size);
    const region = await allocate().catch((error) => {
      unreserve();
      throw error;
    });
    const allotment: Allotment = {
      region,
      unreserve,
      free: () => region.free().then(unreserve),
      leave: (name) => {
        const drop = () => void this.resume(name)?.free().catch(ignore);
        drop();
        this.leftovers.set(name, { region, allotment, expiry: setTimeout(drop, LEFTOVER_MS).unref() });
      },
    };
    return allotment;
  }

  /** Removes and returns the region that `Allotment.leave` kept for this name, if it is still kept. */
  resume(name: string): Allotment | undefined {
    const { allotment, expiry } = this.leftovers.get(name) ?? {};
    clearTimeout(expiry);
    this.leftovers.delete(name);
    return allotment;
  }

  shortage(memory: LocalMemory, size: number, left: number): FarbufError {
    const exempt = this.isExempt(memory);
    const of = exempt ? '' : ` of ${formatSize(this.limit(memory))}`;
    return new FarbufError(
      'LIMIT',
      `${formatSize(size)} of ${memory.kind.name} memory is needed, and peers have ${formatSize(left)} left${of}`,
      { fix: `Remove something with "farbuf rm"${exempt ? '' : ', or raise limits.memory there'}` },
    );
  }

  private unused(memory: LocalMemory): number {
    return Math.max(Math.min(this.left(memory), memory.provider.available?.(memory.kind.name) ?? Infinity), 0);
  }

  private limit(memory: LocalMemory): number {
    if (this.isExempt(memory)) return Infinity;
    return this.limits.memory ?? Math.floor(memory.kind.capacity * DEFAULT_SHARE_OF_DEVICE);
  }

  private left(memory: LocalMemory): number {
    return this.limit(memory) - (this.used.get(memory) ?? 0);
  }
}
