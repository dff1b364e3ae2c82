// Reads and writes a sync's files on disk. Each read or write opens its file anew, so descriptors never pile up.
import * as fs from 'node:fs';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import {
  FarbufError,
  partialFiles,
  pathBelow,
  relativePathFault,
  setAttributes,
  type Attributes,
} from '../../core/index.js';
import { onFile } from '../files/file-errors.js';
import { checkNoFileIsAFolder, foldersOf } from '../files/places.js';
import { SMALL_FILE, type Entry, type Wanted } from './calls.js';
import type { Held, Staged } from './site.js';

const [read, write] = [promisify(fs.read), promisify(fs.write)];

export const attributesOf = ({ mode, mtimeMs }: fs.Stats): Attributes => ({ mode: mode & 0o777, mtimeMs });

export function lstat(path: string): fs.Stats | undefined {
  try {
    return fs.lstatSync(path, { throwIfNoEntry: false });
  } catch {
    return undefined;
  }
}

/** Fills `into`, or returns false if the file is too short. Small reads are synchronous, because that is faster. */
async function readAll(fd: number, into: Uint8Array, position: number): Promise<boolean> {
  for (let done = 0, count; done < into.length; done += count) {
    const range = [done, into.length - done, position + done] as const;
    count = into.length <= SMALL_FILE ? fs.readSync(fd, into, ...range) : (await read(fd, into, ...range)).bytesRead;
    if (count === 0) return false;
  }
  return true;
}

async function using<T>(path: string, flags: string, use: (fd: number) => Promise<T>): Promise<T> {
  const fd = fs.openSync(path, flags);
  try {
    return await use(fd);
  } finally {
    fs.closeSync(fd);
  }
}

/** Describes a file on disk. If the file changes later, reading it throws the error that `changed` returns. */
export function heldFile(
  { name, memory, fixed, meta }: Pick<Entry, 'name' | 'memory' | 'fixed' | 'meta'>,
  path: string,
  stats: fs.Stats,
  changed: (path: string) => FarbufError,
): Held {
  const { ino, size, mtimeMs, ctimeMs } = stats;
  const readUnchanged = async (fd: number, into: Uint8Array, position: number) => {
    const now = (await readAll(fd, into, position)) && fs.fstatSync(fd);
    if (!now || now.ino !== ino || now.size !== size || now.mtimeMs !== mtimeMs) throw changed(path);
  };
  return {
    entry: { name, memory, fixed, meta, size, ...attributesOf(stats) },
    version: `${ino} ${size} ${mtimeMs} ${ctimeMs}`,
    ctimeMs,
    content: {
      size,
      read: (into, position) =>
        onFile('read', path, () => using(path, 'r', (fd) => readUnchanged(fd, into, position))).catch(
          (error: FarbufError) => Promise.reject(error.code === 'NOT_FOUND' ? changed(path) : error),
        ),
    },
  };
}

export class StagedFile implements Staged {
  constructor(
    readonly path: string,
    readonly size: number,
    private readonly label: string,
  ) {}

  /** Creates a partial file. Its name encodes `target`, the final name, so that a later sync can find and resume it. */
  static create(folder: string, target: string, label: string, file: Wanted, bytes?: Uint8Array): Promise<StagedFile> {
    const path = join(folder, partialFiles.newName(target));
    return onFile('write', label, async () => {
      try {
        // Keep the file private until `finish` gives it the source's mode.
        fs.writeFileSync(path, bytes ?? '', { flag: 'wx', mode: file.mode === undefined ? 0o666 : 0o600 });
        if (!bytes) fs.truncateSync(path, file.size);
      } catch (error) {
        fs.rmSync(path, { force: true });
        throw error;
      }
      return new StagedFile(path, file.size, label);
    });
  }

  /** Takes over the partial files that interrupted syncs of `files` left in `folders`. Returns them by final name. */
  static async resume(
    folders: Iterable<string>,
    files: readonly Wanted[],
    targetOf: (name: string) => string,
    labelOf: (name: string) => string,
  ): Promise<Map<string, StagedFile>> {
    const found = new Map<string | undefined, string>();
    for (const folder of folders)
      for (const path of await partialFiles.abandoned(folder)) found.set(partialFiles.tagIn(path), path);
    const resumed = new Map<string, StagedFile>();
    for (const { name, size } of found.size > 0 ? files : []) {
      const left = found.get(partialFiles.tagOf(targetOf(name)));
      const stats = left ? lstat(left) : undefined;
      // Trust only our own plain file, with no other hard link: another user could have planted one in a shared folder.
      if (!left || !stats?.isFile() || stats.nlink > 1 || stats.uid !== process.geteuid?.()) continue;
      const path = partialFiles.takeOver(left, targetOf(name));
      if (!path) continue;
      const staged = new StagedFile(path, size, labelOf(name));
      if (stats.size !== size) {
        await staged.drop(false);
        continue;
      }
      resumed.set(name, staged);
      setAttributes(path, { mode: stats.mode | 0o600 });
    }
    return resumed;
  }

  async read(into: Uint8Array, position: number): Promise<void> {
    if (!(await onFile('read', this.label, () => using(this.path, 'r', (fd) => readAll(fd, into, position)))))
      throw new FarbufError('IO', `another program shortened the partial file of ${this.label}`);
  }

  write(bytes: Uint8Array, position: number): Promise<void> {
    return onFile('write', this.label, () =>
      using(this.path, 'r+', async (fd) => {
        for (let done = 0; done < bytes.length;)
          done += (await write(fd, bytes, done, bytes.length - done, position + done)).bytesWritten;
      }),
    );
  }

  finish(attributes: Attributes): Promise<void> {
    return onFile('write', this.label, async () => setAttributes(this.path, attributes));
  }

  async drop(resumable: boolean): Promise<void> {
    if (resumable) partialFiles.leave(this.path);
    else fs.rmSync(this.path, { force: true });
  }
}

/**
 * Throws unless these files and folders can be created below `root`, once the `removed` names are gone. Returns the
 * parent folders that will change. Of the names that share a parent folder, only the first is checked on disk. So this
 * can miss a file whose name is taken by an existing folder, and the caller must check for that.
 */
export function checkPlaces(
  root: string,
  files: readonly string[],
  folders: readonly string[],
  removed: ReadonlySet<string>,
): Set<string> {
  checkNoFileIsAFolder(files, folders);
  const checked = new Set<string>();
  for (const name of [...files, ...folders.map((folder) => `${folder}/${partialFiles.newName()}`)]) {
    // Reject an invalid name even if its folder was checked already. pathBelow throws the error for it.
    if (relativePathFault(name)) pathBelow(root, name);
    if (checked.has(dirname(name))) continue;
    const cleared = [...foldersOf(name), name].find((it) => removed.has(it));
    pathBelow(root, cleared ? join(dirname(cleared), partialFiles.newName()) : name);
    checked.add(dirname(name));
  }
  return checked;
}
