import type { Settings } from '../config/settings.js';
import type { Logger } from '../contracts/plugin.js';
import type { Control } from '../control.js';
import { asFarbufError, FarbufError, messageOf } from '../errors.js';
import { Memories, type LocalMemory } from '../memory/memories.js';
import type { Region } from '../memory/region.js';
import { Regions } from '../memory/regions.js';
import type { LocalPlace } from '../memory/view.js';
import type { Args, Result, ShareFacts } from '../peers/messages.js';
import { Peers } from '../peers/peers.js';
import type { Session } from '../peers/session.js';
import { checkName } from '../peers/url.js';
import { inject, service } from '../service.js';
import { DiskFile } from '../store/disk-file.js';
import type { Store } from '../store/store.js';
import { LOGGER, SETTINGS, STORE } from '../tokens.js';
import { allocationMs } from '../waiting.js';
import { Quota } from './quota.js';
import { Shares, type Offered, type ShareOptions } from './shares.js';

type Listing = Result<'list'>[number];

/** Flushing a file reports no progress, so a disk is assumed to write at least this fast. */
const SLOWEST_FLUSH_BYTES_PER_MS = 10_000;

interface Hosted {
  readonly offered: Offered;
  /** Set if it lies in the store. */
  readonly file?: DiskFile;
  /** Set until it is committed. */
  draft?: { readonly creator: Session; forget(): void };
  /** Leaves a committed file where it is. */
  free(): Promise<void>;
}

/** The names that peers see here: the node's own shares, memory that peers allocated, and the store's files. */
@service()
export class Hosting {
  private readonly byId = new Map<string, Hosted>();
  /** Names whose old version was given up for one that is not complete yet. */
  private readonly incomplete = new Map<string, Listing>();
  private readonly quota: Quota;
  private readonly store?: Store;

  constructor(
    @inject(Peers) peers: Peers,
    @inject(Shares) private readonly shares: Shares,
    @inject(Regions) private readonly regions: Regions,
    @inject(Memories) private readonly memories: Memories,
    @inject(SETTINGS) private readonly settings: Settings,
    @inject(LOGGER) private readonly log: Logger,
    @inject(STORE) { store }: { store?: Store },
  ) {
    this.store = store;
    this.quota = new Quota(settings.limits, (memory) => this.isDisk(memory));
    peers.handle('lookup', ({ name }) => this.lookup(name));
    peers.handle('list', ({ prefix }) => this.list(prefix));
    peers.handle('room', ({ memory: kind }) => {
      const memory = this.memoryOf(kind);
      return { memory: memory.kind.name, bytes: this.quota.room(memory) };
    });
    peers.handle('create', (args, session, call) => {
      call.keepAlive(allocationMs(args.size));
      return this.create(args, session, call);
    });
    peers.handle('commit', ({ id }, session, call) => {
      call.keepAlive((this.byId.get(id)?.file?.stats.size ?? 0) / SLOWEST_FLUSH_BYTES_PER_MS);
      return this.commit(id, session);
    });
    peers.handle('discard', async ({ id }, session) => {
      const hosted = this.byId.get(id);
      if (hosted?.draft?.creator === session) await hosted.free();
    });
    peers.handle('remove', ({ name }) => this.remove(name));
  }

  hasDrafts(): boolean {
    return [...this.byId.values()].some(({ draft }) => draft);
  }

  async inventory(): Promise<Pick<Result<'status'>, 'memories' | 'shares'>> {
    const listed = await this.list('');
    return {
      memories: this.memories.all().map((memory) => {
        const { name, capacity, exclusive } = memory.kind;
        return { name, capacity, room: exclusive ? null : this.quota.room(memory) };
      }),
      shares: { count: listed.length, bytes: listed.reduce((sum, { size }) => sum + size, 0) },
    };
  }

  private lookup(name: string): ShareFacts {
    if (!this.holder(name) && this.incomplete.has(name)) {
      throw new FarbufError('STALE', `"${name}" is being replaced in place, and is not complete`, {
        fix: 'Wait for that copy, or run it again if it was interrupted',
      });
    }
    return this.shares.require(name).facts;
  }

  private async list(prefix: string): Promise<Listing[]> {
    const files = (await this.store?.list(prefix)) ?? [];
    const memory = this.store?.memory.kind.name ?? '';
    // Of two with one name, the later is what a look-up finds.
    const all: Listing[] = [
      ...this.incomplete.values(),
      ...files.map(({ name, size, fromPeer }) => ({
        name,
        size,
        memory,
        access: accessFor(fromPeer),
        removable: fromPeer,
      })),
      ...this.shares
        .listed()
        .filter(({ id }) => !this.byId.get(id)?.file)
        .map(listingOf),
    ];
    const byName = new Map(all.filter(({ name }) => name.startsWith(prefix)).map((it) => [it.name, it]));
    return [...byName.values()].sort((a, b) => (a.name < b.name ? -1 : 1));
  }

  private async create(
    { name, size, memory: kind, meta, inPlace }: Args<'create'>,
    creator: Session,
    control: Control,
  ): Promise<ShareFacts> {
    checkName(name);
    const old = this.replaceable(name);
    const memory = this.memoryOf(kind);
    if (this.isDisk(memory)) this.store?.pathFor(name);
    if (inPlace && old) await this.giveUp(old, memory, size);
    const unreserve = this.quota.reserve(memory, size);
    const region = await this.regions.allocate(size, memory.kind.name).catch((error) => {
      unreserve();
      throw error;
    });
    try {
      control.check();
      const hosted = this.host(region, { name, access: 'write', meta }, true, unreserve);
      hosted.draft = { creator, forget: creator.onLost(() => void this.release(hosted)) };
      return hosted.offered.facts;
    } catch (error) {
      await region.free();
      unreserve();
      throw error;
    }
  }

