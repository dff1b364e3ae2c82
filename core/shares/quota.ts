import type { Settings } from '../config/settings.js';
import { formatSize } from '../config/size.js';
import { FarbufError } from '../errors.js';
import type { LocalMemory } from '../memory/memories.js';

const DEFAULT_SHARE_OF_DEVICE = 0.8;

/** How much of each kind of memory peers may still take. */
export class Quota {
  private readonly used = new Map<LocalMemory, number>();

  constructor(
    private readonly limits: Settings['limits'],
    /** An exempt kind is limited only by its free memory. */
    private readonly isExempt: (memory: LocalMemory) => boolean,
  ) {}

  /** Bytes that fit both the limit and the provider's free memory. */
  room(memory: LocalMemory): number {
    return Math.max(Math.min(this.left(memory), memory.provider.available?.(memory.kind.name) ?? Infinity), 0);
  }

  /** Takes bytes from the quota, and returns a function that gives them back. */
  reserve(memory: LocalMemory, size: number): () => void {
    if (size > this.left(memory)) throw this.shortage(memory, size, this.left(memory));
    const adjust = (by: number) => void this.used.set(memory, (this.used.get(memory) ?? 0) + by);
    adjust(size);
    return () => adjust(-size);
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

  private limit(memory: LocalMemory): number {
    if (this.isExempt(memory)) return Infinity;
    return this.limits.memory ?? Math.floor(memory.kind.capacity * DEFAULT_SHARE_OF_DEVICE);
  }

  private left(memory: LocalMemory): number {
    return this.limit(memory) - (this.used.get(memory) ?? 0);
  }
}
