import {
  FarbufError,
  z,
  type Grant,
  type Json,
  type KeptLocalKey,
  type KeyTable,
  type MemoryRange,
  type Move,
  type NativeTable,
  type OneSidedLink,
  type Registration,
} from '../../plugin.js';
import { addon, type Job, type PumpHandle } from './addon.js';
import type { HeldRegistration, RegistrationCache } from './cache.js';
import type { OpenRail } from './connect.js';
import { explained } from './failures.js';
import { forPeer, keptKey, localTable, parsed, remoteStretches, remoteTable } from './keys.js';
import type { Options } from './options.js';
import type { Nic } from './ports.js';
import { deregister, register, type Registered } from './registration.js';

/** How long a cancelled move may take to drain before its queue pairs are destroyed instead. */
const DRAIN_MS = 250;
const PINNING_REPORT_MS = 100;

const cancelled = () => new FarbufError('ABORTED', 'the copy was cancelled', { fenced: true });

/** A share's key: for each rail, its registered stretches, or null if the owner's NIC did not register it. */
const wireKey = z.array(remoteStretches.nullable());

/** What all of a node's links share. */
export interface Resources {
  readonly options: Options;
  readonly cache: RegistrationCache;
  /** Returns the NICs nearest to the given PCI device. */
  nearest(busId: string, nics: readonly Nic[]): readonly Nic[];
}

/** Calls `obtain` for each range. If one call fails, undoes the others. */
export async function obtainEach<T>(
  ranges: readonly MemoryRange[],
  obtain: (range: MemoryRange) => Promise<T>,
  undo: (obtained: T) => unknown,
): Promise<T[]> {
  const obtained: T[] = [];
  try {
    for (const range of ranges) obtained.push(await obtain(range));
    return obtained;
  } catch (error) {
    await Promise.all(obtained.map(undo));
    throw error;
  }
}

/** Calls `obtain` for each range on each NIC. NICs that fail are left out; throws if all do. */
async function onEachNic<T>(
  nics: readonly Nic[],
  ranges: readonly MemoryRange[],
  obtain: (nic: Nic, range: MemoryRange) => Promise<T>,
  undo: (obtained: T) => unknown,
): Promise<Map<Nic, T[]>> {
  const byNic = new Map<Nic, T[]>();
  let firstError: unknown;
  for (const nic of nics) {
    try {
      byNic.set(nic, await obtainEach(ranges, (range) => obtain(nic, range), undo));
    } catch (error) {
      firstError ??= error;
    }
  }
  if (byNic.size === 0) throw firstError;
  return byNic;
}

/**
 * Waits for a move's registrations. Pinning can take many seconds, which is no stall. Nothing is posted yet, so a
 * cancel returns at once, and what is pinned afterwards is released.
 */
export function whilePinning<T>(move: Move, pinning: Promise<T>, release: (pinned: T) => unknown): Promise<T> {
  const { signal } = move;
  return new Promise((resolve, reject) => {
    const timer = setInterval(() => move.progress(), PINNING_REPORT_MS);
    const cancel = () => {
      clearInterval(timer);
      reject(cancelled());
    };
    if (signal.aborted) cancel();
    signal.addEventListener('abort', cancel);
    pinning
      .then((pinned) => (signal.aborted ? release(pinned) : resolve(pinned)))
      .catch(reject)
      .finally(() => {
        clearInterval(timer);
        signal.removeEventListener('abort', cancel);
      });
  });
}

/** Picks the registration to report, preferring one that needed a fallback. */
export function summarize(registrations: readonly Registered[]): Registration | undefined {
  return (registrations.find(({ how }) => how.reason) ?? registrations[0])?.how;
}

export class VerbsLink implements OneSidedLink {
  readonly type = 'one-sided';
  readonly poster: NativeTable;
  readonly #pump: PumpHandle;
  readonly #moves = new Set<Move>();
  readonly #tables = new WeakMap<object, (KeyTable | null)[]>();

  constructor(
    private readonly rails: readonly OpenRail[],
    private readonly resources: Resources,
  ) {
    const progress = () => this.#moves.forEach((move) => move.progress());
    this.#pump = addon().startPump(
      rails.map(({ handle }) => handle),
      progress,
    );
    this.poster = addon().posterTable(this.#pump);
  }

