import { isUtf8 } from 'node:buffer';
import * as fs from 'node:fs';
import { readdir } from 'node:fs/promises';
import { dirname, join, relative, resolve } from 'node:path';
import {
  checkWritable,
  errnoOf,
  FarbufError,
  flushAll,
  folderInTheWay,
  isWithin,
  LIMITS,
  messageOf,
  paced,
  partialFiles,
  pathBelow,
  relativePathFault,
  type FileChanges,
  type Json,
  type PlainFiles,
  type Storage,
  type StorageEntry,
  type StoredObject,
} from '../../plugin.js';
import { DiskFile, type Stamp } from './disk-file.js';
import { DiskMemory } from './disk-memory.js';
import { failInStore, onDisk } from './failures.js';
import { Journal } from './journal.js';
import { Records } from './records.js';

const OWN_FOLDER = '.farbuf';
/** Names that are too long to be shared are cut to this length in a listing. */
const LISTED_CHARACTERS = 4096;

/** The result of resolving a name: a plain file or folder with its real path, or the reason it cannot be shared. */
type Found = { stats: fs.Stats; real: string; unreadable?: undefined } | { stats?: undefined; unreadable: string };

type Scan = { files: StorageEntry[]; folders: StorageEntry[] };

// Case is ignored because some file systems ignore it.
const OWN_NAME = new RegExp(`^\\${OWN_FOLDER}(/|$)`, 'i');
const isOwn = (name: string) => OWN_NAME.test(name);
const stampOf = ({ size, mtimeMs }: Stamp): Stamp => ({ size, mtimeMs });

/**
 * A folder of plain files, each named after its share. The folder is the only state, so other tools can add and remove
 * files at any time. Changes to a name are synchronous, so that the periodic clean-up cannot run between their steps.
 */
export class Store implements Storage<DiskFile>, PlainFiles<DiskFile> {
  readonly kind: string;
  readonly memory: DiskMemory;
  readonly plainFiles = this;
  readonly partials: string;
  readonly digests: string;
  private readonly journal: Journal;
  private readonly records: Records;
  /** Committed files that peers have since written to. Their size and mtime in `records` are out of date. */
  private readonly written = new Map<string, { file: DiskFile; meta?: Json }>();

  private constructor(readonly root: string) {
    this.partials = join(root, OWN_FOLDER, 'partial');
    this.records = new Records(root, join(root, OWN_FOLDER, 'records'), this.partials);
    this.digests = join(this.records.folder, 'digests');
    this.journal = new Journal(root, this.partials, this.records);
    this.memory = new DiskMemory(root, this.partials, () => this.records.removeOrphans());
    this.kind = this.memory.kind.name;
  }

  static async open(folder: string): Promise<Store> {
    try {
      fs.mkdirSync(folder, { recursive: true });
      const store = new Store(fs.realpathSync(folder));
      // Finishing an interrupted sync needs write access. If the store is read-only, the update markers stay in place
      // to warn readers that a folder is half updated.
      if (allows(store.partials, fs.constants.W_OK)) await store.journal.recover();
      await store.memory.removeAbandoned();
      return store;
    } catch (error) {
      const why = errnoOf(error) === 'EEXIST' ? 'it is not a folder' : messageOf(error);
      throw new FarbufError('CONFIG', `the store ${folder} cannot be used: ${why}`, { cause: error });
    }
  }

  /** Lists the files whose names begin with `prefix`, including those that cannot be shared. */
  async list(prefix: string): Promise<StorageEntry[]> {
    return (await this.scan(prefix)).files;
  }

  async scan(prefix: string): Promise<Scan> {
    const found: Scan = { files: [], folders: [] };
    await this.walk(prefix, '', [this.root], found).catch(failInStore);
    return found;
  }

  openPartial(path: string): DiskFile {
    return onDisk(() => Object.assign(new DiskFile(path, fs.statSync(path), 'r+'), { staysOpen: true }));
  }

  async change(changes: FileChanges): Promise<void> {
    this.memory.checkWritable();
    onDisk(() => changes.touch.forEach(({ name }) => this.settle(name)));
    await this.journal.change(changes).catch(failInStore);
    for (const name of [...changes.remove, ...changes.put.map((it) => it.name)]) this.written.delete(name);
  }

  /**
   * Lets peers replace and remove the plain files and folders at or below `name`, as if a peer had created them.
   * Returns the names of the files that were not peer-created before.
   */
  async handOver(name: string): Promise<string[]> {
    const { files, folders } = await this.scan(name);
    const below = (it: StorageEntry) => name === '' || `${it.name}/`.startsWith(`${name}/`);
    if (![...files, ...folders].some(below))
      throw new FarbufError('NOT_FOUND', `the store ${this.root} has nothing at "${name}"`);
    // Never hand over a symbolic link, or anything reached through one. Those must stay read-only to peers.
    const isOperators = (it: StorageEntry) => {
      const path = join(this.root, it.name);
      return below(it) && it.stats && !it.fromPeer && fs.realpathSync.native(path) === path;
    };
    const given = files.filter(isOperators);
    const all = [...given, ...folders.filter(isOperators).map((it) => ({ ...it, name: `${it.name}/` }))];
    this.memory.checkWritable();
    onDisk(() => all.forEach((it) => this.records.claim(it.name, it.stats as fs.Stats)));
    await flushAll([...all.map((it) => this.records.pathOf(it.name)), this.records.folder]).catch(failInStore);
    return given.map((it) => it.name);
  }

