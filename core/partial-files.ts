// Files that are renamed into place when complete. Each name holds its writer's PID, so that leftovers can be removed.
import { createHash, randomInt, randomUUID } from 'node:crypto';
import { readFileSync, readlinkSync } from 'node:fs';
import { link, lstat, open, readdir, rename, rm, type FileHandle } from 'node:fs/promises';
import { hostname } from 'node:os';
import { dirname, join } from 'node:path';
import { errnoOf } from './config/files.js';
import { BOOT_ID_FILE } from './peers/identity.js';
import { ignore } from './waiting.js';

const PARTIAL = /^\.farbuf-(\d+)-([0-9a-f]{8})-\d+\.part$/;
/** Identifies this PID namespace. Containers or machines may share a folder, and their PIDs mean nothing here. */
const NAMESPACE = createHash('sha256').update(pidNamespace()).digest('hex').slice(0, 8);
/** After this long without a write, a file is removed even if its process cannot be shown to have ended. */
const ABANDONED_AFTER_MS = 24 * 3600_000;
/** The random digits tell this run from an earlier one with the same PID. */
const OURS = `.farbuf-${process.pid}-${NAMESPACE}-${randomInt(1e9, 1e10)}`;
let made = 0;

export function newName(): string {
  return `${OURS}${++made}.part`;
}

export function isName(name: string): boolean {
  return PARTIAL.test(name);
}

export interface PartialFile {
  readonly handle: FileHandle;
  /** Flushes the file and gives it its name. With `replace: false`, fails with EEXIST if the name is taken. */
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

export async function removeAbandoned(folder: string): Promise<void> {
  for (const name of await readdir(folder).catch(() => [])) {
    const [, pid, namespace] = PARTIAL.exec(name) ?? [];
    if (!pid || name.startsWith(OURS)) continue;
    const path = join(folder, name);
    const idleMs = Date.now() - ((await lstat(path).catch(ignore))?.mtimeMs ?? Date.now());
    if ((namespace === NAMESPACE && hasEnded(Number(pid))) || idleMs > ABANDONED_AFTER_MS) await rm(path).catch(ignore);
  }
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
