// Finds the home, working and temporary folders. A daemon or a container may lack any of them.
import { mkdtemp } from 'node:fs/promises';
import { homedir, tmpdir } from 'node:os';
import { isAbsolute, join, resolve } from 'node:path';
import { FarbufError, messageOf, orUndefined } from '../errors.js';

// A Unix socket's path is limited to 104 bytes on macOS, so its folder must leave room for the file name.
const LONGEST_SOCKET_FOLDER = 80;

function absoluteOrNone(find: () => string | undefined): string | undefined {
  const folder = orUndefined(find);
  return folder && isAbsolute(folder) ? folder : undefined;
}

/** Returns the working folder, or undefined if it has been deleted. */
export function workingFolder(): string | undefined {
  return absoluteOrNone(() => process.cwd());
}

/** The folder of the user's key and rc file. It is /etc/farbuf for a user with no home folder. */
export function userFolder(): string {
  const home = absoluteOrNone(homedir);
  return join(absoluteOrNone(() => process.env.XDG_CONFIG_HOME) ?? (home ? join(home, '.config') : '/etc'), 'farbuf');
}

/** The folder for farbuf's cache files. Undefined for a user with no home folder. */
export function cacheFolder(): string | undefined {
  const home = absoluteOrNone(homedir);
  const base = absoluteOrNone(() => process.env.XDG_CACHE_HOME) ?? (home && join(home, '.cache'));
  return base && join(base, 'farbuf');
}

/** Makes a path absolute. A leading `~` means the home folder. */
export function resolvePath(path: string, base: string | undefined): string {
  if (isAbsolute(path)) return resolve(path);
  const inHome = /^~(\/|$)/.test(path);
  const start = inHome ? absoluteOrNone(homedir) : base;
  if (start) return inHome ? join(start, path.slice(1)) : resolve(start, path);
  const why = inHome ? 'this user has no home folder' : 'the working folder has been deleted';
  throw new FarbufError('CONFIG', `cannot find ${path}: ${why}`, { fix: 'Give an absolute path' });
}

/** The folders to try for temporary files, the best first. */
export function temporaryFolders(): string[] {
  const folders = [tmpdir(), '/tmp', process.env.XDG_RUNTIME_DIR ?? '', '/dev/shm'];
  return [...new Set(folders.filter((folder) => isAbsolute(folder)))];
}

/** Makes a folder for a Unix socket. Only this user can enter the folder. */
export async function makeSocketFolder(): Promise<string> {
  const failures: string[] = [];
  for (const base of temporaryFolders().filter((it) => Buffer.byteLength(it) <= LONGEST_SOCKET_FOLDER)) {
    try {
      return await mkdtemp(join(base, 'farbuf-'));
    } catch (error) {
      failures.push(messageOf(error));
    }
  }
  throw new FarbufError('IO', `cannot make a temporary folder (${failures.join('; ')})`, {
    fix: 'Set TMPDIR to a writable folder',
  });
}
