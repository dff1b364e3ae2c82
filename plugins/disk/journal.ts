// A write-ahead journal for changes to many files. If a node is killed midway, it finishes the change on restart.
import * as fs from 'node:fs';
import { rename, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { applyChanges, flushAll, ignore, paced, partialFiles, type FileChanges, type Json } from '../../plugin.js';
import type { Records } from './records.js';

const VERSION = 1;
const [PENDING, APPLIED] = ['.pending', '.applied'];
/** The delay before the fsync of record files (records.ts). Most are on disk by then, so the fsync is cheap. */
const FLUSH_RECORDS_AFTER_MS = 40_000;
/** The tolerance for comparing modification times. The coarsest file systems round times by this much. */
const TIME_STEP_MS = 2000;

interface Identity {
  readonly name: string;
  readonly ino: number;
  readonly size: number;
  readonly mtimeMs: number;
}

interface Entry {
  readonly version: number;
  readonly changes: FileChanges;
  /** The files to record as created by a peer, once the change is applied. */
  readonly files: (Identity & { meta?: Json })[];
  readonly removed: Identity[];
  readonly newFolders: string[];
}

const lstat = (path: string) => {
  try {
    return fs.lstatSync(path, { throwIfNoEntry: false });
  } catch {
    return undefined; // such as ENOTDIR, when a plain file has the name of one of the path's folders
  }
};

export class Journal {
  constructor(
    private readonly root: string,
    private readonly folder: string,
    private readonly records: Records,
  ) {}

  async change(changes: FileChanges): Promise<void> {
    const path = join(this.folder, partialFiles.newName());
    const entry = await this.describe(changes);
    fs.mkdirSync(this.folder, { recursive: true });
    try {
      await fs.promises.writeFile(path, JSON.stringify(entry), { mode: 0o600 });
      await flushAll([path]);
      await rename(path, path + PENDING);
    } finally {
      await rm(path, { force: true });
    }
    await flushAll([this.folder]);
    await this.finish(path, entry, changes);
  }

  /** Finds the journals of nodes that were killed, and completes their changes. */
  async recover(): Promise<void> {
    for (const file of fs.existsSync(this.folder) ? fs.readdirSync(this.folder) : []) {
      const state = [PENDING, APPLIED].find((it) => file.endsWith(it));
      const name = file.slice(0, -(state?.length ?? 0));
      if (!state || partialFiles.hasOtherLiveWriter(name)) continue;
      const path = join(this.folder, name);
      const entry = JSON.parse(fs.readFileSync(path + state, 'utf8')) as Entry;
      if (entry.version !== VERSION) continue;
      if (state === PENDING) await this.finish(path, entry, this.remainderOf(entry));
      else await this.record(path, entry, { onlyMissing: true });
    }
  }

  private async describe(changes: FileChanges): Promise<Entry> {
    const entry: Entry = { version: VERSION, changes, files: [], removed: [], newFolders: [] };
    const identify = (name: string, path = join(this.root, name)): Identity => {
      const { ino, size, mtimeMs } = fs.lstatSync(path);
      return { name, ino, size, mtimeMs };
    };
    await paced(changes.put, ({ name, partial, meta }) => void entry.files.push({ ...identify(name, partial), meta }));
    await paced(changes.touch, ({ name, mtimeMs, meta }) => {
      const file = identify(name);
      entry.files.push({ ...file, mtimeMs: mtimeMs ?? file.mtimeMs, meta });
    });
    await paced(changes.remove, (name) => void entry.removed.push(identify(name)));
    const folders = new Set(changes.folders.map(({ name }) => name));
    for (const { name } of [...changes.put, ...changes.folders])
      for (let end = name.indexOf('/'); end > 0; end = name.indexOf('/', end + 1)) folders.add(name.slice(0, end));
    entry.newFolders.push(...[...folders].filter((name) => !lstat(join(this.root, name, '/'))?.isDirectory()));
    return entry;
  }

  /** Returns the changes not yet applied. It skips files that someone has replaced or moved since the node died. */
  private remainderOf({ changes, files, removed }: Entry): FileChanges {
    const inodes = new Map(files.map(({ name, ino }) => [name, ino]));
    return {
      ...changes,
      put: changes.put.filter(({ partial }) => lstat(partial)),
      touch: changes.touch.filter(({ name }) => lstat(join(this.root, name))?.ino === inodes.get(name)),
      remove: removed.filter((file) => this.statsOf(file)).map(({ name }) => name),
    };
  }

  private statsOf({ name, ino, size, mtimeMs }: Identity): fs.Stats | undefined {
    const now = lstat(join(this.root, name));
    return now?.ino === ino && now.size === size && Math.abs(now.mtimeMs - mtimeMs) <= TIME_STEP_MS ? now : undefined;
  }

  /**
   * Applies the changes, with no retry. After a failure, the update markers remain, and the files that are already in
   * place are still recorded as created by a peer.
   */
  private async finish(path: string, entry: Entry, changes: FileChanges): Promise<void> {
    try {
      await applyChanges(this.root, changes);
    } finally {
      await rename(path + PENDING, path + APPLIED);
      await this.record(path, entry, { onlyMissing: false });
    }
  }

  /** Records which of the changed files a peer created. Later, fsyncs those records and then deletes the journal. */
  private async record(path: string, entry: Entry, { onlyMissing }: { onlyMissing: boolean }): Promise<void> {
    const { records } = this;
    const gone = [...entry.changes.remove, ...entry.changes.removeFolders.map((name) => `${name}/`)];
    await paced(gone, (name) => void (lstat(join(this.root, name)) ?? records.remove(name)));
    const written: string[] = [];
    const write = (name: string, stats: fs.Stats | undefined, meta?: Json) => {
      if (!stats) return;
      if (!onlyMissing || !records.of(name, stats)) records.claim(name, stats, meta);
      written.push(records.pathOf(name));
    };
    await paced(entry.files, (file) => write(file.name, this.statsOf(file), file.meta));
    await paced(entry.newFolders, (name) => write(`${name}/`, lstat(join(this.root, name))));
    const flush = () => flushAll([...written, records.folder]).then(() => rm(path + APPLIED, { force: true }));
    setTimeout(() => flush().catch(ignore), FLUSH_RECORDS_AFTER_MS).unref();
  }
}
