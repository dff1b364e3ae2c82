import { createHmac, randomBytes } from 'node:crypto';
import { realpath } from 'node:fs/promises';
import type { Logger } from '../contracts/plugin.js';
import { FarbufError } from '../errors.js';
import { backUp, exposureOf, keyIn, MOST_KEYS, readKeys, writeKeys } from './key-file.js';
import type { Settings } from './settings.js';

const KEY_BYTES = 32;
/** A command that fetches another machine's key. It is safe to suggest, since it never replaces an existing key. */
export const FETCH_KEY = 'ssh OTHER farbuf key show | farbuf key set -';

type KeySettings = Pick<Settings, 'key' | 'keyFile'>;

/** A short hash that identifies a key without revealing it. */
export function fingerprintOf(key: Uint8Array): string {
  return createHmac('sha256', key).update('farbuf fingerprint').digest('hex').slice(0, 12);
}

/** Returns the key to connect with, followed by any other accepted keys. */
export async function existingKeys({ key, keyFile }: KeySettings): Promise<Buffer[] | undefined> {
  return key ? [key] : readKeys(keyFile);
}

/** The key that this node authenticates with, or undefined if no key is set or stored yet. */
export async function existingKey(settings: KeySettings): Promise<Buffer | undefined> {
  return (await existingKeys(settings))?.[0];
}

/** Returns the cluster key, creating it on first use. Warns if it creates a key, or if others can read the key file. */
export async function clusterKey(
  { key, keyFile }: KeySettings,
  { warn }: Partial<Pick<Logger, 'warn'>> = {},
): Promise<Buffer> {
  if (key) return key;
  const existing = await existingKey({ keyFile });
  if (existing) {
    const exposure = await exposureOf(keyFile);
    if (exposure) warn?.(`${exposure.reason}. ${exposure.fix}`, { event: 'key-exposed' });
    return existing;
  }
  const fresh = randomBytes(KEY_BYTES);
  if (await writeKeys(keyFile, [fresh])) {
    warn?.(`made a new cluster key in ${keyFile}. Only machines that hold the same key can connect`, {
      event: 'key-made',
    });
    return fresh;
  }
  const winner = await existingKey({ keyFile });
  if (winner) return winner;
  throw new FarbufError('CONFIG', `the key file ${keyFile} is a link to a file that does not exist`, {
    fix: 'Mount or restore what it links to, or put the key in FARBUF_KEY',
  });
}

/**
 * Returns the key that a node starts with. If no key exists yet and the node does not listen, the key is random and is
 * not saved.
 */
export async function startingKey(settings: Settings, log: Pick<Logger, 'warn'>): Promise<Buffer> {
  return settings.listen === false && !(await existingKey(settings))
    ? randomBytes(KEY_BYTES)
    : clusterKey(settings, log);
}

/** Writes the key file. Replacing a different key needs `force`, which backs up the file and calls `onBackup`. */
export async function storeKey(
  { keyFile }: KeySettings,
  text: string,
  { force = false, onBackup }: { force?: boolean | undefined; onBackup?: (file: string) => void } = {},
): Promise<void> {
  const key = requireKey(text);
  if (force) {
    const file = await realpath(keyFile).catch(() => keyFile);
    const held = await readKeys(file).catch(() => undefined);
    if (held?.length === 1 && held[0]?.equals(key)) return;
    const backup = await backUp(file);
    await writeKeys(file, [key], { replace: true });
    if (backup) onBackup?.(backup);
    return;
  }
  const holdsIt = async () => (await readKeys(keyFile, { mayBeMalformed: true }))?.[0]?.equals(key);
  // Skip the write if the file already holds the key, since the folder may be read-only. If the write is refused, check
  // again, since another process may have just stored the same key.
  if ((await holdsIt()) || (await writeKeys(keyFile, [key])) || (await holdsIt())) return;
  throw new FarbufError('EXISTS', `${keyFile} already holds a different key`, {
    fix:
      'To use both, put the new one in FARBUF_KEY or another keyFile. If no node here needs the old one, add --force, ' +
      'which keeps a copy of it',
  });
}

export type KeyChange = { add: string } | { use: string } | { retire: true };

/** Does one idempotent step of a key rotation. Returns the keys' fingerprints, with the active key first. */
export async function changeKeys({ key: fixed, keyFile }: KeySettings, change: KeyChange): Promise<string[]> {
  if (fixed)
    throw new FarbufError('CONFIG', 'FARBUF_KEY is set, and a running node cannot be given another', {
      fix: 'Use a key file',
    });
  let keys = await readKeys(keyFile);
  if (!keys) throw new FarbufError('NOT_FOUND', `there is no key in ${keyFile} yet`, { fix: 'Use "farbuf key set"' });
  if ('retire' in change) {
    keys = keys.slice(0, 1);
  } else {
    const key = requireKey('add' in change ? change.add : change.use);
    const others = keys.filter((it) => !it.equals(key));
    const known = others.length < keys.length;
    if ('use' in change && !known)
      throw new FarbufError('NOT_FOUND', 'that key has not been added here', {
        fix: 'Run "farbuf key add" on every node first',
      });
    keys = 'use' in change ? [key, ...others] : known ? keys : [...keys, key];
  }
  if (keys.length > MOST_KEYS)
    throw new FarbufError('LIMIT', `a node holds at most ${MOST_KEYS} keys`, { fix: 'Run "farbuf key retire" first' });
  await writeKeys(await realpath(keyFile), keys, { replace: true });
  return keys.map(fingerprintOf);
}

function requireKey(text: string): Buffer {
  const key = keyIn(text);
  if (key) return key;
  throw new FarbufError('INVALID', 'a key is 64 hex digits', {
    fix: 'Use what "farbuf key show" prints on another node',
  });
}
