import type { Cancellation } from '../cancellation.js';
import type { Settings } from '../config/settings.js';
import type { Logger } from '../contracts/plugin.js';
import type { ArgsOf } from '../contracts/service.js';
import { FarbufError } from '../errors.js';
import { inject, LOGGER, perNode, SETTINGS } from '../injection.js';
import { LIMITS } from '../limits.js';
import { Memories, type LocalMemory } from '../memory/memories.js';
import { Regions } from '../memory/regions.js';
import { folderInTheWay } from '../paths.js';
import { CALLS, type ShareFacts } from '../peers/calls.js';
import { Peers } from '../peers/peers.js';
import type { Session } from '../peers/session.js';
import { checkName } from '../peers/url.js';
import { allocationMs } from '../waiting.js';
import { Names, type ManagedShare } from './names.js';
import { Quota } from './quota.js';
import { Shares } from './shares.js';
import { StoredNames } from './stored-names.js';

/** A flush reports no progress, so its timeout assumes that a storage writes at least this fast. */
const SLOWEST_FLUSH_BYTES_PER_MS = 10_000;

interface Draft {
  readonly managed: ManagedShare;
  readonly creator: Session;
  /** Whether the creator specified the kind of memory, rather than taking the default. */
  readonly choseKind: boolean;
  /** Removes the draft from `drafts`, and lowers its creator's draft count. The memory is not freed. */
  forget(): void;
}

/** Handles the calls with which peers create, commit, replace and remove memory on this node. */
@perNode()
export class PeerAllocations {
  private readonly drafts = new Map<string, Draft>();
  private readonly draftCounts = new WeakMap<Session, number>();
  readonly quota: Quota;

  constructor(
    @inject(Peers) peers: Peers,
    @inject(Shares) private readonly shares: Shares,
    @inject(Names) private readonly names: Names,
    @inject(StoredNames) private readonly stored: StoredNames,
    @inject(Regions) private readonly regions: Regions,
    @inject(Memories) private readonly memories: Memories,
    @inject(SETTINGS) private readonly settings: Settings,
    @inject(LOGGER) private readonly log: Logger,
  ) {
    this.quota = new Quota(settings.limits, ({ kind }) => stored.holding(kind.name) !== undefined);
    peers.handle(CALLS.room, ({ memory }) => this.room(memory));
    peers.handle(CALLS.create, (args, session, call) => {
      call.keepAlive(allocationMs(args.size));
      return this.create(args, session, call);
    });
    peers.handle(CALLS.commit, ({ id }, session, call) => {
      const managed = names.managedWithId(id);
      if (managed?.storage) call.keepAlive(managed.share.facts.size / SLOWEST_FLUSH_BYTES_PER_MS);
      return this.commit(id, session);
    });
    peers.handle(CALLS.discard, async ({ id }, session) => {
      const draft = this.draftOf(id, session);
      if (draft) await this.discard(draft, () => draft.managed.free());
    });
    peers.handle(CALLS.remove, ({ name }) => stored.inTurn(name, () => this.remove(name)));
  }

  async room(kind: string | undefined): Promise<{ memory: string; bytes: number }> {
    const memory = this.memoryOf(kind);
    await this.stored.holding(memory.kind.name)?.checkWritable?.();
    return { memory: memory.kind.name, bytes: this.quota.room(memory) };
  }

  hasDrafts(): boolean {
    return this.drafts.size > 0;
  }

  /** Reports free memory and share totals. `room` is null for `exclusive` memory: measuring it locks the device. */
  async inventory() {
    const listed = (await this.names.list('')).filter(({ unreadable }) => !unreadable);
    return {
      memories: this.memories.all().map((memory) => {
        const { name, capacity, exclusive } = memory.kind;
        return { name, capacity, room: exclusive ? null : this.quota.room(memory) };
      }),
      shares: { count: listed.length, bytes: listed.reduce((sum, { size }) => sum + size, 0) },
    };
  }

  private async create(
    args: ArgsOf<typeof CALLS.create>,
    creator: Session,
    cancellation: Cancellation,
  ): Promise<ShareFacts> {
    const { name, size, meta } = args;
    checkName(name);
    if (Buffer.byteLength(JSON.stringify(meta) ?? '') > LIMITS.metaBytes)
      throw new FarbufError('LIMIT', `meta holds at most ${LIMITS.metaBytes} bytes`);
    const memory = await this.stored.inTurn(name, () => this.prepare(args, creator, cancellation));
    const allocate = () => this.regions.allocate(size, memory.kind.name);
    const { region, unreserve, free } = await this.quota.allot(memory, size, allocate);
    try {
      cancellation.check();
      this.checkDraftCount(creator);
      const managed = this.names.manage(region, { name, access: 'write', meta }, true, unreserve);
      this.addDraft(managed, creator, args.memory !== undefined);
      return managed.share.facts;
    } catch (error) {
      await free();
      throw error;
    }
  }

  /** Validates a `create` call and picks the kind of memory. With `inPlace`, also frees the share being replaced. */
  private async prepare(
    { name, size, memory: kind, inPlace, asFile }: ArgsOf<typeof CALLS.create>,
    creator: Session,
    cancellation: Cancellation,
  ): Promise<LocalMemory> {
    const old = await this.replaceable(name);
    if (asFile && !old && (await this.names.isFolder(name))) throw folderInTheWay(name);
    // Unless the caller specifies a kind of memory, use the same kind as the share that is being replaced.
    const memory = this.memoryOf(kind ?? old?.share.facts.memory ?? this.names.incompleteKind(name));
    await this.stored.holding(memory.kind.name)?.checkWritable?.(name);
    this.checkDraftCount(creator);
    cancellation.check();
    if (inPlace && old) await this.freeOldVersion(old, memory, size);
    return memory;
  }

