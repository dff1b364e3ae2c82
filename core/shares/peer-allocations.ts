import type { Settings } from '../config/settings.js';
import type { Logger } from '../contracts/plugin.js';
import type { Cancellation } from '../cancellation.js';
import { FarbufError, messageOf } from '../errors.js';
import { LIMITS } from '../limits.js';
import { Memories, type LocalMemory } from '../memory/memories.js';
import type { Region } from '../memory/region.js';
import { Regions } from '../memory/regions.js';
import type { LocalPlace } from '../memory/view.js';
import { folderInTheWay } from '../paths.js';
import type { Args, Result, ShareFacts } from '../peers/calls.js';
import { Peers } from '../peers/peers.js';
import type { Session } from '../peers/session.js';
import { checkName } from '../peers/url.js';
import { inject, perNode } from '../injection.js';
import { DiskFile } from '../store/disk-file.js';
import type { Store } from '../store/store.js';
import { LOGGER, SETTINGS, STORE } from '../tokens.js';
import { allocationMs } from '../waiting.js';
import { Quota } from './quota.js';
import { Shares, type LocalShare, type ShareOptions } from './shares.js';

type Listing = Result<'list'>[number];

/** Flushing a file reports no progress, so a disk is assumed to write at least this fast. */
const SLOWEST_FLUSH_BYTES_PER_MS = 10_000;

const TIDY_EVERY_MS = 3600_000;
/** How long a name stays `incomplete` after the last attempt to replace it. */
const INCOMPLETE_MS = 24 * 3600_000;

interface Draft {
  readonly creator: Session;
  /** Whether its creator named the kind of memory. */
  readonly choseKind: boolean;
  forget(): void;
}

interface Hosted {
  readonly offered: LocalShare;
  /** Set if it lies in the store. */
  readonly file?: DiskFile;
  /** Set until it is committed. */
  draft?: Draft;
  /** Settles when the commit is on the disk. */
  placed?: Promise<void>;
  /** The instances of the peers that may still use a stored file's share. */
  users: Set<string>;
  /** Set if none of its users was connected at the last sweep. */
  unused?: boolean;
  /** Leaves a committed file where it is. */
  free(): Promise<void>;
}

/** The names that peers see here: the node's own shares, memory that peers allocated, and the store's files. */
@perNode()
export class PeerAllocations {
  private readonly byId = new Map<string, Hosted>();
  /** Names whose old version was given up for one that is not complete yet. */
  private readonly incomplete = new Map<string, { listing: Listing; since: number }>();
  private readonly draftCounts = new WeakMap<Session, number>();
  private readonly timers: NodeJS.Timeout[];
  private readonly quota: Quota;
  private readonly store?: Store;

  constructor(
    @inject(Peers) private readonly peers: Peers,
    @inject(Shares) private readonly shares: Shares,
    @inject(Regions) private readonly regions: Regions,
    @inject(Memories) private readonly memories: Memories,
    @inject(SETTINGS) private readonly settings: Settings,
    @inject(LOGGER) private readonly log: Logger,
    @inject(STORE) { store }: { store?: Store },
  ) {
    this.store = store;
    this.quota = new Quota(settings.limits, (memory) => this.isDisk(memory));
    peers.handle('lookup', ({ name }, session) => this.lookup(name, session));
    peers.handle('list', ({ prefix }) => this.list(prefix));
    peers.handle('room', ({ memory: kind }) => {
      const memory = this.memoryOf(kind);
      if (this.isDisk(memory)) store?.memory.checkWritable();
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
      if (hosted && draftOf(hosted, session)) await hosted.free();
    });
    peers.handle('remove', ({ name }) => this.remove(name));
    this.timers = [setInterval(() => void this.tidy(), TIDY_EVERY_MS).unref()];
    if (store) this.timers.push(setInterval(() => this.releaseUnused(), Math.max(50, settings.timeouts.idle)).unref());
    void this.tidy();
  }

  close(): void {
    this.timers.forEach(clearInterval);
  }

  hasDrafts(): boolean {
    return [...this.byId.values()].some(({ draft }) => draft);
  }