  isCurrent(name: string, file: DiskFile): boolean {
    return file.is(this.stat(name));
  }

  open(name: string): StoredObject<DiskFile> | { unreadable: string } | undefined {
    const { stats, unreadable } = this.find(name) ?? {};
    if (!stats?.isFile()) return unreadable === undefined ? undefined : { unreadable };
    return onDisk(() => {
      this.settle(name);
      const path = join(this.root, name);
      const record = this.recordOf(name);
      const file = new DiskFile(path, stats, record && allows(path, fs.constants.W_OK) ? 'r+' : 'r');
      if (record) this.trackWrites(name, file, record.meta);
      return { name, size: stats.size, allocation: file, fromPeer: record !== undefined, meta: record?.meta };
    });
  }

  checkWritable(name?: string): void {
    if (name === undefined) this.memory.checkWritable();
    else this.pathFor(name);
  }

  flush(file: DiskFile, size: number): Promise<void> {
    return file.finish(size);
  }

  checkName(name: string): void {
    const fix = 'Choose another name';
    if (isOwn(name)) throw new FarbufError('INVALID', `${OWN_FOLDER} is the store's own folder`, { fix });
    if (name.split('/').some(partialFiles.isName))
      throw new FarbufError('INVALID', `"${name}" is named like the store's partial files`, { fix });
  }

  /** Returns the path at which to store a file that a peer creates. Throws if the file cannot have this name. */
  private pathFor(name: string): string {
    this.checkName(name);
    if (this.find(name)?.stats?.isDirectory()) throw folderInTheWay(name);
    return onDisk(() => {
      const path = pathBelow(this.root, name);
      if (fs.lstatSync(path, { throwIfNoEntry: false }) && !this.recordOf(name))
        throw new FarbufError('EXISTS', `"${name}" is its own file, and peers may replace only what peers created`, {
          fix: 'Choose another name, or run "farbuf hand-over" on that machine',
        });
      this.memory.checkWritable();
      checkWritable(dirname(path), `the store's folder "${dirname(name)}"`);
      return path;
    });
  }

  /** Renames a flushed temporary file to `name`, and resolves once the rename is durable. */
  commit(name: string, file: DiskFile, { meta }: { meta?: Json }): Promise<void> {
    const path = this.pathFor(name);
    const changed = [dirname(path), this.records.pathOf(name), dirname(this.records.pathOf(name))];
    onDisk(() => {
      const firstMade = fs.mkdirSync(dirname(path), { recursive: true });
      for (let made = dirname(path); firstMade && isWithin(firstMade, made); made = dirname(made))
        changed.push(dirname(made));
      const old = this.stat(name);
      const oldMeta = old && this.recordOf(name)?.meta;
      this.written.delete(name);
      this.records.write(name, { ...stampOf(file.stats), meta, writing: false, previous: old && stampOf(old) });
      try {
        fs.renameSync(file.path, path);
      } catch (error) {
        if (old) this.records.write(name, { ...stampOf(old), meta: oldMeta, writing: false });
        throw error;
      }
    });
    file.path = path;
    this.memory.keep(file);
    this.trackWrites(name, file, meta);
    return flushAll(changed).catch(failInStore);
  }

  remove(name: string): void {
    this.memory.checkWritable();
    onDisk(() => {
      fs.rmSync(join(this.root, name), { force: true });
      this.written.delete(name);
      this.records.remove(name);
    });
    try {
      for (let folder = dirname(name); folder !== '.'; folder = dirname(folder)) fs.rmdirSync(join(this.root, folder));
    } catch {
      // rmdir fails at the first parent folder that is not empty, which is where removal should stop.
    }
  }

