// Reading and writing the key file, which has one key on each line.
import type { Stats } from 'node:fs';
import { chown, link, mkdir, readFile, stat } from 'node:fs/promises';
import { dirname } from 'node:path';
import { errnoOf, FarbufError, hasCode, messageOf, orUndefined } from '../errors.js';
import * as partialFiles from '../partial-files.js';
import { decodeText } from './files.js';

export const MOST_KEYS = 4;
const MAX_FILE_BYTES = 1024;
/** Read-only for the owner and the group: the usual mode of a secret that is mounted for a daemon. */
const GROUP_SECRET = 0o440;

/** Parses a key of 64 hex digits. Callers must not quote malformed text in errors: it may be most of a key. */
export function keyIn(text: string): Buffer | undefined {
  const digits = text.trim();
  return /^[0-9a-f]{64}$/i.test(digits) ? Buffer.from(digits, 'hex') : undefined;
}

const permissions = ({ mode }: Stats) => mode & 0o777;
const isPrivate = (status: Stats) => (status.mode & 0o077) === 0 || permissions(status) === GROUP_SECRET;
const openToOthers = (file: string, status: Stats) =>
  `the key file ${file} is open to other users (mode ${permissions(status).toString(8)})`;

/** Tests the mount with a no-op chown. Unlike access(), chown reports EROFS even to a user who may not write. */
async function isOnReadOnlyMount(file: string): Promise<boolean> {
  return (await chown(file, -1, -1).catch(errnoOf)) === 'EROFS';
}

/** Returns a warning if others can read the key file. Such a file is accepted only on a read-only mount. */
export async function exposureOf(file: string): Promise<{ reason: string; fix: string } | undefined> {
  const status = await stat(file).catch(() => undefined);
  if (!status || isPrivate(status)) return undefined;
  return {
    reason: `${openToOthers(file, status)}, on a read-only mount`,
    fix: 'Mount it with mode 0400 or 0440 (defaultMode in Kubernetes), or put the key in FARBUF_KEY',
  };
}

/** Reads the keys in a key file. Returns undefined if the file does not exist. */
export async function readKeys(file: string, { mayBeMalformed = false } = {}): Promise<Buffer[] | undefined> {
  let keys: Buffer[] | undefined;
  try {
    const status = await stat(file);
    if (!status.isFile())
      throw new FarbufError('CONFIG', `the key file ${file} is not a regular file`, {
        fix: 'Set keyFile or FARBUF_KEY_FILE to the file that holds the key',
      });
    if (!isPrivate(status) && !(await isOnReadOnlyMount(file)))
      throw new FarbufError('CONFIG', openToOthers(file, status), {
        fix: 'As its owner, run chmod 600 on it, or chmod 440 if its group needs it. Or put the key in FARBUF_KEY',
      });
    if (status.size <= MAX_FILE_BYTES) keys = keysInBytes(await readFile(file));
  } catch (error) {
    // ENOTDIR occurs when the home folder is /dev/null, as it is for some daemons.
    if (errnoOf(error) === 'ENOENT' || errnoOf(error) === 'ENOTDIR') return undefined;
    if (hasCode(error, 'CONFIG')) throw error;
    throw new FarbufError('CONFIG', `cannot read the key file ${file} (${messageOf(error)})`, {
      fix: 'Set keyFile or FARBUF_KEY_FILE to a file that this user can read, or put the key in FARBUF_KEY',
      cause: error,
    });
  }
  if (keys || mayBeMalformed) return keys;
  throw new FarbufError('CONFIG', `the key file ${file} does not hold 64 hex digits`, {
    fix: 'Check that keyFile names the right file. "farbuf key set --force" stores a key, and keeps the old file beside it',
  });
}

function keysInBytes(bytes: Buffer): Buffer[] | undefined {
  const keys = orUndefined(() => decodeText(bytes).trim().split(/\s+/).map(keyIn));
  return keys && keys.length <= MOST_KEYS && keys.every((key) => key !== undefined) ? keys : undefined;
}

function cannotWrite(file: string, cause: unknown): FarbufError {
  return new FarbufError('CONFIG', `cannot write the key file ${file} (${messageOf(cause)})`, {
    fix: 'Set keyFile or FARBUF_KEY_FILE to a writable place, or put the key in FARBUF_KEY',
    cause,
  });
}

/** Hard-links the file as FILE.old-N and returns that path, or undefined if the file does not exist. */
export async function backUp(file: string): Promise<string | undefined> {
  for (let number = 1; ; number++) {
    const backup = `${file}.old-${number}`;
    try {
      await link(file, backup);
      return backup;
    } catch (error) {
      if (errnoOf(error) === 'ENOENT') return undefined;
      if (errnoOf(error) !== 'EEXIST') throw cannotWrite(file, error);
    }
  }
}

/** Writes the key file atomically. Without `replace`, an existing file is kept and the result is false. */
export async function writeKeys(file: string, keys: readonly Buffer[], { replace = false } = {}): Promise<boolean> {
  try {
    await mkdir(dirname(file), { recursive: true, mode: 0o700 });
    await partialFiles.removeAbandoned(dirname(file));
    const { handle, commit, close } = await partialFiles.create(file, 0o600);
    try {
      await handle.writeFile(keys.map((key) => `${key.toString('hex')}\n`).join(''));
      // Keep the old file's owner and group, so that a node running as another user can still read its keys.
      const old = replace ? await stat(file).catch(() => undefined) : undefined;
      const shared = old && permissions(old) === GROUP_SECRET;
      if (old && (shared || process.geteuid?.() === 0)) await handle.chown(old.uid, old.gid);
      if (shared) await handle.chmod(GROUP_SECRET);
      await commit({ replace });
    } finally {
      await close();
    }
    return true;
  } catch (error) {
    if (errnoOf(error) === 'EEXIST' && (error as NodeJS.ErrnoException).syscall === 'link') return false;
    throw cannotWrite(file, error);
  }
}
