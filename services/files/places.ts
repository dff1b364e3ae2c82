// Paths and URLs, and the folders that either can name.
import { isUtf8 } from 'node:buffer';
import { existsSync } from 'node:fs';
import { readdir, realpath, stat } from 'node:fs/promises';
import { basename, join, posix, resolve } from 'node:path';
import { FarbufError, nodesIn, parseUrl, partialFiles } from '../../core/index.js';
import * as safetensors from '../models/safetensors.js';
import { asUsage, UsageError } from '../usage-error.js';
import { causeOf, onFile } from './file-errors.js';
import type { Job } from './job.js';

const STORE_RECORDS = '.farbuf';
const BROKEN_LINK = 'is a link to a file that does not exist';

interface Entry {
  readonly name: string;
  /** Why it cannot be copied. */
  readonly unreadable?: string;
}

export const isFar = (place: string) => /^far:/i.test(place);

/** Whether a URL names several nodes, as a list or as `*`. A malformed list is a usage error. */
export function isMany(place: string): boolean {
  const nodes = /^far:\/\/([^/]*[,*][^/]*)/i.exec(place)?.[1];
  if (nodes) asUsage(() => nodesIn(nodes));
  return nodes !== undefined;
}

export function inside(folder: string, name: string): string {
  return isFar(folder) ? `${folder.replace(/\/$/, '')}/${name}` : join(folder, name);
}

export async function isLocalFolder(place: string): Promise<boolean> {
  return !isFar(place) && place !== '-' && Boolean((await stat(place).catch(() => undefined))?.isDirectory());
}

/** Refuses `a:f`, which means a file on another machine to rsync and scp, but would be a local file here. */
export async function checkNotRemoteShell({ node, source, destination }: Job): Promise<void> {
  for (const place of [source, destination]) {
    const [, host, name = ''] = /^(?:[^/:@]+@)?([^/:@]+):(.*)$/.exec(place) ?? [];
    if (!host || isFar(place) || (place === source && existsSync(place))) continue;
    if (!(await node.members()).some((member) => member.name.toLowerCase() === host.toLowerCase())) continue;
    throw new UsageError(
      `"${place}" is a local path, but ${host} is a node`,
      `Write far://${host}/${name.replace(/^~?\/+/, '')} for the node, or ./${place} for a local file`,
    );
  }
}

/**
 * Lists the files below a folder, with names relative to it. Returns undefined if the place is a single file or share.
 * Fails if the folder holds anything that a copy would leave out.
 */
export async function namesBelow(job: Job, place: string): Promise<string[] | undefined> {
  const entries = await entriesBelow(job, place);
  const omitted = entries?.filter(({ unreadable }) => unreadable) ?? [];
  if (omitted.length === 0) return entries?.map(({ name }) => name);
  const reasons = omitted.map(({ name, unreadable }) => `${inside(place, name)} ${unreadable}`);
  const code = omitted.every(({ unreadable }) => unreadable === BROKEN_LINK) ? 'NOT_FOUND' : 'INVALID';
  throw new FarbufError(code, `${place} cannot be copied whole: ${reasons.join('; ')}`, {
    fix: `Repair or remove ${omitted.length === 1 ? 'it' : 'them'}, or copy the other files by name`,
  });
}

export async function entriesBelow(job: Job, place: string): Promise<Entry[] | undefined> {
  if (!isFar(place))
    return (await isLocalFolder(place)) ? onFile('read', place, () => walk(job, place, '', [])) : undefined;
  const { name } = parseUrl(place);
  const prefix = parseUrl(inside(place, '')).name;
  const below = (await job.node.list(place, { signal: job.signal }))
    .filter((it) => it.name.startsWith(prefix))
    .map((it) => ({ name: it.name.slice(prefix.length), unreadable: it.unreadable }));
  return below.length > 0 || name === prefix ? below : undefined;
}

/** Follows symbolic links, since a Hugging Face snapshot consists of them. */
async function walk(job: Job, top: string, folder: string, ancestors: readonly string[]): Promise<Entry[]> {
  const here = await realpath(join(top, folder));
  if (ancestors.includes(here)) return [{ name: folder, unreadable: 'is a link to a folder that contains it' }];
  const entries: Entry[][] = [];
  for (const entry of await readdir(here, { withFileTypes: true, encoding: 'buffer' })) {
    const name = posix.join(folder, String(entry.name));
    const path = join(top, name);
    const omit = (unreadable: string) => entries.push([{ name, unreadable }]);
    try {
      if (!isUtf8(entry.name)) {
        omit('has a name that is not UTF-8');
      } else if (partialFiles.isName(String(entry.name)) || (await isStoreRecords(path))) {
        job.onNote?.(`Leaving out ${path}, which is farbuf's own.`);
      } else {
        const kind = entry.isSymbolicLink() ? await stat(path) : entry;
        if (kind.isDirectory()) entries.push(await walk(job, top, name, [...ancestors, here]));
        else if (kind.isFile()) entries.push([{ name }]);
        else omit('is not a plain file');
      }
    } catch (error) {
      const broken = entry.isSymbolicLink() && (error as NodeJS.ErrnoException).code === 'ENOENT';
      omit(broken ? BROKEN_LINK : `cannot be read: ${causeOf(error)}`);
    }
  }
  return entries.flat();
}

async function isStoreRecords(path: string): Promise<boolean> {
  if (basename(path) !== STORE_RECORDS || !(await isLocalFolder(path))) return false;
  return (await readdir(path)).every((name) => ['partial', 'records'].includes(name));
}

export function real(path: string): Promise<string> {
  return realpath(path).catch(() => resolve(path));
}

/** Refuses a destination that is, or is inside, the source: `inPlace` would free it before it was read. */
export async function checkApart({ node, source, destination }: Job): Promise<void> {
  const identify = async (place: string) =>
    inside(
      isFar(place) ? `far://${(await node.describe(place)).name}/${parseUrl(place).name}` : await real(place),
      '/',
    ).replace(/\/+$/, '/');
  const from = await identify(safetensors.isIndex(source) ? source.replace(/[^/]*$/, '') || '.' : source);
  if (source !== '-' && (await identify(destination)).startsWith(from))
    throw new UsageError('--in-place cannot write to its own source', 'Leave it out, or choose another destination');
}