  private addDraft(managed: ManagedShare, creator: Session, choseKind: boolean): void {
    const { id } = managed.share.facts;
    const count = (by: number) => this.draftCounts.set(creator, (this.draftCounts.get(creator) ?? 0) + by);
    const forget = () => {
      unwatch();
      count(-1);
      this.drafts.delete(id);
    };
    const draft = { managed, creator, choseKind, forget };
    count(1);
    this.drafts.set(id, draft);
    const unwatch = creator.onLost(() => void this.discard(draft, () => this.names.release(managed)));
  }

  /** Limits each peer's number of drafts. The quota counts only bytes, so it would allow endless empty drafts. */
  private checkDraftCount(creator: Session): void {
    if ((this.draftCounts.get(creator) ?? 0) < LIMITS.drafts) return;
    throw new FarbufError('LIMIT', `a peer has at most ${LIMITS.drafts} drafts`, { fix: 'Commit or discard some' });
  }

  /** Frees the old share to make room for its replacement. Throws LIMIT instead if that would not make enough room. */
  private async freeOldVersion(old: ManagedShare, memory: LocalMemory, size: number): Promise<void> {
    const { facts } = old.share;
    const room = this.quota.room(memory) + (facts.memory === memory.kind.name ? facts.size : 0);
    if (size > room) throw this.quota.shortage(memory, size, room);
    await old.storage?.remove(facts.name);
    this.names.markIncomplete(facts.name, memory.kind.name);
    await old.free();
  }

  /** Discards a draft. It first waits for any commit under the draft's intended name, which may be this draft's. */
  private async discard(draft: Draft, free: () => Promise<void>): Promise<void> {
    const { id, name } = draft.managed.share.facts;
    const wasDraft = await this.stored.inTurn(name, async () => this.drafts.has(id) && (draft.forget(), true));
    if (wasDraft) await free();
  }

  private async commit(id: string, session: Session): Promise<void> {
    const current = () => {
      const managed = this.names.managedWithId(id);
      if (managed) return managed;
      throw new FarbufError('STALE', 'the memory to commit was discarded, or freed when a connection was lost');
    };
    const { storage, allocation, share } = current();
    const { name, size, memory } = share.facts;
    if (this.draftOf(id, session)) await storage?.flush?.(allocation, size);
    const replaced = await this.stored.inTurn(name, async () => {
      const draft = this.drafts.get(id);
      if (draft) return this.replace(draft, session);
      // The draft is gone, so it was either committed already or discarded meanwhile.
      if (this.shares.named(name) !== current().share)
        throw new FarbufError('STALE', 'the memory to commit was discarded');
      return undefined;
    });
    const peer = session.peer.name;
    this.log.info(`${peer} stored "${name}"`, { event: 'stored', peer, name, bytes: size, memory });
    if (replaced) await this.names.release(replaced);
  }

  /** Publishes a draft under its name, and returns the share that it replaces, for the caller to free. */
  private async replace({ managed, choseKind, forget }: Draft, session: Session): Promise<ManagedShare | undefined> {
    const { storage, allocation, share } = managed;
    const { name, size, meta } = share.facts;
    const old = await this.replaceable(name);
    const leaves = old?.storage !== storage ? old?.storage : undefined;
    if (leaves && !choseKind)
      throw new FarbufError(
        'STALE',
        `"${name}" was stored on ${leaves.kind} during this copy, which would take it off the ${leaves.kind}`,
        { fix: 'Copy it again' },
      );
    await storage?.commit(name, allocation, { size, meta });
    await leaves?.remove(name);
    forget();
    this.names.publish(managed, session);
    return old;
  }

  private async remove(name: string): Promise<void> {
    const wasIncomplete = this.names.forgetIncomplete(name);
    const { share, unreadable } = await this.names.holder(name);
    if (!share && wasIncomplete) return;
    const denied = (what: string) =>
      new FarbufError('DENIED', `"${name}" is its own ${what}, and peers may remove only what peers created`);
    if (!share && unreadable) throw denied('file');
    if (!share && (await this.names.isFolder(name)))
      throw new FarbufError('NOT_FOUND', `"${name}" is a folder, and not a name`, { fix: 'Use "farbuf rm -r"' });
    const { id, removable } = this.shares.require(name).facts;
    const managed = this.names.managedWithId(id);
    if (!managed || !removable) throw denied(managed ? 'file' : 'share');
    await managed.storage?.remove(name);
    await managed.free();
  }

  /** Returns the share that now has this name, if any. Throws EXISTS if peers may not replace that share. */
  private async replaceable(name: string): Promise<ManagedShare | undefined> {
    const { share } = await this.names.holder(name);
    const managed = share && this.names.managedWithId(share.facts.id);
    if (!share || share.facts.removable) return managed;
    throw new FarbufError(
      'EXISTS',
      `"${name}" is its own ${managed ? 'file' : 'share'}, and peers may replace only what peers created`,
      { fix: 'Choose another name' },
    );
  }

  /** Returns a draft by id. Throws unless the caller is the node that created it, which may have reconnected since. */
  private draftOf(id: string, caller: Session): Draft | undefined {
    const draft = this.drafts.get(id);
    if (!draft || draft.creator.peer.instance === caller.peer.instance) return draft;
    throw new FarbufError('DENIED', 'only the node that created a draft may commit or discard it');
  }

  private memoryOf(kind: string | undefined): LocalMemory {
    return this.memories.get(kind ?? this.settings.memory);
  }
}
