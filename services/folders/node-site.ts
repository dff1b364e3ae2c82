// This node's side of a peer's sync of a folder or of one file. The files may be on disk or in any kind of memory.
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import {
  checkName,
  checkWritable,
  FarbufError,
  ignore,
  LIMITS,
  partialFiles,
  type Attributes,
  type Json,
  type Named,
  type Region,
  type ServiceContext,
} from '../../core/index.js';
import { foldersOf } from '../files/places.js';
import { SMALL_FILE, type Wanted } from './calls.js';
import { hash } from './content.js';
import { attributesOf, checkPlaces, heldFile, StagedFile } from './disk-files.js';
import { digestFileIn } from './known-digests.js';
import { markersOver } from './markers.js';
import { contentOf, stagedMemory, type StagedMemory } from './memory-files.js';
import type { Change, Contents, Held, Site, Staged } from './site.js';

/**
 * A folder with more files than this keeps its small files on the heap, because each host region that other processes
 * can map uses a file descriptor.
 */
const MOST_MAPPABLE = 64;

const replaced = () => new FarbufError('STALE', 'the name was replaced, or another program changed the stored file');

/** The mode and time of each folder that a sync created in memory, by its full name. */
export type MemoryFolders = Map<string, Attributes>;

export class NodeSite implements Site {
  readonly digestFile?: string;
  private readonly prefix: string;
  private fileCount = 0;

  constructor(
    private readonly ctx: ServiceContext,
    private readonly memoryFolders: MemoryFolders,
    private readonly peer: string,
    name: string,
    private readonly single: boolean,
    /** The kind of memory for new folders, and for files that do not specify a kind. */
    private readonly memory: string,
  ) {
    if (name || single) checkName(name);
    this.prefix = single || name === '' ? name : name.replace(/\/?$/, '/');
    const { store } = ctx.names;
    this.digestFile = store && !single ? digestFileIn(store.files.digests, this.prefix) : undefined;
  }

  label = (name: string) => `"${this.fullName(name)}"`;

  list(): Promise<Contents> {
    return this.ctx.names.steadily(this.scan);
  }

  exclusively(work: (list: () => Promise<Contents>) => Promise<void>): Promise<void> {
    return this.ctx.names.exclusively(() => work(this.scan));
  }

  check(files: readonly Wanted[], folders: readonly string[], removed: ReadonlySet<string>): void {
    const { store } = this.ctx.names;
    const folderNames = folders.map(this.fullName).filter(Boolean);
    for (const name of [...files.map((it) => this.fullName(it.name)), ...folderNames]) checkName(name);
    if (this.memoryFolders.size + folders.length > LIMITS.shares)
      throw new FarbufError('LIMIT', `a node has at most ${LIMITS.shares} folders in memory`);
    this.fileCount = Math.max(this.fileCount, files.length);
    const stored = files.filter(this.isStored).map(({ name }) => this.fullName(name));
    const storedFolders = this.memory === store?.kind ? folderNames : [];
    if (!store || stored.length + storedFolders.length === 0) return;
    for (const name of [...stored, ...storedFolders]) store.files.checkName(name);
    const { root } = store.files;
    for (const folder of checkPlaces(root, stored, storedFolders, new Set([...removed].map(this.fullName))))
      if (!removed.has(folder.slice(this.prefix.length)))
        checkWritable(join(root, folder), `the store's folder "${folder}"`);
  }

  room(memory = this.memory): Promise<number> {
    return this.ctx.names.room(memory);
  }

  async resume(files: readonly Wanted[]): Promise<Map<string, Staged>> {
    const { ctx } = this;
    const resumed = new Map<string, Staged>();
    for (const { name, size, memory } of files) {
      const left = ctx.names.resume(this.fullName(name));
      if (left?.region.size === size && left.region.memory === memory)
        resumed.set(name, stagedMemory(ctx, left, this.fullName(name)));
      else await left?.free();
    }
    const stored = files.filter(this.isStored);
    if (!ctx.names.store || stored.length === 0) return resumed;
    const { kind, files: store } = ctx.names.store;
    for (const [name, file] of await StagedFile.resume([store.partials], stored, this.fullName, this.label))
      resumed.set(name, this.shareable(file));
    const needed = stored.reduce((sum, { name, size }) => sum + (resumed.has(name) ? 0 : size), 0);
    if (needed > (await this.room(kind))) await partialFiles.removeAbandoned(store.partials);
    mkdirSync(store.partials, { recursive: true });
    return resumed;
  }

  async stage(file: Wanted, bytes?: Uint8Array): Promise<Staged> {
    const { names } = this.ctx;
    const { name, size, memory = this.memory } = file;
    if (memory === names.store?.kind) {
      const { partials } = names.store.files;
      return this.shareable(await StagedFile.create(partials, this.fullName(name), this.label(name), file, bytes));
    }
    const allotment = await names.allot(memory, size, size <= SMALL_FILE && this.fileCount > MOST_MAPPABLE);
    const staged = stagedMemory(this.ctx, allotment, this.fullName(name));
    await staged.write(bytes ?? new Uint8Array(), 0).catch(async (error) => {
      await staged.drop(false);
      throw error;
    });
    return staged;
  }

