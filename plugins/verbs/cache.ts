import type { Allocation, MemoryRange } from '../../plugin.js';
import type { Nic } from './ports.js';
import { deregister, register, type Means, type Registered } from './registration.js';

type LocalUse = 'source' | 'destination';

interface Entry {
  readonly nic: Nic;
  readonly use: LocalUse;
  readonly registered: Promise<Registered>;
  users: number;
  onIdle?: () => void;
  readonly withdrawals: Set<() => Promise<void>>;
  /** Resolves once the last user has released the entry and it is deregistered. */
  drop(): Promise<void>;
}

export interface HeldRegistration extends Registered {
  release(): void | Promise<void>;
  /** Set if it is cached and covers the whole allocation. These are awaited before it is deregistered. */
  readonly withdrawals?: Set<() => Promise<void>>;
}

/**
 * Caches registrations for the local end of copies; peers cannot use them. Entries are keyed by allocation, not
 * address, and dropped before it is freed, so a reused address never gets a stale key.
 */
export class RegistrationCache {
  readonly #entries = new Map<Allocation, Entry[]>();
  readonly #tooLarge = new WeakSet<Allocation>();

  constructor(private readonly means: Means) {}

  /** Uses a cached registration of the whole allocation if possible, or else a temporary one of the range. */
  async acquire(nic: Nic, range: MemoryRange, use: LocalUse): Promise<HeldRegistration> {
    if (!this.#tooLarge.has(range.allocation)) {
      const entry = this.#find(nic, range, use) ?? this.#add(nic, range, use);
      entry.users++;
      const release = () => void (--entry.users === 0 && entry.onIdle?.());
      try {
        return { ...(await entry.registered), release, withdrawals: entry.withdrawals };
      } catch {
        release();
        await entry.drop();
      }
    }
    const registered = await this.withRoom(() => register(nic, range, use, this.means));
    if (range.length < range.size) this.#tooLarge.add(range.allocation);
    return { ...registered, release: () => deregister(registered) };
  }

  /** Runs `attempt`. If it fails, drops idle registrations, which count against the same limits, and retries once. */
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

  #find(nic: Nic, { allocation }: MemoryRange, use: LocalUse): Entry | undefined {
    return this.#entries.get(allocation)?.find((it) => it.nic === nic && (it.use === use || it.use === 'destination'));
  }

  #add(nic: Nic, range: MemoryRange, use: LocalUse): Entry {
    const { allocation } = range;
    let dropping: Promise<void> | undefined;
    const drop = async () => {
      const others = this.#entries.get(allocation)?.filter((other) => other !== entry) ?? [];
      if (others.length > 0) this.#entries.set(allocation, others);
      else this.#entries.delete(allocation);
      if (entry.users > 0) await new Promise<void>((resolve) => (entry.onIdle = resolve));
      await Promise.all([...entry.withdrawals].map((withdraw) => withdraw()));
      await entry.registered.then(deregister, () => {});
      forget();
    };
    const forget = range.beforeFree(() => entry.drop());
    const registered = register(nic, { ...range, offset: 0, length: range.size }, use, this.means);
    const entry: Entry = { nic, use, registered, users: 0, withdrawals: new Set(), drop: () => (dropping ??= drop()) };
    this.#entries.set(allocation, [...(this.#entries.get(allocation) ?? []), entry]);
    return entry;
  }
}
