// A folder or one file of this machine, as the source or the destination of a sync.
import * as fs from 'node:fs';
import { basename, dirname, join, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  applyChanges,
  cacheFolder,
  FarbufError,
  getOrAdd,
  paced,
  partialFiles,
  relativePathFault,
  setAttributes,
} from '../../core/index.js';
import { freeBytes } from '../files/destinations.js';
import { onFile } from '../files/file-errors.js';
import { walk, type Found, type WalkOptions } from '../files/walk.js';
import type { Wanted } from './calls.js';
import { attributesOf, checkPlaces, heldFile, lstat, StagedFile } from './disk-files.js';
import { digestFileIn } from './known-digests.js';
import type { Change, Contents, Site, Staged } from './site.js';

/** Lock files are named like partial files. LOCK serves as their final name, which no real file can have. */
const LOCK = '\0';
/** A lock file older than this is ignored, even if its process may still be running. */
const LOCK_MS = 600_000;

export interface LocalOptions extends WalkOptions {
  readonly single: boolean;
  /** List only these names. A destination may hold many other files that do not matter. */
  readonly only?: readonly string[];
  /** Whether this folder is the sync's destination. */
  readonly writing?: boolean;
  readonly signal: AbortSignal;
}

export class LocalSite implements Site {
  readonly digestFile?: string;
  /** The folder being synced or, for a single file, the folder that contains it. */
  private readonly root: string;
  private readonly file?: string;
  private readonly isNew: boolean;
  private readonly partialFolders = new Map<string, string>();

  constructor(
    private readonly place: string,
    private readonly options: LocalOptions,
  ) {
    this.isNew = !fs.existsSync(place);
    const path = this.isNew ? resolve(place) : fs.realpathSync(place);
    [this.root, this.file] = options.single ? [dirname(path), basename(path)] : [path];
    const cache = options.single ? undefined : cacheFolder();
    this.digestFile = cache && digestFileIn(join(cache, 'digests'), path);
  }

  label = (name: string) => (this.file ? this.place : join(this.place, name));

  list = async (): Promise<Contents> => {
    const contents: Contents = { files: new Map(), folders: new Map() };
    const { writing } = this.options;
    for (const { name, stats, unreadable } of await onFile('read', this.place, () => this.find())) {
      // If a destination file changes, another sync may have just written it. Fail with STALE, so the copy restarts.
      const changed = () =>
        new FarbufError(writing ? 'STALE' : 'IO', `${this.label(name)} changed while it was being read`);
      if (stats?.isFile()) {
        contents.files.set(name, heldFile({ name }, this.pathOf(name), stats, changed));
      } else if (stats?.isDirectory()) {
        // An existing destination folder, which could be the user's home, keeps its own mode and time.
        contents.folders.set(name, { name, ...attributesOf(stats), fixed: writing && name === '' && !this.isNew });
      } else {
        const entry = { name, size: 0, incomplete: true, unreadable, fixed: !stats };
        contents.files.set(name, { entry, version: '' });
      }
    }
    return contents;
  };

  async exclusively(work: (list: () => Promise<Contents>) => Promise<void>): Promise<void> {
    if (this.file) return work(this.list);
    const lock = await onFile('write', this.place, () => this.lock());
    await work(this.list).finally(() => {
      const { mtimeMs } = lstat(this.root) ?? {};
      fs.rmSync(lock, { force: true });
      if (this.isNew) setAttributes(this.root, { mtimeMs });
    });
  }

  check(files: readonly Wanted[], folders: readonly string[], removed: ReadonlySet<string>): void {
    const names = files.map(({ name }) => name);
    if (!this.file) checkPlaces(this.root, names, folders.filter(Boolean), removed);
  }

  room(): Promise<number> {
    return freeBytes(this.root);
  }

  async resume(files: readonly Wanted[]): Promise<Map<string, Staged>> {
    const folders = new Set([this.root, ...files.map(({ name }) => this.partialFolderOf(name))]);
    const resumed = await StagedFile.resume(folders, files, (name) => this.file ?? name, this.label);
    for (const folder of folders) await partialFiles.removeAbandoned(folder);
    return resumed;
  }

  async stage(file: Wanted, bytes?: Uint8Array): Promise<Staged> {
    const { name } = file;
    const folder = this.partialFolderOf(name);
    if (!this.file && !fs.existsSync(folder))
      await onFile('write', this.place, async () => fs.mkdirSync(folder, { recursive: true }));
    return StagedFile.create(folder, this.file ?? name, this.label(name), file, bytes);
  }

  change({ put, giveUp, remove, ...rest }: Change): Promise<void> {
    const nameOf = (name: string) => this.file ?? name;
    return onFile('write', this.place, () =>
      applyChanges(this.root, {
        ...rest,
        touch: rest.touch.map((it) => ({ ...it, name: nameOf(it.name) })),
        put: put.map(({ name, size, staged }) => ({ name: nameOf(name), size, partial: staged.path as string })),
        remove: [...remove, ...giveUp.map(({ name }) => nameOf(name))],
      }),
    );
  }

  private pathOf(name: string): string {
    return join(this.root, this.file ?? name);
  }

  private async find(): Promise<Found[]> {
    const { only, writing } = this.options;
    if (!this.file && !only && (!writing || fs.existsSync(this.root)))
      return walk(this.place, { ...this.options, follow: !writing });
    const found: Found[] = [];
    await paced(this.file ? [''] : ['', ...(only ?? []).filter((name) => !relativePathFault(name))], (name) => {
      const stats = lstat(this.pathOf(name));
      if (stats) found.push({ name, stats });
    });
    return found;
  }

  /**
   * Returns where to create the partial file for `name`: the nearest parent folder that already exists. That folder is
   * on the same file system as the final name. Using it also means that readers see no new folders before the commit.
   */
  private partialFolderOf(name: string): string {
    const parent = dirname(name);
    if (this.file || parent === '.') return this.root;
    const path = join(this.root, parent);
    return getOrAdd(this.partialFolders, parent, () =>
      this.isPlainFolder(path) ? path : this.partialFolderOf(parent),
    );
  }

  private isPlainFolder(path: string): boolean {
    return Boolean(lstat(path)?.isDirectory()) && fs.realpathSync.native(path) === path;
  }

  /** Creates a lock file. If another sync also has one, deletes ours and tries again after a random delay. */
  private async lock(): Promise<string> {
    fs.mkdirSync(this.root, { recursive: true });
    for (const tag = partialFiles.tagOf(LOCK); ; await sleep(10 + 100 * Math.random())) {
      this.options.signal.throwIfAborted();
      const own = join(this.root, partialFiles.newName(LOCK));
      fs.writeFileSync(own, '', { flag: 'wx' });
      const others = fs
        .readdirSync(this.root)
        .filter((name) => partialFiles.tagIn(name) === tag)
        .map((name) => join(this.root, name))
        .filter((path) => path !== own && Date.now() - (lstat(path)?.mtimeMs ?? 0) < LOCK_MS);
      const dead = others.length > 0 ? await partialFiles.abandoned(this.root) : [];
      if (others.every((path) => dead.includes(path))) return own;
      fs.rmSync(own);
    }
  }
}
