import type { Settings } from '../config/settings.js';
import type { Json, Logger } from '../contracts/plugin.js';
import type { Attributes, FileChanges, PlainFiles, StorageEntry } from '../contracts/storage.js';
import { inject, LOGGER, perNode, SETTINGS } from '../injection.js';
import { Memories } from '../memory/memories.js';
import type { Region } from '../memory/region.js';
import { Regions } from '../memory/regions.js';
import { checkName } from '../peers/url.js';
import { Names, type ManagedShare, type Named } from './names.js';
import { PeerAllocations } from './peer-allocations.js';
import type { Allotment } from './quota.js';
import { Shares } from './shares.js';
import { StoredNames } from './stored-names.js';

export interface NameChanges {
  /** Names to create or replace with regions in memory, as opposed to files in the store. */
  readonly put: readonly (Attributes & { name: string; allotment: Allotment; meta?: Json })[];
  readonly touch: readonly (Attributes & { name: string })[];
  readonly remove: readonly string[];
  /** Shares to free before an in-place replacement. Each stays listed as `incomplete`, in the given kind of memory. */
  readonly giveUp: readonly { name: string; memory: string }[];
  /** Changes to the store's files. They are applied together with the changes above. */
  readonly files?: FileChanges;
}

/** Lets a service, such as folder sync, replace many peer-created shares in one atomic step. */
@perNode()
export class NameAccess {
  /** The node's store, if it has one. */
  readonly store?: { readonly kind: string; readonly files: PlainFiles };
  /** Whether `change` is atomic. False if the node has a storage that can change only one name at a time. */
  readonly changesTogether: boolean;
  /** Pending frees of replaced shares. They are awaited outside the lock, so that slow fences do not block look-ups. */
  private readonly freeing: Promise<unknown>[] = [];

  constructor(
    @inject(Names) private readonly names: Names,
    @inject(Shares) private readonly shares: Shares,
    @inject(StoredNames) private readonly stored: StoredNames,
    @inject(PeerAllocations) private readonly allocations: PeerAllocations,
    @inject(Regions) private readonly regions: Regions,
    @inject(Memories) private readonly memories: Memories,
    @inject(SETTINGS) private readonly settings: Settings,
    @inject(LOGGER) private readonly log: Logger,
  ) {
    const [first, ...others] = stored.storages;
    if (first?.plainFiles) this.store = { kind: first.kind, files: first.plainFiles };
    this.changesTogether = !first || (this.store !== undefined && others.length === 0);
  }

  /** Runs `work` under a shared lock on all names, so that it never sees a half-applied `change`. */
  steadily<T>(work: () => Promise<T>): Promise<T> {
    return this.stored.steadily(work);
  }

  /** Runs `work` under an exclusive lock on all names. Listings and look-ups of stored files wait until it ends. */
  exclusively<T>(work: () => Promise<T>): Promise<T> {
    return this.stored.exclusively(work).finally(() => Promise.all(this.freeing.splice(0)));
  }

  /** Lists the names, and the store's folders, that begin with `prefix`. Call it in `steadily` or `exclusively`. */
  async scan(prefix: string): Promise<{ files: Named[]; folders: StorageEntry[] }> {
    const { kind = '', files } = this.store ?? {};
    const found = await files?.scan(prefix);
    const objects = (found?.files ?? []).map((it) => Object.assign(it, { kind }));
    return { files: this.names.merge(prefix, objects), folders: found?.folders ?? [] };
  }

  /** Expands a kind's short name, such as `cuda` to `cuda:0`. The default kind is the `memory` setting. */
  kindOf(memory = this.settings.memory): string {
    return this.memories.all().find(({ kind }) => kind.name === `${memory}:0`)?.kind.name ?? memory;
  }

  /** Returns how many more bytes peers may allocate in a kind of memory. Throws if peers cannot write to it. */
  async room(memory: string): Promise<number> {
    return (await this.allocations.room(memory)).bytes;
  }

  /** Allocates within the peers' quota. With `unmappable`, host memory comes from the heap and uses no descriptor. */
  allot(memory: string, size: number, unmappable = false): Promise<Allotment> {
    return this.allocations.quota.allot(this.memories.get(memory), size, async () =>
      unmappable && memory === 'host' && size > 0
        ? this.regions.wrap(Buffer.allocUnsafeSlow(size).fill(0))
        : this.regions.allocate(size, memory),
    );
  }

  /** Returns the memory that an interrupted copy to this name left behind (`Allotment.leave`), if it is still kept. */
  resume(name: string): Allotment | undefined {
    return this.allocations.quota.resume(name);
  }

  /** Returns a region over one of the store's partial files. Freeing the region leaves the file in place. */
  regionOver(partial: string, size: number): Promise<Region> {
    const { kind, files } = this.store as NonNullable<typeof this.store>;
    return this.regions.take(files.openPartial(partial), size, kind);
  }

  /** Applies the changes. Call this inside `exclusively`, after a `scan` has shown that peers may change the names. */
  async change(peer: string, { put, touch, remove, giveUp, files }: NameChanges): Promise<void> {
    const { names } = this;
    const made: ManagedShare[] = [];
    try {
      for (const { name, allotment, meta, mode, mtimeMs } of put) {
        checkName(name);
        const managed = names.manage(allotment.region, { name, access: 'write', meta }, true, allotment.unreserve);
        made.push(Object.assign(managed, { attributes: { mode, mtimeMs } }));
      }
      if (files) await this.store?.files.change(files);
    } catch (error) {
      await Promise.all(made.map((managed) => names.release(managed)));
      throw error;
    }
    // No `await` may come between the changes below, since look-ups of shares in memory do not take the lock.
    const changed = [...remove, ...[...put, ...giveUp, ...(files?.put ?? [])].map(({ name }) => name)];
    const old = changed.flatMap((name) => (names.forgetIncomplete(name), this.holderOf(name) ?? []));
    for (const managed of made) names.publish(managed);
    for (const { name, memory } of giveUp) names.markIncomplete(name, memory);
    for (const { name, mode, mtimeMs } of touch)
      Object.assign(this.holderOf(name) ?? {}, { attributes: { mode, mtimeMs } });
    this.freeing.push(Promise.all(old.map((managed) => names.release(managed))));

    const report = (name: string, bytes: number, memory?: string) =>
      this.log.info(`${peer} stored "${name}"`, { event: 'stored', peer, name, bytes, memory });
    for (const { name, allotment } of put) report(name, allotment.region.size, allotment.region.memory);
    for (const { name, size } of files?.put ?? []) report(name, size, this.store?.kind);
  }

  private holderOf(name: string): ManagedShare | undefined {
    const share = this.shares.named(name);
    return share && this.names.managedWithId(share.facts.id);
  }
}