  async inventory(): Promise<Pick<Result<'status'>, 'memories' | 'shares'>> {
    const listed = (await this.list('')).filter(({ unreadable }) => !unreadable);
    return {
      memories: this.memories.all().map((memory) => {
        const { name, capacity, exclusive } = memory.kind;
        return { name, capacity, room: exclusive ? null : this.quota.room(memory) };
      }),
      shares: { count: listed.length, bytes: listed.reduce((sum, { size }) => sum + size, 0) },
    };
  }

  private lookup(name: string, session: Session): ShareFacts {
    const holder = this.holder(name);
    if (!holder && this.incomplete.has(name)) {
      throw new FarbufError('STALE', `"${name}" is being replaced in place, and is not complete`, {
        fix: 'Wait for that copy, or run it again if it was interrupted',
      });
    }
    const unreadable = holder ? undefined : this.store?.whyUnreadable(name);
    if (unreadable) throw new FarbufError('NOT_FOUND', `"${name}" ${unreadable}`);
    const { facts } = this.shares.require(name);
    const hosted = this.byId.get(facts.id);
    if (hosted?.file) addUser(hosted, session);
    return facts;
  }

  private async list(prefix: string): Promise<Listing[]> {
    const files = (await this.store?.list(prefix)) ?? [];
    const memory = this.store?.memory.kind.name ?? '';
    // Of two with one name, the later is what a look-up finds.
    const all: Listing[] = [
      ...[...this.incomplete.values()].map(({ listing }) => listing),
      ...files.map(({ name, size, fromPeer, unreadable }) => ({
        name,
        size,
        memory,
        access: accessFor(fromPeer),
        removable: fromPeer,
        // Older clients know only `incomplete`: they show it, and their copies fail at the look-up.
        ...(unreadable && { unreadable, incomplete: true }),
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
    { name, size, memory: kind, meta, inPlace, asFile }: Args<'create'>,
    creator: Session,
    cancellation: Cancellation,
  ): Promise<ShareFacts> {
    checkName(name);
    if (asFile && !this.holder(name) && (await this.isFolder(name))) throw folderInTheWay(name);
    const old = this.replaceable(name);
    // A name keeps its kind of memory unless the caller names another.
    const memory = this.memoryOf(kind ?? (old?.offered.facts ?? this.incomplete.get(name)?.listing)?.memory);
    // Whatever can be refused is refused before the old version is given up.
    if (this.isDisk(memory)) this.store?.pathFor(name);
    if (Buffer.byteLength(JSON.stringify(meta) ?? '') > LIMITS.metaBytes)
      throw new FarbufError('LIMIT', `meta holds at most ${LIMITS.metaBytes} bytes`);
    this.checkDraftCount(creator);
    cancellation.check();
    if (inPlace && old) await this.giveUp(old, memory, size);
    const unreserve = this.quota.reserve(memory, size);
    const region = await this.regions.allocate(size, memory.kind.name).catch((error) => {
      unreserve();
      throw error;
    });
    try {
      cancellation.check();
      this.checkDraftCount(creator);
      const hosted = this.host(region, { name, access: 'write', meta }, true, unreserve);
      const count = (by: number) => this.draftCounts.set(creator, (this.draftCounts.get(creator) ?? 0) + by);
      count(1);
      const unwatch = creator.onLost(() => void this.release(hosted));
      const forget = () => {
        unwatch();
        count(-1);
      };
      hosted.draft = { creator, choseKind: kind !== undefined, forget };
      return hosted.offered.facts;
    } catch (error) {
      await region.free();
      unreserve();
      throw error;
    }
  }

  /** The quota counts bytes, so it does not bound empty drafts. */
  private checkDraftCount(creator: Session): void {
    if ((this.draftCounts.get(creator) ?? 0) < LIMITS.drafts) return;
    throw new FarbufError('LIMIT', `a peer has at most ${LIMITS.drafts} drafts`, { fix: 'Commit or discard some' });
  }

  /** Makes room for a new version, unless it would not fit even then. */
  private async giveUp(old: Hosted, memory: LocalMemory, size: number): Promise<void> {
    const { facts } = old.offered;
    const room = this.quota.room(memory) + (facts.memory === memory.kind.name ? facts.size : 0);
    if (size > room) throw this.quota.shortage(memory, size, room);
    if (old.file) this.store?.remove(facts.name);
    const listing = { ...listingOf(facts), memory: memory.kind.name, size: 0, incomplete: true };
    this.incomplete.set(facts.name, { listing, since: Date.now() });
    await old.free();
  }

  private async commit(id: string, session: Session): Promise<void> {
    const current = () => {
      const hosted = this.byId.get(id);
      if (hosted) return hosted;
      throw new FarbufError('STALE', 'the memory to commit was discarded, or freed when a connection was lost');
    };
    const hosted = current();
    // An allocation has at least one byte, which an empty file must not.
    if (draftOf(hosted, session)) await hosted.file?.finish(hosted.offered.facts.size);
    if (!current().draft) return hosted.placed;
    const { name, meta } = hosted.offered.facts;
    const replaced = this.replaceable(name);
    if (replaced?.file && !hosted.file && !hosted.draft?.choseKind)
      throw new FarbufError(
        'STALE',
        `"${name}" was stored on disk during this copy, which would take it off the disk`,
        {
          fix: 'Copy it again',
        },
      );
    hosted.placed = hosted.file && this.store?.place(name, hosted.file, meta);
    if (replaced?.file && !hosted.file) this.store?.remove(name);
    hosted.draft?.forget();
    hosted.draft = undefined;
    addUser(hosted, session);
    this.incomplete.delete(name);
    this.shares.publish(hosted.offered);
    const [peer, { size: bytes, memory }] = [session.peer.name, hosted.offered.facts];
    this.log.info(`${peer} stored "${name}"`, { event: 'stored', peer, name, bytes, memory });
    await Promise.all([hosted.placed, replaced && this.release(replaced)]);
  }

  private async remove(name: string): Promise<void> {
    const wasIncomplete = this.incomplete.delete(name);
    if (!this.holder(name) && wasIncomplete) return;
    if (!this.holder(name)) {
      if (this.store?.whyUnreadable(name))
        throw new FarbufError('DENIED', `"${name}" is its own file, and peers may remove only what peers created`);
      if ((await this.isFolder(name)) && !this.holder(name))
        throw new FarbufError('NOT_FOUND', `"${name}" is a folder, and only single names can be removed`, {
          fix: 'Remove each name that "farbuf ls" shows in it',
        });
    }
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

  private async isFolder(name: string): Promise<boolean> {
    return (await this.list(name.replace(/\/?$/, '/'))).length > 0;
  }

  /** Withdraws the shares of stored files whose users have all been gone for a whole sweep. The files stay. */
  private releaseUnused(): void {
    const connected = new Set([...this.peers.connected()].map(({ peer }) => peer.instance));
    for (const hosted of this.byId.values()) {
      if (!hosted.file || hosted.draft) continue;
      const users = [...hosted.users].filter((instance) => connected.has(instance));
      if (users.length > 0) hosted.users = new Set(users);
      else if (hosted.unused) void this.release(hosted);
      hosted.unused = users.length === 0;
    }
  }

  private async tidy(): Promise<void> {
    const drafted = new Set([...this.byId.values()].flatMap(({ draft, offered }) => (draft ? offered.facts.name : [])));
    for (const [name, entry] of this.incomplete) {
      if (drafted.has(name)) entry.since = Date.now();
      else if (Date.now() - entry.since > INCOMPLETE_MS) this.incomplete.delete(name);
    }
    await this.store?.tidy();
  }

  /** What has the name now. A stored file is shared when first asked for, and anew after another program changed it. */
  private holder(name: string): LocalShare | undefined {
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
      users: new Set(),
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

function addUser(hosted: Hosted, { peer }: Session): void {
  hosted.users.add(peer.instance);
  hosted.unused = false;
}

/** A draft belongs to the node that created it, on whichever connection. Undefined once it is committed. */
function draftOf({ draft }: Hosted, caller: Session): Draft | undefined {
  if (!draft || draft.creator.peer.instance === caller.peer.instance) return draft;
  throw new FarbufError('DENIED', 'only the node that created a draft may commit or discard it');
}
