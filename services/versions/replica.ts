// A replica is a follower's own copy of the tensors that it receives. `apply` writes the replica into the program's
// tensors. A replica is replaced when the publisher restarts.
import {
  allSettledOrThrow,
  concat,
  FarbufError,
  groupBy,
  totalSize,
  type Cancellation,
  type Region,
  type ServiceContext,
  type View,
} from '../../core/index.js';
import type { Entry, Slice } from './calls.js';
import type { Deltas } from './deltas.js';
import type { MemoryOptions, SnapshotMemory } from './memory.js';
import { Places } from './slices.js';
import { match, type Described, type Part } from './tensors.js';

export type Published = Readonly<Record<string, Omit<Entry, 'names'>>>;

/** One of the copies that `apply` makes, from a range of the replica to the program's tensors. */
interface Stage {
  readonly from: View;
  readonly to: View;
  digest?: string;
}

/** `apply` runs this many copies at once, so that a GPU works on some while the CPU starts or checks others. */
const STAGES = 8;
/** Each `Stage` starts at a multiple of this many bytes, so that splitting a copy does not misalign its addresses. */
const STAGE_UNIT = 4 << 20;

function stagesOf(from: View, to: View): Stage[] {
  const size = Math.ceil(from.size / STAGES / STAGE_UNIT) * STAGE_UNIT;
  const stages: Stage[] = [];
  for (let offset = 0; offset < from.size; offset += size) {
    const length = Math.min(size, from.size - offset);
    stages.push({ from: from.slice(offset, length), to: to.slice(offset, length) });
  }
  return stages;
}

export class Replica {
  /** The digest of the bytes in `copy`. Unset while they are being changed. */
  digest?: string;
  /** The parts of the published tensors that this follower receives. Undefined if it receives everything. */
  readonly slices?: Slice[];
  readonly bytes: number;
  /** The published tensors that this follower receives in full. Sliced tensors are left out. */
  readonly tensors: Published;
  private readonly whole = new Map<string, View>();
  /** The program's tensors, joined into one view for each kind of memory. */
  private readonly targets: View[] = [];
  private readonly stages: Stage[] = [];

  /**
   * Creates a replica, and fills it from the program's tensors. If those already hold a recent version, the follower
   * needs only deltas to catch up.
   */
  static async create(
    ctx: ServiceContext,
    memory: SnapshotMemory,
    { run, entries }: { run: string; entries: readonly Entry[] },
    tensors: readonly Described[],
    options: MemoryOptions & { partial?: boolean; cancellation: Cancellation },
  ): Promise<Replica> {
    const { partial, cancellation } = options;
    const bare = entries.map(({ size }, entry) => ({ entry, size, views: [] }));
    const parts = tensors.length > 0 ? match(entries, tensors, partial) : bare;
    const places = new Places(parts);
    const { regions, deltas } = await memory.allocate(places.size, 1, tensors, options);
    const replica = new Replica(ctx, run, regions[0] as Region, deltas, entries, parts, places);
    if (tensors.length === 0) return replica;
    try {
      const sources = parts.map(({ views }) => views.slice(0, 1));
      await ctx.node.copy(sources, places.within(replica.copy), { cancellation });
      replica.digest = await ctx.views.digest(replica.copy, cancellation);
      return replica;
    } catch (error) {
      await replica.free();
      throw error;
    }
  }

  private constructor(
    private readonly ctx: ServiceContext,
    readonly run: string,
    readonly copy: Region,
    readonly deltas: Deltas,
    entries: readonly Entry[],
    parts: readonly Part[],
    places: Places,
  ) {
    const isAll = parts.length === entries.length && parts.every(({ entry, box }, index) => entry === index && !box);
    this.slices = isAll ? undefined : parts.map(({ entry, box }) => ({ entry, box }));
    this.bytes = totalSize(parts);

    const tensors: [string, Published[string]][] = [];
    const pairs: [from: View, to: View][] = [];
    for (const [index, { entry, box, views }] of parts.entries()) {
      const [{ names, ...facts }, from] = [entries[entry] as Entry, places.of(index, copy)];
      for (const to of views) pairs.push([from, to]);
      for (const name of box ? [] : names) {
        tensors.push([name, facts]);
        this.whole.set(name, from);
      }
    }
    this.tensors = Object.fromEntries(tensors);
    for (const own of groupBy(pairs, ([, to]) => to.memory).values()) {
      const target = concat(own.map(([, to]) => to));
      this.targets.push(target);
      this.stages.push(...stagesOf(concat(own.map(([from]) => from)), target));
    }
  }

  /** Checks the digest of `this.copy`. Also records each `Stage`'s digest, so that `apply` can check what it writes. */
  async verify(expected: string, cancellation: Cancellation): Promise<boolean> {
    const { views } = this.ctx;
    this.digest = await views.digest(this.copy, cancellation);
    if (this.digest !== expected) return false;
    await allSettledOrThrow(
      this.stages.map(async (stage) => (stage.digest = await views.digest(stage.from, cancellation))),
    );
    return true;
  }

  async apply(cancellation: Cancellation): Promise<void> {
    const { node, views } = this.ctx;
    // Check that every tensor is still writable before changing any of them.
    for (const target of this.targets) views.check(target);
    const write = async ({ from, to, digest }: Stage) => {
      await node.copy(from, to, { cancellation });
      if ((await views.digest(to, cancellation)) === digest) return;
      throw new FarbufError('CHECKSUM', 'the tensors differ from the version that was just copied to them', {
        fix: 'Check that nothing else writes to them during apply(), and call it again',
      });
    };
    await allSettledOrThrow(this.stages.map(write));
  }

  async read(name: string, to: View, cancellation: Cancellation): Promise<void> {
    const from = this.whole.get(name);
    if (!from) throw new FarbufError('NOT_FOUND', `the update has no tensor "${name}"`);
    await this.ctx.node.copy(from, to, { verify: true, cancellation });
  }

  async free(): Promise<void> {
    await Promise.all([this.copy.free(), this.deltas.scratch.free()]);
  }
}
