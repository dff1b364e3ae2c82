import type { Settings } from '../config/settings.js';
import type { Allocation } from '../contracts/memory-provider.js';
import type { Json, Logger } from '../contracts/plugin.js';
import type { ResultOf } from '../contracts/service.js';
import type { Attributes, Storage, StorageEntry } from '../contracts/storage.js';
import { FarbufError, messageOf } from '../errors.js';
import { inject, LOGGER, perNode, SETTINGS } from '../injection.js';
import type { Region } from '../memory/region.js';
import { Regions } from '../memory/regions.js';
import type { LocalPlace, View } from '../memory/view.js';
import { CALLS, type ShareFacts } from '../peers/calls.js';
import { Peers } from '../peers/peers.js';
import type { Session } from '../peers/session.js';
import { Shares, type LocalShare, type ShareOptions } from './shares.js';
import { StoredNames } from './stored-names.js';

export type Listing = ResultOf<typeof CALLS.list>[number];

/** A listed name with its stored object or its share. A name that is being replaced in place has neither. */
export interface Named {
  readonly listing: Listing;
  readonly object?: StorageEntry;
  readonly share?: {
    readonly view: View;
    readonly facts: { readonly id: string; readonly meta?: Json };
    readonly uses: { check(): void };
  };
  readonly attributes?: Attributes;
}

/** How long a name stays `incomplete` after the last attempt to replace it. */
const INCOMPLETE_MS = 24 * 3600_000;

/** A share whose region the core owns: memory that a peer allocated, or a stored object. */
export interface ManagedShare {
  readonly share: LocalShare;
  readonly allocation: Allocation;
  /** The storage that backs the share's memory, if any does. */
  readonly storage?: Storage;
  /** For a committed stored object: the instance ids of the peers that may still be using this share. */
  users?: Set<string>;
  /** Set if no peer in `users` was connected when `releaseUnused` last ran. */
  unused?: boolean;
  /** The mode and modification time of the source file, if a folder sync created this share. */
  attributes?: Attributes;
  /** Frees the share's region. A committed object stays in its storage. */
  free(): Promise<void>;
}

/** What a name refers to. If neither field is set, the name is unused. */
export interface Holder {
  readonly share?: LocalShare;
  /** Set if the name refers to a stored object that cannot be shared. It gives the reason. */
  readonly unreadable?: string;
}

/** The namespace that peers see: this node's own shares, drafts that peers committed, and the storages' objects. */
@perNode()
export class Names {
  private readonly managed = new Map<string, ManagedShare>();
  /** Names that are being replaced in place: the old contents were freed, and the new ones are not committed yet. */
  private readonly incomplete = new Map<string, { listing: Listing; since: number }>();
  private readonly sweeper?: NodeJS.Timeout;

  constructor(
    @inject(Peers) private readonly peers: Peers,
    @inject(Shares) private readonly shares: Shares,
    @inject(StoredNames) private readonly stored: StoredNames,
    @inject(Regions) private readonly regions: Regions,
    @inject(SETTINGS) { timeouts }: Settings,
    @inject(LOGGER) private readonly log: Logger,
  ) {
    peers.handle(CALLS.lookup, ({ name }, session) => this.lookup(name, session));
    peers.handle(CALLS.list, ({ prefix }) => stored.steadily(() => this.list(prefix)));
    if (stored.storages.length > 0)
      this.sweeper = setInterval(() => this.releaseUnused(), Math.max(50, timeouts.idle)).unref();
  }

  close(): void {
    clearInterval(this.sweeper);
  }

  async list(prefix: string): Promise<Listing[]> {
    return this.merge(prefix, await this.stored.list(prefix)).map(({ listing }) => listing);
  }

  /** Merges the storages' objects with the shares in memory into one list, sorted by name. */
  merge(prefix: string, objects: readonly (StorageEntry & { readonly kind: string })[]): Named[] {
    // Where two entries have one name, the later one wins, as in a look-up.
    const all: Named[] = [
      ...[...this.incomplete.values()].map(({ listing }) => ({ listing })),
      ...objects.map((object) => {
        const { name, size, kind, fromPeer, unreadable } = object;
        const listing = { name, size, memory: kind, access: accessFor(fromPeer), removable: fromPeer };
        // Set `incomplete` too, since older releases do not know `unreadable` and would list the name as usable.
        return { listing: unreadable ? { ...listing, unreadable, incomplete: true } : listing, object };
      }),
      ...this.shares.listed().flatMap((share) => {
        const managed = this.managed.get(share.facts.id);
        return managed?.storage ? [] : { listing: listingOf(share.facts), share, attributes: managed?.attributes };
      }),
    ];
    const matching = all.filter(({ listing }) => listing.name.startsWith(prefix));
    const byName = new Map(matching.map((it) => [it.listing.name, it]));
    return [...byName.values()].sort((a, b) => (a.listing.name < b.listing.name ? -1 : 1));
  }

