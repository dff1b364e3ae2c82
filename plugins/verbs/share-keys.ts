// The RDMA keys that this node has issued to one peer for one share. They are created on demand.
import {
  FarbufError,
  ignore,
  messageOf,
  type Extents,
  type GrantedShare,
  type MemoryRange,
  type NativeTable,
  type Registration,
} from '../../plugin.js';
import { addon, REMOTE_READ, REMOTE_WRITE, type GrantHandle } from './addon.js';
import type { OpenRail } from './attempt.js';
import type { HeldRegistration } from './cache.js';
import { forPeer, type RemoteStretches } from './keys.js';
import { cutsOf, overlap, partBytes, refuseGaps, totalOf, touched, within, type Cut } from './parts.js';
import type { Nic } from './ports.js';
import { deregister, register, summarize } from './registration.js';
import type { Resources } from './resources.js';
import type { Binders } from './windows.js';

const RETRY_WINDOWS_MS = 30_000;

interface Keyed {
  readonly how: Registration;
  readonly stretches: RemoteStretches;
}

/** The last failure to make memory windows, by allocation and NIC. Retrying is costly, so it is done only rarely. */
const failures = new WeakMap<MemoryRange['allocation'], Map<Nic, { reason: string; at: number }>>();

function whyNoWindows(nic: Nic, { part }: Cut): string | undefined {
  if (!nic.hasWindows) return `${nic.name} has no memory windows`;
  // Soft-RoCE checks accesses against a window's parent registration, so a window would expose that whole registration.
  if (nic.isSoftRoce) return 'Soft-RoCE does not enforce the bounds of a memory window';
  const failure = failures.get(part.allocation)?.get(nic);
  return failure && performance.now() - failure.at < RETRY_WINDOWS_MS ? failure.reason : undefined;
}

/**
 * One peer's RDMA keys to one share. For a lease or a share with gaps, each key is a memory window onto a cached
 * registration, which avoids pinning the memory twice. For any other share, or if a window cannot be made, the share's
 * bytes get their own registrations.
 */
export class ShareKeys {
  readonly table: NativeTable;
  readonly #grant: GrantHandle;
  readonly #cuts: readonly Cut[];
  readonly #wantsWindows: boolean;
  readonly #keyed = new Map<Nic, Map<Cut, Keyed>>();
  readonly #held: HeldRegistration[] = [];
  /** The tail of each NIC's queue of work. Keys are made serially, so that no bytes get two keys on one NIC. */
  readonly #lastStep = new Map<Nic, Promise<void>>();
  #revoked = false;

