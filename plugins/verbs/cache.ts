import type { Allocation, MemoryRange } from '../../plugin.js';
import type { Span } from './parts.js';
import type { Nic } from './ports.js';
import { deregister, register, type Means, type Registered } from './registration.js';

type CachedUse = 'source' | 'destination' | 'windows';

interface Entry {
  readonly nic: Nic;
  readonly use: CachedUse;
  readonly part: Span;
  readonly registering: Promise<Registered>;
  registered?: Registered;
  users: number;
  onIdle?: () => void;
  readonly withdrawals: Set<() => Promise<void>>;
  /** Resolves once the last user has released the entry and it is deregistered. */
  drop(): Promise<void>;
}

export interface CachedRegistration extends Registered {
  /** Callbacks that make the engine forget this registration's keys. They are awaited before deregistering. */
  readonly withdrawals: Set<() => Promise<void>>;
}

export interface HeldRegistration extends Registered, Partial<Pick<CachedRegistration, 'withdrawals'>> {
  release(): void | Promise<void>;
}

export const release = (held?: HeldRegistration) => held?.release();
export const releaseAll = (all: readonly (HeldRegistration | undefined)[]) => Promise.all(all.map(release));

const serves = (entry: Entry, nic: Nic, use: CachedUse) =>
  entry.nic === nic && (entry.use === use || (entry.use === 'destination' && use === 'source'));

/**
 * Caches registrations of parts of allocations. The keys of these registrations allow no remote access. Entries are
 * looked up by allocation, and are dropped before that allocation is freed. So a reused address never gets a stale key.
 */
export class RegistrationCache {
  readonly #entries = new Map<Allocation, Entry[]>();
  readonly #tooLarge = new WeakSet<Allocation>();

  constructor(private readonly means: Means) {}

  async acquirePart(nic: Nic, part: MemoryRange, use: CachedUse): Promise<HeldRegistration> {
    const entry = this.#find(nic, part, use) ?? this.#add(nic, part, use);
    entry.users++;
    const leave = () => void (--entry.users === 0 && entry.onIdle?.());
    try {
      entry.registered = await entry.registering;
      return { ...entry.registered, release: leave, withdrawals: entry.withdrawals };
    } catch (error) {
      leave();
      await entry.drop();
      throw error;
    }
  }

  /** Returns a cached registration of `part`. If `part` cannot be pinned, registers its sub-range `range` uncached. */
  async acquire(
    nic: Nic,
    { range, part }: { range: MemoryRange; part: MemoryRange },
    use: 'source' | 'destination',
  ): Promise<HeldRegistration> {
    if (!this.#tooLarge.has(range.allocation) || this.has(nic, part, use)) {
      const held = await this.acquirePart(nic, part, use).catch(() => undefined);
      if (held) return held;
    }
    const registered = await this.withRoom(() => register(nic, range, use, this.means));
    if (range.length < part.length) this.#tooLarge.add(range.allocation);
    return { ...registered, release: () => deregister(registered) };
  }

  has(nic: Nic, part: MemoryRange, use: CachedUse): boolean {
    return this.#find(nic, part, use) !== undefined;
  }

  /** Returns the allocation's cache entries that have finished registering and suit `use`. Their ranges may overlap. */
  resident(nic: Nic, allocation: Allocation, use: CachedUse): CachedRegistration[] {
    return (this.#entries.get(allocation) ?? []).flatMap((entry) =>
      entry.registered && serves(entry, nic, use) ? { ...entry.registered, withdrawals: entry.withdrawals } : [],
    );
  }

  /** Runs `attempt`. If it fails, frees pinning quota by dropping idle registrations, and retries once. */
  async withRoom<T>(attempt: () => Promise<T>): Promise<T> {
    try {
      return await attempt();
    } catch (error) {
      const idle = [...this.#entries.values()].flat().filter(({ users }) => users === 0);
      if (idle.length === 0) throw error;
      await Promise.all(idle.map((entry) => entry.drop()));
      return attempt();
    }
  }

  #find(nic: Nic, { allocation, offset, length }: MemoryRange, use: CachedUse): Entry | undefined {
    return this.#entries
      .get(allocation)
      ?.find((it) => serves(it, nic, use) && it.part.offset === offset && it.part.length === length);
  }

  #add(nic: Nic, part: MemoryRange, use: CachedUse): Entry {
    const { allocation } = part;
    let dropping: Promise<void> | undefined;
    const drop = async () => {
      const others = this.#entries.get(allocation)?.filter((other) => other !== entry) ?? [];
      if (others.length > 0) this.#entries.set(allocation, others);
      else this.#entries.delete(allocation);
      if (entry.users > 0) await new Promise<void>((resolve) => (entry.onIdle = resolve));
      await Promise.all([...entry.withdrawals].map((withdraw) => withdraw()));
      await entry.registering.then(deregister, () => {});
      forget();
    };
    const forget = part.beforeFree(() => entry.drop());
    const registering = register(nic, part, use, { ...this.means, randomAddress: true });
    const entry: Entry = {
      nic,
      use,
      part,
      registering,
      users: 0,
      withdrawals: new Set(),
      drop: () => (dropping ??= drop()),
    };
    this.#entries.set(allocation, [...(this.#entries.get(allocation) ?? []), entry]);
    return entry;
  }
}