  private async walk(prefix: string, folder: string, ancestors: readonly string[], into: Scan): Promise<void> {
    const here = resolve(this.root, folder);
    await paced(await readdir(here, { withFileTypes: true, encoding: 'buffer' }), (entry) => {
      const last = String(entry.name);
      const name = folder + last;
      const leadsToPrefix = prefix.startsWith(`${name}/`);
      if (name === OWN_FOLDER || partialFiles.isName(last)) return undefined;
      if (!name.startsWith(prefix) && !leadsToPrefix) return undefined;
      const fault = nameFault(name, entry.name);
      const found = fault ? { unreadable: fault } : entry.isFile() ? examine(`${here}/${last}`) : this.find(name);
      const { stats } = found ?? {};
      let unreadable = found?.unreadable;
      if (stats?.isFile() && !leadsToPrefix) {
        const record = entry.isFile() ? this.recordOf(name, stats) : undefined;
        into.files.push({ name, size: stats.size, fromPeer: record !== undefined, stats, meta: record?.meta });
      } else if (found?.stats?.isDirectory()) {
        if (ancestors.includes(found.real)) {
          unreadable = 'is a link to a folder that contains it';
        } else {
          const fromPeer = entry.isDirectory() && this.records.of(`${name}/`, found.stats) !== undefined;
          into.folders.push({ name, size: 0, fromPeer, stats });
          return this.walk(prefix, `${name}/`, [...ancestors, found.real], into).catch(ignoreIfGone);
        }
      }
      if (!unreadable) return undefined;
      if (leadsToPrefix) throw new FarbufError('IO', `"${prefix}" cannot be listed: "${name}" ${unreadable}`);
      return into.files.push({ name: name.slice(0, LISTED_CHARACTERS), size: 0, fromPeer: false, unreadable });
    });
  }

  /** Returns the stats of the plain file with this name, if there is one. */
  private stat(name: string): fs.Stats | undefined {
    const stats = this.find(name)?.stats;
    return stats?.isFile() ? stats : undefined;
  }

  /** Looks a name up on disk. Symbolic links are followed only while they stay in the store. */
  private find(name: string): Found | undefined {
    if (relativePathFault(name) || isOwn(name)) return undefined;
    const path = join(this.root, name);
    const outside = (real: string) => !isWithin(this.root, real) || isOwn(relative(this.root, real));
    let isLink = false;
    try {
      if (outside(fs.realpathSync.native(dirname(path)))) return undefined;
      isLink = fs.lstatSync(path).isSymbolicLink();
      const real = fs.realpathSync.native(path);
      return outside(real) ? { unreadable: 'is a link that leads out of the store' } : examine(real);
    } catch (error) {
      return isLink && isMissing(error) ? { unreadable: 'is a link to a file that does not exist' } : refusal(error);
    }
  }

  /** If a peer created the file that now has this name, returns an object with the file's `meta`. */
  private recordOf(
    name: string,
    stats = fs.lstatSync(join(this.root, name), { throwIfNoEntry: false }),
  ): { meta?: Json } | undefined {
    const written = this.written.get(name);
    if (written) return written.file.is(stats) ? written : undefined;
    return stats && this.records.of(name, stats);
  }

  /**
   * Updates a committed file's entry in `records` before peers write to the file, and again when the file is closed.
   * Otherwise the new mtime would look like another program's edit, especially if this node is killed. The file would
   * then lose its `meta`, and no longer count as peer-created.
   */
  private trackWrites(name: string, file: DiskFile, meta: Json | undefined): void {
    const isTracked = () => this.written.get(name)?.file === file;
    file.beforeWrite = () => {
      if (isTracked()) return;
      const record = { ...stampOf(file.stats), meta, writing: true, since: file.stats.ctimeMs };
      this.records.write(name, record, { flush: true });
      this.written.set(name, { file, meta });
    };
    file.beforeClose = () => void (isTracked() && this.settle(name));
  }

  /** If peers have written to the file, saves its current size and mtime in `records`. */
  private settle(name: string): void {
    const { file, meta } = this.written.get(name) ?? {};
    if (!file) return;
    this.records.write(name, { ...stampOf(file.stats), meta, writing: false }, { flush: true });
    this.written.delete(name);
  }
}

function examine(real: string): Found | undefined {
  try {
    const stats = fs.statSync(real);
    if (!stats.isFile() && !stats.isDirectory()) return { unreadable: 'is not a plain file' };
    const isOursToRead = stats.isFile() && stats.uid === process.geteuid?.() && stats.mode & 0o400;
    if (!isOursToRead) fs.accessSync(real, fs.constants.R_OK | (stats.isDirectory() ? fs.constants.X_OK : 0));
    return { stats, real };
  } catch (error) {
    return refusal(error);
  }
}

function refusal(error: unknown): Found | undefined {
  if (isMissing(error)) return undefined;
  return { unreadable: `cannot be read: ${errnoOf(error) === 'EACCES' ? 'permission denied' : errnoOf(error)}` };
}

/** Returns why this name cannot be shared, if it cannot. `last` is the raw bytes of its last path component. */
function nameFault(name: string, last: Buffer): string | undefined {
  if (!isUtf8(last)) return 'has a name that is not UTF-8';
  if (isOwn(name)) return "is named like the store's own folder";
  if (Buffer.byteLength(name) > LIMITS.nameBytes) return `has a name longer than ${LIMITS.nameBytes} bytes`;
  return relativePathFault(name);
}

function isMissing(error: unknown): boolean {
  return ['ENOENT', 'ENOTDIR'].includes(errnoOf(error) ?? '');
}

function ignoreIfGone(error: unknown): void {
  if (!isMissing(error)) throw error;
}

function allows(path: string, mode: number): boolean {
  try {
    fs.accessSync(path, mode);
    return true;
  } catch {
    return false;
  }
}