  constructor(
    readonly ranges: readonly MemoryRange[],
    private readonly access: 'read' | 'write',
    private readonly share: GrantedShare,
    private readonly resources: Resources,
    private readonly binders: Binders,
  ) {
    const { exactPieces, exposeGaps } = resources.options;
    const spanned = cutsOf(ranges);
    const exact = share.pieces <= exactPieces;
    this.#cuts = exact ? within(spanned, share.extents()) : spanned;
    if (!exact && !exposeGaps) refuseGaps(ranges, share, 'Raise the option exactPieces, or set exposeGaps');
    this.#wantsWindows = share.lease || share.pieces > ranges.length;
    ({ handle: this.#grant, table: this.table } = addon().createGrant());
  }

  /** Whether making keys to the whole share on `nic` would pin no more than `partBytes`. */
  isCheapOn(nic: Nic): boolean {
    const costs = this.#cuts.map((cut) => {
      if (!this.#wantsWindows || whyNoWindows(nic, cut)) return cut.range;
      return this.resources.cache.has(nic, cut.part, 'windows') ? { length: 0 } : cut.part;
    });
    return totalOf([...new Set(costs)]) <= partBytes((this.ranges[0] as MemoryRange).memory);
  }

  /** Makes any keys that the rail's NIC still lacks for `extents`, which defaults to the whole share. */
  async open(rail: OpenRail, extents?: Extents): Promise<void> {
    const { nic } = rail;
    const keyed = this.#keyed.get(nic) ?? new Map<Cut, Keyed>();
    this.#keyed.set(nic, keyed);
    const wanted = (extents ? touched(this.#cuts, extents) : this.#cuts).filter((cut) => !keyed.has(cut));
    if (this.#wantsWindows) await this.#openWindows(rail, wanted, keyed);
    for (const cut of wanted) {
      if (!keyed.has(cut)) await this.#step(nic, () => this.#registerAlone(nic, cut, keyed));
    }
  }

  /** Returns the share's key table on `nic`. Gaps between pieces, and bytes with no key yet, are zero entries. */
  tableOn(nic: Nic): RemoteStretches {
    const table: RemoteStretches = [];
    let end = 0;
    for (const cut of this.#cuts) {
      if (cut.offset > end) table.push([0, cut.offset - end, 0]);
      table.push(...(this.#keyed.get(nic)?.get(cut)?.stretches ?? [[0, cut.length, 0]]));
      end = cut.offset + cut.length;
    }
    return table;
  }

  get registration(): Registration | undefined {
    return summarize([...this.#keyed.values()].flatMap((keyed) => [...keyed.values()]));
  }

  async revoke(): Promise<void> {
    this.#revoked = true;
    await addon().revokeGrant(this.#grant);
    await Promise.all(this.#lastStep.values());
    for (const held of this.#held.splice(0)) await held.release();
  }

  #checkLive(): void {
    if (this.#revoked) throw new FarbufError('STALE', 'the share was revoked');
  }

  #step(nic: Nic, work: () => Promise<void>): Promise<void> {
    const step = Promise.resolve(this.#lastStep.get(nic)).then(() => (this.#checkLive(), work()));
    this.#lastStep.set(nic, step.catch(ignore));
    return step;
  }

  async #registerAlone(nic: Nic, cut: Cut, keyed: Map<Cut, Keyed>): Promise<void> {
    if (keyed.has(cut)) return;
    const { cache, options } = this.resources;
    const { lease } = this.share;
    const noWindow = lease && whyNoWindows(nic, cut);
    const means = { ...options, randomAddress: lease };
    const { how, stretches } = await cache.withRoom(() => register(nic, cut.range, this.access, means));
    try {
      for (const { handle } of stretches) addon().grantRegistration(this.#grant, handle);
    } catch (error) {
      await deregister({ stretches });
      throw error;
    }
    keyed.set(cut, { how: noWindow ? { ...how, noWindow } : how, stretches: forPeer(stretches) });
  }

  /** Binds a memory window for each range in `cuts`. The caller must register any range that gets no window. */
  async #openWindows(rail: OpenRail, cuts: readonly Cut[], keyed: Map<Cut, Keyed>): Promise<void> {
    const { nic } = rail;
    const noteFailure = (failed: readonly Cut[], error: unknown) => {
      if (error instanceof FarbufError && error.code === 'STALE') throw error;
      const failure = { reason: messageOf(error), at: performance.now() };
      for (const { part } of failed)
        failures.set(part.allocation, (failures.get(part.allocation) ?? new Map()).set(nic, failure));
    };
    const pinned = new Map<Cut, HeldRegistration>();
    try {
      for (const cut of cuts) {
        this.#checkLive();
        if (whyNoWindows(nic, cut)) continue;
        await this.resources.cache.acquirePart(nic, cut.part, 'windows').then(
          (held) => pinned.set(cut, held),
          (error) => noteFailure([cut], error),
        );
      }
      if (pinned.size > 0)
        await this.#step(nic, () =>
          this.#bind(rail, pinned, keyed).catch((error) => noteFailure([...pinned.keys()], error)),
        );
    } finally {
      for (const held of pinned.values()) await held.release();
    }
  }

  /** Binds memory windows onto the `pinned` registrations. Moves each to `#held`, which keeps it until `revoke`. */
  async #bind(rail: OpenRail, pinned: Map<Cut, HeldRegistration>, keyed: Map<Cut, Keyed>): Promise<void> {
    const access = this.access === 'write' ? REMOTE_READ | REMOTE_WRITE : REMOTE_READ;
    const windowsOnto = ({ stretches }: HeldRegistration, range: MemoryRange) =>
      touched(stretches, Float64Array.of(range.offset, range.length)).map((stretch) => {
        const { offset, length } = overlap(stretch, range);
        return { registration: stretch.handle, iova: stretch.iova + BigInt(offset - stretch.offset), length, access };
      });
    const plans = [...pinned]
      .filter(([cut]) => !keyed.has(cut))
      .map(([cut, held]) => ({ cut, held, windows: windowsOnto(held, cut.range) }));
    const allWindows = plans.flatMap(({ windows }) => windows);
    const keys = await this.binders.bind(rail, this.#grant, allWindows);
    let next = 0;
    for (const { cut, held, windows } of plans) {
      keyed.set(cut, { how: held.how, stretches: forPeer(windows.map((it) => ({ ...it, remoteKey: keys[next++]! }))) });
      pinned.delete(cut);
      this.#held.push(held);
    }
  }
}