  /** Makes room for a new version, unless it would not fit even then. */
  private async giveUp(old: Hosted, memory: LocalMemory, size: number): Promise<void> {
    const { facts } = old.offered;
    const room = this.quota.room(memory) + (facts.memory === memory.kind.name ? facts.size : 0);
    if (size > room) throw this.quota.shortage(memory, size, room);
    if (old.file) this.store?.remove(facts.name);
    this.incomplete.set(facts.name, { ...listingOf(facts), size: 0, incomplete: true });
    await old.free();
  }

  private async commit(id: string, session: Session): Promise<void> {
    const draft = () => {
      const hosted = this.byId.get(id);
      if (!hosted) throw new FarbufError('STALE', 'the memory to commit was discarded');
      return hosted.draft?.creator === session ? hosted : undefined;
    };
    await flush(draft());
    const hosted = draft();
    if (!hosted) return;
    const { name, meta } = hosted.offered.facts;
    const replaced = this.replaceable(name);
    const placed = hosted.file && this.store?.place(name, hosted.file, meta);
    if (replaced?.file && !hosted.file) this.store?.remove(name);
    hosted.draft?.forget();
    hosted.draft = undefined;
    this.incomplete.delete(name);
    this.shares.publish(hosted.offered);
    const [peer, { size: bytes, memory }] = [session.peer.name, hosted.offered.facts];
    this.log.info(`${peer} stored "${name}"`, { event: 'stored', peer, name, bytes, memory });
    await Promise.all([placed, replaced && this.release(replaced)]);
  }

  private async remove(name: string): Promise<void> {
    const wasIncomplete = this.incomplete.delete(name);
    if (!this.holder(name) && wasIncomplete) return;
    const { id, removable } = this.shares.require(name).facts;
    const hosted = this.byId.get(id);
    if (!hosted || !removable)
      throw new FarbufError(
        'DENIED',
        `"${name}" is its own ${hosted ? 'file' : 'share'}, and peers may remove only what peers created`,
      );
    if (hosted.file) this.store?.remove(name);
    await hosted.free();
  }

  /** What has the name now. A stored file is shared when first asked for, and anew after another program changed it. */
  private holder(name: string): Offered | undefined {
    const shared = this.shares.named(name);
    const hosted = shared && this.byId.get(shared.facts.id);
    if (shared && (!hosted?.file || hosted.file.is(this.store?.stat(name)))) return shared;
    if (hosted) void this.release(hosted);
    const stored = this.store?.open(name);
    if (!stored || !this.store) return undefined;
    const { file, fromPeer, meta } = stored;
    const region = this.regions.register(this.memoryOf(this.store.memory.kind.name), file, file.stats.size);
    try {
      const { offered } = this.host(region, { name, access: accessFor(fromPeer), meta }, fromPeer);
      this.shares.publish(offered);
      return offered;
    } catch (error) {
      region.free().catch((failure) => this.warn(failure));
      throw error;
    }
  }

  /** What holds the name now, if a peer may replace it. */
  private replaceable(name: string): Hosted | undefined {
    const holder = this.holder(name);
    const hosted = holder && this.byId.get(holder.facts.id);
    if (!holder || holder.facts.removable) return hosted;
    throw new FarbufError(
      'EXISTS',
      `"${name}" is its own ${hosted ? 'file' : 'share'}, and peers may replace only what peers created`,
      {
        fix: 'Choose another name',
      },
    );
  }

  private host(region: Region, options: ShareOptions, removable: boolean, onFreed?: () => void): Hosted {
    const offered = this.shares.offer(region, options, removable);
    const allocation = (region.place as LocalPlace).blocks[0]?.allocation;
    const hosted: Hosted = {
      offered,
      file: allocation instanceof DiskFile ? allocation : undefined,
      free: async () => {
        if (!this.byId.delete(offered.facts.id)) return;
        hosted.draft?.forget();
        await region.free();
        onFreed?.();
      },
    };
    this.byId.set(offered.facts.id, hosted);
    return hosted;
  }

  private memoryOf(kind: string | undefined): LocalMemory {
    return this.memories.get(kind ?? this.settings.memory);
  }

  private isDisk({ kind }: LocalMemory): boolean {
    return kind === this.store?.memory.kind;
  }

  private release(hosted: Hosted): Promise<void> {
    return hosted.free().catch((error) => this.warn(error));
  }

  private warn(error: unknown): void {
    this.log.warn(`a peer's memory was not freed: ${messageOf(error)}`);
  }
}

function accessFor(fromPeer: boolean): 'read' | 'write' {
  return fromPeer ? 'write' : 'read';
}

function listingOf({ name, size, memory, access, removable }: ShareFacts): Listing {
  return { name, size, memory, access, removable };
}

async function flush(hosted: Hosted | undefined): Promise<void> {
  // An allocation has at least one byte, which an empty file must not.
  await hosted?.file?.finish(hosted.offered.facts.size).catch((error) => {
    throw asFarbufError(error, 'IO');
  });
}