  async grant(ranges: readonly MemoryRange[], access: 'read' | 'write'): Promise<Grant> {
    const { cache, options } = this.resources;
    const open = (nic: Nic, range: MemoryRange) => cache.withRoom(() => register(nic, range, access, options));
    const byNic = await onEachNic(this.#nicsFor(ranges, this.rails), ranges, open, deregister);
    const all = [...byNic.values()].flat();
    const granted = all.flatMap(({ stretches }) => stretches);
    return {
      key: this.rails.map(({ nic }) => byNic.get(nic)?.flatMap(({ stretches }) => forPeer(stretches)) ?? null),
      registration: summarize(all),
      revoke: () => deregister({ stretches: granted }),
      table: addon().grantTable(granted.map(({ handle }) => handle)),
    };
  }

  async move(move: Move): Promise<Registration | undefined> {
    const { ranges, local, remote } = move;
    const writes = move.op === 'write';
    const tables = this.#tablesOf(move.key);
    const nics = this.#nicsFor(
      ranges,
      this.rails.filter((_, rail) => tables[rail]),
    );
    const acquire = (nic: Nic, range: MemoryRange) =>
      this.resources.cache.acquire(nic, range, writes ? 'source' : 'destination');
    const release = (it: HeldRegistration) => it.release();
    const releaseAll = (pinned: Map<Nic, HeldRegistration[]>) => Promise.all([...pinned.values()].flat().map(release));
    const byNic = await whilePinning(move, onEachNic(nics, ranges, acquire, release), releaseAll);
    const held = [...byNic.values()].flat();
    try {
      const railKeys = this.rails.flatMap(({ nic }, rail) => {
        const [ours, theirs] = [byNic.get(nic), tables[rail]];
        return ours && theirs ? [{ rail, local: localTable(ranges, ours), remote: theirs }] : [];
      });
      await this.#run({ writes, localIsHost: ranges.every(({ memory }) => memory.cpu), local, remote, railKeys }, move);
      if (held.every(({ withdrawals }) => withdrawals)) {
        const keys = ranges.map((range, index) => this.#keptKey(range, (nic) => byNic.get(nic)?.[index]));
        move.keep?.(keptKey(tables), keys);
      }
      return summarize(held);
    } finally {
      await releaseAll(byNic);
    }
  }

  async close(): Promise<void> {
    await addon().stopPump(this.#pump);
    await Promise.all(this.rails.map(({ handle }) => addon().closeRail(handle)));
  }

  async #run(job: Job, move: Move): Promise<void> {
    const { signal } = move;
    if (signal.aborted) throw cancelled();
    const { handle, done } = addon().submit(this.#pump, job);
    let timer: NodeJS.Timeout | undefined;
    const cancel = () => {
      addon().cancel(this.#pump, handle);
      timer = setTimeout(() => addon().sever(this.#pump, 'a cancelled copy did not drain'), DRAIN_MS);
    };
    signal.addEventListener('abort', cancel);
    this.#moves.add(move);
    try {
      await done;
    } catch (error) {
      const { code } = error as FarbufError;
      throw code === 'ABORTED' ? cancelled() : explained(error, code);
    } finally {
      clearTimeout(timer);
      this.#moves.delete(move);
      signal.removeEventListener('abort', cancel);
    }
  }

  #keptKey(range: MemoryRange, heldOn: (nic: Nic) => HeldRegistration | undefined): KeptLocalKey {
    const byRail = this.rails.map(({ nic }) => heldOn(nic));
    const held = byRail.filter((it) => it !== undefined);
    const whole = { ...range, offset: 0, length: range.size };
    const tables = byRail.map((it) => it && localTable([whole], [it]));
    return {
      words: keptKey(tables, range.memory.cpu),
      registration: summarize(held),
      beforeEnd(withdraw) {
        for (const { withdrawals } of held) withdrawals?.add(withdraw);
        return () => held.forEach(({ withdrawals }) => withdrawals?.delete(withdraw));
      },
    };
  }

  #nicsFor(ranges: readonly MemoryRange[], rails: readonly OpenRail[]): readonly Nic[] {
    const nics = [...new Set(rails.map(({ nic }) => nic))];
    const busId = ranges[0]?.memory.busId;
    return busId && nics.length > 1 && this.resources.options.nearest ? this.resources.nearest(busId, nics) : nics;
  }

  #tablesOf(key: Json): (KeyTable | null)[] {
    let tables = this.#tables.get(key as object);
    if (!tables) {
      const usable = wireKey.length(this.rails.length).refine((rails) => rails.some(Boolean));
      tables = parsed(usable, key).map((stretches) => stretches && remoteTable(stretches));
      this.#tables.set(key as object, tables);
    }
    return tables;
  }
}
