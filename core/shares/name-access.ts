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
  /** New versions in memory. */
  readonly put: readonly (Attributes & { name: string; allotment: Allotment; meta?: Json })[];
  readonly touch: readonly (Attributes & { name: string })[];
  readonly remove: readonly string[];
  /** Like `remove`, but each name is listed as `incomplete` in its next kind of memory. */
  readonly giveUp: readonly { name: string; memory: string }[];
  /** The part of the change that is in the store. */
  readonly files?: FileChanges;
}

/** Lets a service replace many of the names that peers created in one step. */
@perNode()
export class NameAccess {
  /** The node's store, if it has one. */
  readonly store?: { readonly kind: string; readonly files: PlainFiles };
  /** False if the node has a storage that can change only one name at a time. */
  readonly changesTogether: boolean;
  /** Old versions wait for their readers' fences, and look-ups must not wait with them. */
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

  /** Runs `work` while no change of many names is half made. */
  steadily<T>(work: () => Promise<T>): Promise<T> {
    return this.stored.steadily(work);
  }

  /** Runs `work` while every look-up and listing waits. */
  exclusively<T>(work: () => Promise<T>): Promise<T> {
    return this.stored.exclusively(work).finally(() => Promise.all(this.freeing.splice(0)));
  }

  /** The names that begin with `prefix`, and the store's folders. Call it inside `steadily` or `exclusively`. */
  async scan(prefix: string): Promise<{ files: Named[]; folders: StorageEntry[] }> {
    const { kind = '', files } = this.store ?? {};
    const found = await files?.scan(prefix);
    const objects = (found?.files ?? []).map((it) => Object.assign(it, { kind }));
    return { files: this.names.merge(prefix, objects), folders: found?.folders ?? [] };
  }

  /** The full name of a kind of memory, or of the node's default kind. */
  kindOf(memory = this.settings.memory): string {
    return this.memories.all().find(({ kind }) => kind.name === `${memory}:0`)?.kind.name ?? memory;
  }

  /** How many more bytes peers may take. Throws if they cannot write to that kind of memory. */
  async room(memory: string): Promise<number> {
    return (await this.allocations.room(memory)).bytes;
  }

  /** With `unmappable`, host memory comes from the heap and so takes no descriptor. */
  allot(memory: string, size: number, unmappable = false): Promise<Allotment> {
    return this.allocations.quota.allot(this.memories.get(memory), size, async () =>
      unmappable && memory === 'host' && size > 0
        ? this.regions.wrap(Buffer.allocUnsafeSlow(size).fill(0))
        : this.regions.allocate(size, memory),
    );
  }

  /** Takes back the memory that was left for this name, if it is still there. */
  resume(name: string): Allotment | undefined {
    return this.allocations.quota.resume(name);
  }

  /** A region over one of the store's partial files. Freeing it leaves the file. */
  regionOver(partial: string, size: number): Promise<Region> {
    const { kind, files } = this.store as NonNullable<typeof this.store>;
    return this.regions.take(files.openPartial(partial), size, kind);
  }

  /** Call it inside `exclusively`, once a scan has shown that peers may change these names. */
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
    // Nothing is awaited until every name has changed, since a look-up of memory does not wait for `exclusively`.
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
