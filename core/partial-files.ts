// Files that are renamed into place when complete. A name tells whose it is, so that a killed process's can be removed.
import { randomBytes } from 'node:crypto';
import { lstat, readdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { errnoOf } from './config/files.js';
import { ignore } from './waiting.js';

const PARTIAL = /^\.farbuf-(\d+)-([0-9a-f]{8})-\d+\.part$/;
// In a container, the next run has the same process id.
const RUN = randomBytes(4).toString('hex');
/** After this long without a write, a living process with the file's id is taken to be another one. */
const ABANDONED_AFTER_MS = 7 * 24 * 3600_000;
let made = 0;

export function newName(): string {
  return `.farbuf-${process.pid}-${RUN}-${++made}.part`;
}

export function isName(name: string): boolean {
  return PARTIAL.test(name);
}

export async function removeAbandoned(folder: string): Promise<void> {
  for (const name of await readdir(folder).catch(() => [])) {
    const [, pid, run] = PARTIAL.exec(name) ?? [];
    if (!pid || run === RUN) continue;
    const path = join(folder, name);
    const idleMs = Date.now() - ((await lstat(path).catch(ignore))?.mtimeMs ?? Date.now());
    if (!isAnotherProcess(Number(pid)) || idleMs > ABANDONED_AFTER_MS) await rm(path).catch(ignore);
  }
}

function isAnotherProcess(pid: number): boolean {
  try {
    return pid !== process.pid && process.kill(pid, 0);
  } catch (error) {
    return errnoOf(error) === 'EPERM';
  }
}
