// Registers a range of memory with one NIC, by the first method that works.
import { randomInt } from 'node:crypto';
import { FarbufError, messageOf, type MemoryRange, type Registration } from '../../plugin.js';
import {
  addon,
  LOCAL_WRITE,
  RELAXED_ORDERING,
  REMOTE_READ,
  REMOTE_WRITE,
  WINDOW_BIND,
  type MemoryKeys,
} from './addon.js';
import { withDmabuf } from './dmabufs.js';
import { GPU_MEMORY_FIX, MEMLOCK_FIX } from './failures.js';
import { formatBytes, Machine } from './machine.js';
import type { Options } from './options.js';
import type { Nic } from './ports.js';

// Peers are told only an address's offset within a huge page. This hides real pointers but preserves alignment.
const HUGE_PAGE = 2n << 20n;

export const ACCESS = {
  source: 0,
  destination: LOCAL_WRITE,
  read: REMOTE_READ,
  write: LOCAL_WRITE | REMOTE_READ | REMOTE_WRITE,
  /** Peers cannot use this registration directly, but only through memory windows that are bound to it. */
  windows: LOCAL_WRITE | WINDOW_BIND,
} as const;

export type Use = keyof typeof ACCESS;

export interface Means extends Pick<Options, 'gpuRoutes' | 'relaxedOrdering'> {
  /** Gives peers a random base address, so that a revoked key stays useless even if the NIC reissues the same key. */
  readonly randomAddress?: boolean;
}

/** Settings for a host buffer that is polled while RDMA writes arrive. Those writes must land in order. */
const STRICT_HOST: Means = { gpuRoutes: [], relaxedOrdering: false };

export interface Stretch extends MemoryKeys {
  /** The offset in the allocation. */
  readonly offset: number;
  readonly length: number;
  readonly iova: bigint;
}

export interface Registered {
  readonly how: Registration;
  /** One registration, or several if the range is larger than the NIC can register at once. */
  readonly stretches: readonly Stretch[];
}

export async function deregister({ stretches }: Pick<Registered, 'stretches'>): Promise<void> {
  await Promise.all(stretches.map(({ handle }) => addon().deregister(handle)));
}

/** Tries each registration method in turn. If all fail, throws NO_PATH with each method's reason. */
export async function register(nic: Nic, span: MemoryRange, use: Use, means: Means): Promise<Registered> {
  const access = ACCESS[use] | (means.relaxedOrdering ? RELAXED_ORDERING : 0);
  const base = means.randomAddress ? BigInt(randomInt(2 ** 30)) * HUGE_PAGE : 0n;
  const { memory, length } = span;
  const reasons: string[] = [];
  let fix = memory.cpu ? 'Use memory from alloc() that is not backed by a file' : GPU_MEMORY_FIX;
  for (const method of memory.cpu ? (['host'] as const) : means.gpuRoutes) {
    try {
      const stretches = await registerBy(method, nic, span, access, base);
      return { how: reasons.length > 0 ? { route: method, reason: reasons.join('; ') } : { route: method }, stretches };
    } catch (error) {
      let reason = messageOf(error);
      const exhausted = error instanceof FarbufError && error.code === 'OUT_OF_MEMORY';
      const limit = exhausted && method !== 'dma-buf' ? (new Machine().lockLimit() ?? Infinity) : Infinity;
      if (limit < Infinity)
        [reason, fix] = [`${reason}, with locked memory limited to ${formatBytes(limit)}`, MEMLOCK_FIX];
      else if (exhausted)
        fix = memory.cpu ? 'Share less memory at once' : 'Share less at once, or enlarge BAR1: see "farbuf doctor"';
      reasons.push(memory.cpu ? reason : `${method}: ${reason}`);
    }
  }
  if (reasons.length === 0) [reasons[0], fix] = ['the option gpuRoutes is empty', 'Leave out that option'];
  const what = `${formatBytes(length)} of ${memory.name} memory`;
  throw new FarbufError('NO_PATH', `${nic.name} cannot reach ${what} (${reasons.join('; ')})`, { fix });
}

async function registerBy(
  method: 'host' | 'dma-buf' | 'peermem',
  nic: Nic,
  span: MemoryRange,
  access: number,
  base: bigint,
): Promise<Stretch[]> {
  const stretches: Stretch[] = [];
  const end = span.offset + span.length;
  try {
    for (let offset = span.offset; offset < end; offset += nic.largestRegistration) {
      const length = Math.min(nic.largestRegistration, end - offset);
      const registerAt = async (dmabuf: number, start: bigint) => {
        const iova = access & (REMOTE_READ | WINDOW_BIND) ? base + (start % HUGE_PAGE) : start;
        const keys = await addon().register(nic.handle, { dmabuf, start, length, iova, access });
        stretches.push({ ...keys, offset, length, iova });
      };
      if (method === 'dma-buf') await withDmabuf({ ...span, offset, length }, (fd, at) => registerAt(fd, BigInt(at)));
      else await registerAt(-1, addressOf(span.allocation, method) + BigInt(offset));
    }
    return stretches;
  } catch (error) {
    await deregister({ stretches });
    throw error;
  }
}

function addressOf({ address, peerMemory }: MemoryRange['allocation'], method: 'host' | 'peermem'): bigint {
  // Without `peerMemory`, a device address could be mistaken for unrelated host memory.
  if (address !== undefined && (method === 'host' || peerMemory)) return address;
  throw new Error('its provider gives no address that a NIC can use');
}

/** Picks the registration to report, preferring one that needed a fallback. */
export function summarize(all: readonly Pick<Registered, 'how'>[]): Registration | undefined {
  return (all.find(({ how }) => how.noWindow) ?? all.find(({ how }) => how.reason) ?? all[0])?.how;
}

/** A registered host buffer. Keep this object until it is deregistered, or the garbage collector frees the buffer. */
export interface Scratch extends Registered {
  readonly bytes: Buffer;
  readonly address: bigint;
  readonly span: MemoryRange;
}

/** Allocates a page-aligned host buffer for the plugin's own use, and registers it with `nic`. */
export async function registerScratch(nic: Nic, size: number, use: Use): Promise<Scratch> {
  const ALIGNMENT = 65536;
  const room = Buffer.alloc(size + ALIGNMENT);
  const skip = ALIGNMENT - Number(addon().addressOf(room) % BigInt(ALIGNMENT));
  const bytes = room.subarray(skip, skip + size);
  const address = addon().addressOf(bytes);
  const memory = { name: 'host', capacity: size, cpu: true, pcieLegs: 0 };
  const allocation = { address, bytes, free() {} };
  const span = { memory, allocation, offset: 0, length: size, size, beforeFree: () => () => {} };
  return { bytes, address, span, ...(await register(nic, span, use, STRICT_HOST)) };
}
