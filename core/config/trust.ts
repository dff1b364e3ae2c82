import type { Stats } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { FarbufError } from '../errors.js';

/** Throws if anyone but this user and root can change the rc file, since an rc file can run code. */
export async function requireTrusted({ uid, gid, mode }: Stats): Promise<void> {
  const me = process.geteuid?.();
  if (uid !== me && uid !== 0) {
    throw new FarbufError('CONFIG', `it belongs to another user (uid ${uid}), and an rc file can run code`, {
      fix: 'Use a copy of your own, or have root own it',
    });
  }
  if (mode & 0o002 || (mode & 0o020 && !(await isPrivateGroup(gid, me)))) {
    throw new FarbufError('CONFIG', 'other users can write to it, and an rc file can run code', {
      fix: 'Run chmod go-w on it',
    });
  }
}

/**
 * Whether a group has no members but this user and root. Such a group may safely write to the rc file. This case is
 * common: many systems give each user a private group, and make new files group-writable.
 */
async function isPrivateGroup(gid: number, me: number | undefined): Promise<boolean> {
  const [users, groups] = await Promise.all([table('/etc/passwd'), table('/etc/group')]);
  const trusted = users.filter(([, , uid]) => uid === '0' || uid === String(me)).map(([name]) => name);
  const [name, , , listed = ''] = groups.find(([, , id]) => id === String(gid)) ?? [];
  const primary = users.filter(([, , , id]) => id === String(gid)).map(([user]) => user);
  return (
    name !== undefined &&
    [name, ...primary, ...listed.split(',').filter(Boolean)].every((user) => trusted.includes(user))
  );
}

async function table(file: string): Promise<string[][]> {
  const text = await readFile(file, 'utf8').catch(() => '');
  return text.split('\n').map((line) => line.split(':'));
}
