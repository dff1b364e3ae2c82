import { FarbufError, type Allocation } from '../../plugin.js';
import { roundUp } from './metal.js';

/** The page size of Apple silicon. */
export const PAGE = 16 << 10;
const SMALLEST_ARENA = 32 << 20;

/** A large mapping that an RDMA device registers as a whole. */
export type Backing = Allocation & { readonly address: bigint };

export interface ArenaSource {
  create(size: number): Promise<Backing>;
  /** Whether `create` returns zero-filled memory. */
  readonly zeroed: boolean;
  zero(address: bigint, size: number): Promise<void>;
}

export interface Carved {
  readonly backing: Backing;
  readonly offset: number;
  readonly size: number;
  free(): Promise<void>;
}

interface Gap {
  start: number;
  end: number;
}

interface Arena {
  readonly backing: Backing;
  readonly size: number;
  /** Free ranges, sorted and never adjacent. */
  readonly gaps: Gap[];
  /** Bytes from this offset on have never been allocated, and are still zero. */
  untouched: number;
}

/**
 * Carves allocations from a few large mappings (arenas), since a Thunderbolt device allows only about 100
 * registrations. Each new arena adds at least a quarter to the total size, so their number grows logarithmically.
 */
export class Arenas {
  readonly #arenas = new Set<Arena>();
  #turn: Promise<unknown> = Promise.resolve();
  #closed = false;

  constructor(private readonly source: ArenaSource) {}

  async allocate(bytes: number): Promise<Carved> {
    const size = roundUp(bytes, PAGE);
    // Allocate one at a time. Otherwise concurrent allocations could each create a new arena.
    const placing = this.#turn.then(async () => this.#take(size) ?? this.#take(size, [await this.#grow(size)])!);
    this.#turn = Promise.allSettled([placing]);
    const { arena, offset, dirty } = await placing;
    if (dirty > 0) await this.source.zero(arena.backing.address + BigInt(offset), dirty);
    return { backing: arena.backing, offset, size, free: () => this.#giveBack(arena, offset, offset + size) };
  }

  /** Frees the empty arenas now. Each remaining arena is freed along with its last allocation. */
  async close(): Promise<void> {
    this.#closed = true;
    await this.#turn;
    for (const arena of this.#arenas) await this.#dropIfUnused(arena);
  }

  #take(size: number, arenas: Iterable<Arena> = this.#arenas) {
    for (const arena of arenas) {
      const gap = arena.gaps.find(({ start, end }) => end - start >= size);
      if (!gap) continue;
      const offset = gap.start;
      gap.start += size;
      if (gap.start === gap.end) arena.gaps.splice(arena.gaps.indexOf(gap), 1);
      const dirty = Math.min(size, arena.untouched - offset);
      arena.untouched = Math.max(arena.untouched, offset + size);
      return { arena, offset, dirty };
    }
    return undefined;
  }

  async #grow(needed: number): Promise<Arena> {
    const total = [...this.#arenas].reduce((sum, { size }) => sum + size, 0);
    for (let size = Math.max(needed, SMALLEST_ARENA, roundUp(total / 4, PAGE)); ;) {
      try {
        const backing = await this.source.create(size);
        const arena = { backing, size, gaps: [{ start: 0, end: size }], untouched: this.source.zeroed ? 0 : size };
        this.#arenas.add(arena);
        return arena;
      } catch (error) {
        if (size === needed || !(error instanceof FarbufError && error.code === 'OUT_OF_MEMORY')) throw error;
        size = Math.max(needed, roundUp(size / 2, PAGE));
      }
    }
  }

  async #giveBack(arena: Arena, start: number, end: number): Promise<void> {
    const { gaps } = arena;
    const next = gaps.findLastIndex((gap) => gap.start < start) + 1;
    const before = gaps[next - 1]?.end === start ? gaps[next - 1] : undefined;
    const after = gaps[next]?.start === end ? gaps[next] : undefined;
    const merged = { start: before?.start ?? start, end: after?.end ?? end };
    gaps.splice(before ? next - 1 : next, Number(!!before) + Number(!!after), merged);
    // Keep the last remaining arena if it is small, so that an allocate-and-free loop does not keep registering memory.
    if (this.#closed || this.#arenas.size > 1 || arena.size > SMALLEST_ARENA) await this.#dropIfUnused(arena);
  }

  async #dropIfUnused(arena: Arena): Promise<void> {
    const [gap] = arena.gaps;
    if (gap && gap.end - gap.start === arena.size && this.#arenas.delete(arena)) await arena.backing.free();
  }
}
