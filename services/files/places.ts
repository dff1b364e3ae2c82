// Helpers for a "place", which is a copy's source or destination: a local path or a far:// URL.
import { existsSync } from 'node:fs';
import { realpath, stat } from 'node:fs/promises';
import { basename, join, posix, resolve } from 'node:path';
import { FarbufError, nodesIn, parseUrl, type CoreNode } from '../../core/index.js';
import * as safetensors from '../models/safetensors.js';
import { asUsage, UsageError } from '../usage-error.js';
import type { Excludes } from './excludes.js';
import { onFile } from './file-errors.js';
import type { Job } from './job.js';
import { BROKEN_LINK, walk, type Found } from './walk.js';

export const isFar = (place: string) => /^far:/i.test(place);

/** Whether a URL names several nodes, as a list or as `*`. A malformed list is a usage error. */
export function isMany(place: string): boolean {
  const nodes = /^far:\/\/([^/]*[,*][^/]*)/i.exec(place)?.[1];
  if (nodes) asUsage(() => nodesIn(nodes));
  return nodes !== undefined;
}

/** Expands a URL that has a list of nodes, or `*`, into one URL for each node. */
export async function urlsOf(node: CoreNode, url: string): Promise<string[]> {
  const { node: authority, name } = parseUrl(url);
  const nodes = nodesIn(authority) ?? (await node.members()).map((member) => member.name);
  if (nodes.length > 0) return nodes.map((it) => `far://${it}/${name}`);
  throw new FarbufError('NOT_FOUND', '* names no node', { fix: 'Add targets or a directory to the rc file' });
}

export function inside(folder: string, name: string): string {
  return isFar(folder) ? `${folder.replace(/\/$/, '')}/${name}` : join(folder, name);
}

export async function isLocalFolder(place: string): Promise<boolean> {
  return !isFar(place) && place !== '-' && Boolean((await stat(place).catch(() => undefined))?.isDirectory());
}

/** Refuses `NODE:FILE`. rsync and scp read that as a remote file, but farbuf would treat it as a local path. */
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
 * Fails if the folder has anything that cannot be copied, such as a broken link.
 */
export async function namesBelow(job: Job, place: string, excludes?: Excludes): Promise<string[] | undefined> {
  const entries = (await entriesBelow(job, place, excludes))?.filter(({ name }) => !excludes?.covers(name, false));
  checkAllReadable(place, entries ?? []);
  return entries?.map(({ name }) => name);
}

export function checkAllReadable(place: string, entries: readonly Found[]): void {
  const omitted = entries.filter(({ unreadable }) => unreadable);
  if (omitted.length === 0) return;
  const reasons = omitted.map(({ name, unreadable }) => `${inside(place, name)} ${unreadable}`);
  const code = omitted.every(({ unreadable }) => unreadable === BROKEN_LINK) ? 'NOT_FOUND' : 'INVALID';
  throw new FarbufError(code, `${place} cannot be copied whole: ${reasons.join('; ')}`, {
    fix: `Repair, remove or --exclude ${omitted.length === 1 ? 'it' : 'them'}`,
  });
}

export async function entriesBelow(job: Job, place: string, excludes?: Excludes): Promise<Found[] | undefined> {
  if (await isLocalFolder(place)) {
    const found = await onFile('read', place, () => walk(place, { excludes, onNote: job.onNote, follow: true }));
    return found.filter(({ stats }) => !stats?.isDirectory());
  }
  if (!isFar(place)) return undefined;
  const { name } = parseUrl(place);
  const prefix = parseUrl(inside(place, '')).name;
  const below = (await job.node.list(place, { signal: job.signal }))
    .filter((it) => it.name.startsWith(prefix))
    .map((it) => ({ name: it.name.slice(prefix.length), unreadable: it.unreadable }));
  return below.length > 0 || name === prefix ? below : undefined;
}

/** Throws if the names include both `a` and `a/b`. A node can hold both, but a file system cannot. */
export function checkNoFileIsAFolder(names: readonly string[], folders: readonly string[] = []): void {
  const files = new Set(names);
  for (const name of [...names, ...folders.map((it) => `${it}/`)]) {
    const folder = foldersOf(name).find((it) => files.has(it));
    if (folder) throw new FarbufError('INVALID', `"${folder}" cannot be both a file and the folder of "${name}"`);
  }
}

/** Returns a name's parent folders, such as `a` and `a/b` for `a/b/c`. */
export function foldersOf(name: string): string[] {
  const folders: string[] = [];
  for (let end = name.indexOf('/', 1); end > 0; end = name.indexOf('/', end + 1)) folders.push(name.slice(0, end));
  return folders;
}

export function lastPart(place: string): string {
  return isFar(place) ? posix.basename(parseUrl(place).name) : basename(resolve(place));
}

export function real(path: string): Promise<string> {
  return realpath(path).catch(() => resolve(path));
}

/**
 * Refuses a copy that would destroy its own source. With `inPlace`, the destination must not be inside the source. With
 * `delete`, the source must not be inside the destination.
 */
export async function checkApart({ node, source, destination, inPlace, delete: deletes }: Job): Promise<void> {
  const identify = async (place: string) =>
    inside(
      isFar(place) ? `far://${(await node.describe(place)).name}/${parseUrl(place).name}` : await real(place),
      '/',
    ).replace(/\/+$/, '/');
  if (source === '-') return;
  const from = await identify(safetensors.isIndex(source) ? source.replace(/[^/]*$/, '') || '.' : source);
  const to = await identify(destination);
  const fix = 'Leave it out, or choose another destination';
  if (inPlace && to.startsWith(from)) throw new UsageError('--in-place cannot write to its own source', fix);
  if (deletes && from !== to && from.startsWith(to)) throw new UsageError('--delete would delete the source', fix);
}