  async isFolder(name: string): Promise<boolean> {
    return (await this.list(name.replace(/\/?$/, '/'))).length > 0;
  }

  managedWithId(id: string): ManagedShare | undefined {
    return this.managed.get(id);
  }

  /** Looks up a name. If it is a new or changed stored object, makes a share of it. Call this inside `inTurn`. */
  async holder(name: string): Promise<Holder> {
    const share = this.shares.named(name);
    const managed = share && this.managed.get(share.facts.id);
    if (share && (!managed?.storage || (await managed.storage.isCurrent(name, managed.allocation)))) return { share };
    if (managed) void this.release(managed);
    const found = await this.stored.open(name);
    if (!found || found.unreadable !== undefined) return { share: this.shares.named(name), ...found };

    const { allocation, size, fromPeer, meta } = found.object;
    const region = await this.regions.take(allocation, size, found.storage.kind);
    try {
      this.publish(this.manage(region, { name, access: accessFor(fromPeer), meta }, fromPeer));
    } catch (error) {
      region.free().catch((failure) => this.warn(failure));
      throw error;
    }
    return { share: this.shares.named(name) };
  }

  /** Shares a region without publishing its name, and becomes responsible for freeing the region. */
  manage(region: Region, options: ShareOptions, removable: boolean, onFreed?: () => void): ManagedShare {
    const share = this.shares.offer(region, options, removable);
    const managed: ManagedShare = {
      share,
      allocation: (region.place as LocalPlace).blocks[0]?.allocation as Allocation,
      storage: this.stored.holding(region.memory),
      free: async () => {
        if (!this.managed.delete(share.facts.id)) return;
        await region.free();
        onFreed?.();
      },
    };
    this.managed.set(share.facts.id, managed);
    return managed;
  }

  /** Publishes a share under its name. If the application has meanwhile taken that name, frees the share instead. */
  publish(managed: ManagedShare, user?: Session): void {
    const { name } = managed.share.facts;
    const current = this.shares.named(name);
    this.incomplete.delete(name);
    if (current && !this.managed.has(current.facts.id)) return void this.release(managed);
    if (managed.storage) managed.users = new Set(user && [user.peer.instance]);
    this.shares.publish(managed.share);
  }

  markIncomplete(name: string, memory: string): void {
    const now = Date.now();
    // Delete before setting, so that the map stays ordered by age and the loop can stop at the first recent entry.
    this.incomplete.delete(name);
    for (const [oldest, { since }] of this.incomplete) {
      if (now - since <= INCOMPLETE_MS) break;
      this.incomplete.delete(oldest);
    }
    const listing: Listing = { name, size: 0, memory, access: 'write', removable: true, incomplete: true };
    this.incomplete.set(name, { listing, since: now });
  }

  /** If the name is being replaced in place, returns the kind of memory chosen for its new contents. */
  incompleteKind(name: string): string | undefined {
    return this.incomplete.get(name)?.listing.memory;
  }

  /** Clears a name's `incomplete` mark, and returns whether it had one. */
  forgetIncomplete(name: string): boolean {
    return this.incomplete.delete(name);
  }

  /** Frees a managed share. A failure is logged, not thrown. */
  release(managed: ManagedShare): Promise<void> {
    return managed.free().catch((error) => this.warn(error));
  }

  private async lookup(name: string, session: Session): Promise<ShareFacts> {
    const known = this.shares.named(name);
    if (known && !this.managed.get(known.facts.id)?.storage) return known.facts;
    return this.stored.inTurn(name, async () => {
      const { share, unreadable } = await this.holder(name);
      if (!share && this.incomplete.has(name))
        throw new FarbufError('STALE', `"${name}" is being replaced in place, and is not complete`, {
          fix: 'Wait for that copy, or run it again if it was interrupted',
        });
      if (!share && unreadable) throw new FarbufError('NOT_FOUND', `"${name}" ${unreadable}`);
      const { facts } = this.shares.require(name);
      const managed = this.managed.get(facts.id);
      if (managed) managed.unused = false;
      managed?.users?.add(session.peer.instance);
      return facts;
    });
  }

  /** Frees a stored object's share once two checks in a row find no connected user. The object stays in its storage. */
  private releaseUnused(): void {
    const connected = new Set(this.peers.connected().map(({ peer }) => peer.instance));
    for (const managed of this.managed.values()) {
      if (!managed.users) continue;
      const users = [...managed.users].filter((instance) => connected.has(instance));
      if (users.length > 0) managed.users = new Set(users);
      else if (managed.unused) void this.release(managed);
      managed.unused = users.length === 0;
    }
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
