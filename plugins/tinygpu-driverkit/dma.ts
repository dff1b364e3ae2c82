// Host memory that the eGPU can access by DMA. It is pooled, since TinyGPU allows 128 allocations and never frees one.
import { FarbufError, type HostPages, type PageUser } from '../../plugin.js';
import { addon } from './addon.js';
import type { Client } from './client.js';
import { FreeList } from './free-list.js';
import { inMiB, MiB, roundUp } from './numbers.js';
import { SerialQueue } from './serial-queue.js';

/** The page size of Apple silicon, which Metal and RDMA require as alignment. */
export const PAGE = 16384;
const SMALLEST_POOL = 16 * MiB;
const LARGEST_SPARE_POOL = 1024 * MiB;
/** Use at most this many of the 128 allocations that TinyGPU allows, since tinygrad needs the rest. */
const MOST_POOLS = 48;
const MOST_SEGMENTS = 32;
const TABLE_BYTES = 8192;
const ZEROING_STEP = 16 * MiB;

export interface Pool {
  readonly id: number;
  readonly address: bigint;
  readonly size: number;
  readonly fd: number;
  /** The pool's scatter-gather list, as (bus address, length) pairs. */
  readonly segments: readonly (readonly [number, number])[];
}

export interface DmaPlace {
  readonly pool: Pool;
  readonly offset: number;
}

export interface DmaPages extends DmaPlace {
  readonly address: bigint;
  free(): void;
}

export const bytesAt = (address: bigint, size: number) => Buffer.from(addon().bufferOver(address, size));

/** Reads and then clears the scatter-gather list that TinyGPU writes at the start of newly allocated DMA pages. */
function takeSegments(address: bigint, size: number): Pool['segments'] {
  const table = bytesAt(address, TABLE_BYTES);
  const segments: [number, number][] = [];
  for (let at = 0; segments.length < MOST_SEGMENTS; at += 16) {
    const length = Number(table.readBigUInt64LE(at + 8));
    if (length === 0) break;
    segments.push([Number(table.readBigUInt64LE(at)), length]);
  }
  table.fill(0);
  const covered = segments.reduce((sum, [, length]) => sum + length, 0);
  if (covered >= size) return segments;
  throw new FarbufError('OUT_OF_MEMORY', `tinygpu: the card can reach only ${covered} of ${size} bytes of DMA memory`, {
    fix: 'Allocate smaller regions',
  });
}

export class DmaPools {
  readonly #pools: (Pool & { readonly list: FreeList; release(): Promise<void> })[] = [];
  readonly #serial = new SerialQueue();
  #slotsUsed = 0;

  constructor(
    private readonly client: Client,
    private readonly pages: HostPages,
    private readonly users: readonly PageUser[],
  ) {}

  async allocate(bytes: number): Promise<DmaPages> {
    const pages = await this.#serial.run(
      async () => this.#take(bytes) ?? (await this.#grow(bytes), this.#take(bytes)!),
    );
    for (let done = 0; done < bytes; done += ZEROING_STEP) {
      if (done > 0) await new Promise(setImmediate);
      bytesAt(pages.address + BigInt(done), Math.min(ZEROING_STEP, bytes - done)).fill(0);
    }
    return pages;
  }

  /** Returns the pool and offset of these bytes, or undefined if they are not DMA memory. */
  find(bytes: Uint8Array): DmaPlace | undefined {
    const address = addon().addressOf(bytes);
    const pool = this.#pools.find((it) => address >= it.address && address < it.address + BigInt(it.size));
    return pool && { pool, offset: Number(address - pool.address) };
  }

  close(): Promise<void> {
    return this.#serial.run(async () => {
      for (const pool of this.#pools.splice(0)) await pool.release();
    });
  }

  #take(bytes: number): DmaPages | undefined {
    for (const pool of this.#pools) {
      const stretch = pool.list.take(bytes);
      if (!stretch) continue;
      const { offset } = stretch;
      return { pool, offset, address: pool.address + BigInt(offset), free: () => pool.list.give(stretch) };
    }
    return undefined;
  }

  /** Adds a pool. TinyGPU allows few allocations, so this tries to double the total size, and falls back to `bytes`. */
  async #grow(bytes: number): Promise<void> {
    const total = this.#pools.reduce((sum, { size }) => sum + size, 0);
    const needed = roundUp(bytes, PAGE);
    const generous = Math.max(needed, SMALLEST_POOL, Math.min(total, LARGEST_SPARE_POOL));
    for (const size of this.#slotsUsed < MOST_POOLS ? new Set([generous, needed]) : []) {
      const granted = await this.client.allocateDma(size);
      if (granted) return this.#add(granted.fd, size);
    }
    throw new FarbufError(
      'OUT_OF_MEMORY',
      `tinygpu: no more DMA memory can be had: ${inMiB(needed)} is needed, and ${inMiB(total)} is held in ${this.#pools.length} pools`,
      { fix: 'Free other tinygpu-host regions, or restart the node, which alone gives pools back' },
    );
  }

  async #add(received: number, size: number): Promise<void> {
    const id = this.#slotsUsed++;
    let mapping: ReturnType<HostPages['map']> | undefined;
    try {
      const { address, fd, free } = (mapping = this.pages.map(received, 0, size));
      const segments = takeSegments(address, size);
      const withdrawals = this.users.map((user) => user.expose(address, size));
      const release = async () => {
        for (const withdraw of withdrawals) await withdraw();
        await free();
      };
      this.#pools.push({ id, address, size, fd: fd!, segments, list: new FreeList(size, PAGE), release });
    } catch (error) {
      await mapping?.free();
      throw error;
    } finally {
      addon().close(received);
    }
  }
}
