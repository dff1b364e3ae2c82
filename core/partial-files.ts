// Partial files are written under a temporary name, then renamed. The writer's PID in that name shows who left a file.
import { createHash, randomInt, randomUUID } from 'node:crypto';
import { readFileSync, readlinkSync, renameSync } from 'node:fs';
import { link, lstat, open, readdir, rename, rm, type FileHandle } from 'node:fs/promises';
import { hostname } from 'node:os';
import { basename, dirname, join } from 'node:path';
import { errnoOf } from './errors.js';
import { BOOT_ID_FILE } from './peers/identity.js';
import { ignore } from './waiting.js';

const PARTIAL = /^\.farbuf-(\d+)-([0-9a-f]{8})-\d+\.part$/;
/** Identifies this PID namespace, since a PID in a shared folder may belong to another container or machine. */
const NAMESPACE = createHash('sha256').update(pidNamespace()).digest('hex').slice(0, 8);
/** A partial file that has not been written for this long is removed, even if its writer may still be running. */
const ABANDONED_AFTER_MS = 24 * 3600_000;
/** The name prefix of this process's partial files. It is partly random, since the system reuses PIDs. */
const OURS = `.farbuf-${process.pid}-${NAMESPACE}-${randomInt(1e9, 1e10)}`;
const TAG_DIGITS = 20;
const TAGGED = new RegExp(`-\\d{11,}(\\d{${TAG_DIGITS}})\\.part$`);
let made = 0;
const left = new Set<string>();

/** Returns a new partial file name. Pass the final name as `target` to let a later copy find and resume the file. */
export function newName(target?: string): string {
  return `${OURS}${++made}${target === undefined ? '' : tagOf(target)}.part`;
}

export function tagOf(target: string): string {
  return String(createHash('sha256').update(target).digest().readBigUInt64BE()).padStart(TAG_DIGITS, '0');
}

/** Extracts the hash of the final name (see `tagOf`) from a partial file's path, if the path has one. */
export function tagIn(path: string): string | undefined {
  return TAGGED.exec(path)?.[1];
}

export function isName(name: string): boolean {
  return PARTIAL.test(name);
}

export interface PartialFile {
  readonly handle: FileHandle;
  /** Flushes the file and gives it its final name. With `replace: false`, fails with EEXIST if the name is taken. */
  commit(options?: { replace?: boolean }): Promise<void>;
  /** Closes the file, and deletes it unless it was committed. */
  close(): Promise<void>;
}

/** Creates a temporary file beside `path`. `commit` renames it, so `path` never holds partly written content. */
export async function create(path: string, mode = 0o666): Promise<PartialFile> {
  const partial = join(dirname(path), newName());
  const handle = await open(partial, 'wx', mode);
  return {
    handle,
    async commit({ replace = true } = {}) {
      await handle.sync();
      await (replace ? rename : link)(partial, path);
    },
    close: () => handle.close().finally(() => rm(partial, { force: true })),
  };
}

/** Marks one of this process's partial files as abandoned, so that a later copy may resume or remove it. */
export function leave(path: string): void {
  left.add(basename(path));
}

/** The paths of a folder's partial files that nobody is writing. */
export async function abandoned(folder: string): Promise<string[]> {
  const paths: string[] = [];
  for (const name of await readdir(folder).catch(() => [])) {
    const [, pid, namespace] = PARTIAL.exec(name) ?? [];
    if (!pid || (name.startsWith(OURS) && !left.has(name))) continue;
    const path = join(folder, name);
    if (left.has(name) || (namespace === NAMESPACE && hasEnded(Number(pid))) || (await isOld(path))) paths.push(path);
  }
  return paths;
}

/** Deletes a folder's abandoned partial files. With `keepResumable`, files that a copy could resume stay for a day. */
export async function removeAbandoned(folder: string, { keepResumable = false } = {}): Promise<void> {
  for (const path of await abandoned(folder)) {
    if (keepResumable && tagIn(path) && !(await isOld(path))) continue;
    left.delete(basename(path));
    await rm(path).catch(ignore);
  }
}

/** Claims an abandoned file by renaming it, and returns the new path. Undefined if another copy claimed it first. */
export function takeOver(path: string, target: string): string | undefined {
  const ours = join(dirname(path), newName(target));
  try {
    renameSync(path, ours);
    return ours;
  } catch {
    return undefined;
  } finally {
    left.delete(basename(path));
  }
}

/** Whether the file's writer is another process that is known to be running. */
export function hasOtherLiveWriter(name: string): boolean {
  const [, pid, namespace] = PARTIAL.exec(name) ?? [];
  return namespace === NAMESPACE && Number(pid) !== process.pid && !hasEnded(Number(pid));
}

async function isOld(path: string): Promise<boolean> {
  const stats = await lstat(path).catch(ignore);
  // Use ctime for resumable files. Their mtime can be old, since a folder sync copies it from the source file.
  return stats !== undefined && Date.now() - (tagIn(path) ? stats.ctimeMs : stats.mtimeMs) > ABANDONED_AFTER_MS;
}

function hasEnded(pid: number): boolean {
  try {
    return !process.kill(pid, 0);
  } catch (error) {
    return errnoOf(error) !== 'EPERM';
  }
}

function pidNamespace(): string {
  if (process.platform !== 'linux') return hostname();
  try {
    return readFileSync(BOOT_ID_FILE, 'utf8') + readlinkSync('/proc/self/ns/pid');
  } catch {
    return randomUUID(); // /proc is hidden, so assume that no other process shares this namespace
  }
}