  async change(change: Change, before: Contents): Promise<void> {
    const { fullName, memoryFolders } = this;
    const { names } = this.ctx;
    const named = <T extends { name: string }>(it: T) => ({ ...it, name: fullName(it.name) });
    const wasStored = (name: string) =>
      this.isStored(before.files.get(name)?.entry ?? {}) && before.files.get(name)?.content;
    const isOnDisk = (name: string) => before.folders.has(name) && !memoryFolders.has(fullName(name));
    const folders = change.folders.filter(({ name }) => fullName(name) !== '');
    const storedFolders = new Set(
      folders.filter(({ name }) => this.isStored({ memory: this.memory }) || isOnDisk(name)),
    );
    const inMemory = change.put.filter((it) => !this.isStored(it));
    const leaving = [...change.remove, ...[...change.giveUp, ...inMemory].map(({ name }) => name)];

    const files = {
      put: change.put.filter(this.isStored).map(({ name, size, meta, staged }) => {
        return { name: fullName(name), size, meta, partial: staged.path as string };
      }),
      touch: change.touch
        .filter(({ name }) => wasStored(name))
        .map((it) => ({ ...named(readable(it)), meta: before.files.get(it.name)?.meta })),
      remove: leaving.filter(wasStored).map(fullName),
      folders: [...storedFolders].map(named),
      removeFolders: change.removeFolders.filter(isOnDisk).map(fullName),
    };
    const onDisk = Object.values(files).some(({ length }) => length > 0) || change.markers.some(wasStored);
    const storedNames = change.put.filter(this.isStored).map(({ name }) => name);
    const covering = new Set(markersOver(storedNames));
    const markers = change.markers.filter((it) => wasStored(it) || covering.has(it));
    await names.change(this.peer, {
      put: inMemory.map((it) => ({ ...named(it), allotment: (it.staged as StagedMemory).allotment })),
      touch: change.touch.map(named),
      remove: [...change.remove, ...change.markers.filter((it) => before.files.has(it))].map(fullName),
      giveUp: change.giveUp.map(({ name, memory = this.memory }) => ({ name: fullName(name), memory })),
      files: onDisk ? { ...files, markers: markers.map(fullName) } : undefined,
    });
    for (const name of [...change.removeFolders, ...change.put.map((it) => it.name)])
      memoryFolders.delete(fullName(name));
    for (const folder of folders) {
      if (storedFolders.has(folder)) memoryFolders.delete(fullName(folder.name));
      else memoryFolders.set(fullName(folder.name), { mode: folder.mode, mtimeMs: folder.mtimeMs });
    }
  }

  private fullName = (name: string) => (name === '' && !this.single ? this.prefix.slice(0, -1) : this.prefix + name);

  private isStored = ({ memory }: { memory?: string }) => memory !== undefined && memory === this.ctx.names.store?.kind;

  private scan = async (): Promise<Contents> => {
    const { prefix, single } = this;
    const { files, folders } = await this.ctx.names.scan(prefix);
    const contents: Contents = { files: new Map(), folders: new Map() };
    const addFolder = (full: string, details: Attributes & { fixed?: boolean }) => {
      const name = full.slice(prefix.length);
      if (single ? full === prefix : `${full}/`.startsWith(prefix)) contents.folders.set(name, { name, ...details });
    };
    for (const named of files) {
      const name = named.listing.name.slice(prefix.length);
      if (!single || name === '') contents.files.set(name, this.held(name, named));
      else if (name.startsWith('/')) addFolder(prefix, {});
    }
    for (const [full, attributes] of single ? [] : this.memoryFolders) {
      // Skip a folder if a file now has the name of that folder or of one of its parents.
      const isHidden = (it: string) => it.startsWith(prefix) && contents.files.has(it.slice(prefix.length));
      if (![...foldersOf(full), full].some(isHidden)) addFolder(full, attributes);
    }
    for (const { name, stats, fromPeer } of folders)
      if (stats && !this.memoryFolders.has(name))
        addFolder(name, { ...attributesOf(stats), fixed: !fromPeer || undefined });
    this.fileCount = Math.max(this.fileCount, contents.files.size);
    return contents;
  };

  private held(name: string, { listing, object, share, attributes }: Named): Held {
    const { size, memory, removable, incomplete, unreadable } = listing;
    const meta = share ? share.facts.meta : object?.meta;
    const entry = { name, memory, fixed: !removable || undefined, meta: summaryOf(meta) };
    const { store } = this.ctx.names;
    if (store && object?.stats)
      return { ...heldFile(entry, `${store.files.root}/${listing.name}`, object.stats, replaced), meta };
    return {
      entry: { ...entry, size, incomplete, unreadable, ...attributes },
      version: share?.facts.id ?? '',
      content: share && contentOf(this.ctx, share.view, () => share.uses.check()),
      meta,
    };
  }

  /** Lets peers write to a partial file of the store. */
  private shareable(file: StagedFile): Staged {
    let opened: Promise<Region> | undefined;
    const close = () => opened?.then((region) => region.free(), ignore);
    return {
      path: file.path,
      size: file.size,
      read: (into, position) => file.read(into, position),
      write: (bytes, position) => file.write(bytes, position),
      region: () => (opened ??= this.ctx.names.regionOver(file.path, file.size)),
      finish: async (attributes) => (await close(), file.finish(readable(attributes))),
      drop: async (resumable) => (await close(), file.drop(resumable)),
    };
  }
}

/** Sets the user-read bit (u+r) in the file's mode, since the node must be able to read the files in its store. */
function readable<T extends Attributes>(file: T): T {
  return file.mode === undefined ? file : { ...file, mode: file.mode | 0o400 };
}

function summaryOf(meta: Json | undefined): { digest: string; size: number } | undefined {
  if (meta === undefined) return undefined;
  const text = JSON.stringify(meta);
  return { digest: hash(text), size: Buffer.byteLength(text) };
}
