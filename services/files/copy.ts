import { stat } from 'node:fs/promises';
import { join, sep } from 'node:path';
import { Cancellation, FarbufError, hasCode, parseUrl, type StopOptions } from '../../core/index.js';
import { attemptSync, type Synced } from '../folders/attempt.js';
import { resultOfMany, resultOfOne } from '../folders/results.js';
import * as safetensors from '../models/safetensors.js';
import type { FarbufNode } from '../node.js';
import { asUsage, UsageError } from '../usage-error.js';
import { destinationAt } from './destinations.js';
import { Excludes } from './excludes.js';
import { folderItems, singleItem, type Item } from './items.js';
import type { FileCopyOptions, Job } from './job.js';
import { sendToMany } from './many.js';
import {
  checkApart,
  checkNotRemoteShell,
  inside,
  isFar,
  isLocalFolder,
  isMany,
  lastPart,
  namesBelow,
  real,
} from './places.js';
import { plan } from './plan.js';
import { copyResult, type FileCopyResult, type ManyResult } from './results.js';
import { send } from './send.js';

const ATTEMPTS = 5;

export type SyncOptions = Omit<FileCopyOptions, 'recursive'> & StopOptions;

/** Throws for arguments that can never work. It needs no node, so a program can check them before it opens one. */
export function checkArguments(source: string, destination: string, options: FileCopyOptions): void {
  if (!source || !destination) throw new UsageError('the source and the destination cannot be empty');
  if (isFar(source) && !asUsage(() => parseUrl(source)).name && !options.recursive && !options.tensors)
    throw new UsageError(`"${source}" names no share`, 'Write far://NODE/NAME');
  if (isMany(source)) throw new UsageError('the source must be one node');
  if (isFar(destination)) asUsage(() => parseUrl(destination));
  else if (options.memory) throw new UsageError('--memory applies only when the destination is a node');
  if (options.recursive && [source, destination].includes('-')) throw new UsageError('-r cannot be used with -');
  if ((options.delete || options.exclude) && !options.recursive) throw new UsageError('--delete and --exclude need -r');
  if (options.exclude && !(Array.isArray(options.exclude) && options.exclude.every((it) => typeof it === 'string')))
    throw new UsageError('exclude must be a list of globs');
  asUsage(() => new Excludes(options.exclude ?? []));
  if (options.tensors && options.delete) throw new UsageError('--delete cannot be used with --tensors');
  if (options.base === undefined) return;
  if (isFar(source) || isFar(options.base) || !isFar(destination))
    throw new UsageError('--base needs a local source and base, and a node as the destination');
  if (options.inPlace) throw new UsageError('--base needs the old version, which --in-place gives up');
}

/** Copies a file, a share or a folder. `source` and `destination` are each a path, `-` or `far://NODE/NAME`. */
export async function copy(
  node: FarbufNode,
  source: string,
  destination: string,
  options: FileCopyOptions = {},
): Promise<FileCopyResult> {
  if (isMany(destination)) throw new UsageError('the destination must be one node', 'Use files.copyToMany');
  return copyOneVersion({ ...options, node, source, destination }, resultOfOne, sendToOne);
}

/** Like `copy`, but to `far://A,B,C/NAME` or to every node. A node that fails does not stop the others. */
export async function copyToMany(
  node: FarbufNode,
  source: string,
  destination: string,
  options: FileCopyOptions = {},
): Promise<ManyResult> {
  if (!isMany(destination)) throw new UsageError('the destination must be a list of nodes, or *', 'Use files.copy');
  return copyOneVersion({ ...options, node, source, destination }, resultOfMany, sendToMany);
}

/** Copies a folder, as `farbuf cp -r` does. The destination is one node, several nodes or a local folder. */
export function sync(node: FarbufNode, source: string, destination: string, options: SyncOptions) {
  const { timeout, signal: given, cancellation: outer } = options;
  return Cancellation.during({ timeout, signal: given, cancellation: outer }, async (cancellation) => {
    const stopped = new AbortController();
    const forget = cancellation.onStop((reason) => stopped.abort(reason));
    try {
      cancellation.check();
      if (typeof source !== 'string' || typeof destination !== 'string')
        throw new UsageError('the source and the destination must each be a path or a URL');
      const send = isMany(destination) ? copyToMany : copy;
      return await send(node, source, destination, { ...options, recursive: true, signal: stopped.signal });
    } catch (error) {
      throw cancellation.reason ?? error;
    } finally {
      forget();
    }
  });
}

/**
 * Uses the folder sync if both ends support it, and otherwise copies file by file. Starts again if the source or the
 * destination is replaced meanwhile, unless either is a stream, which cannot be rewound.
 */
async function copyOneVersion<T>(
  given: Pick<Job, 'node' | 'source' | 'destination'> & FileCopyOptions,
  resultOf: (synced: Synced) => T | Promise<T>,
  sendItems: (job: Job, items: readonly Item[]) => Promise<T>,
): Promise<T> {
  const { source, destination, signal = new AbortController().signal } = given;
  const start = performance.now();
  checkArguments(source, destination, given);
  const hasStream = (await isStream(source)) || (await isStream(destination));
  for (let attempt = 1; ; attempt++) {
    const job: Job = { ...given, signal, start, inputs: [], traffic: { wireBytes: 0 } };
    try {
      await checkNotRemoteShell(job);
      const synced = hasStream ? undefined : await attemptSync(job, (isFolder) => locate(job, isFolder));
      return await (synced ? resultOf(synced) : sendItems(...(await gather(job))));
    } catch (error) {
      if (!hasCode(error, 'STALE') || hasStream || attempt === ATTEMPTS) throw error;
    } finally {
      for (const input of job.inputs) await input.close();
    }
  }
}

async function isStream(place: string): Promise<boolean> {
  const info = isFar(place) ? undefined : await stat(place).catch(() => undefined);
  return place === '-' || (info !== undefined && !info.isFile() && !info.isDirectory());
}

/** Returns the final destination, as a path or URL. Throws if writing there would destroy the source. */
async function locate(job: Job, isFolder: boolean): Promise<string> {
  const destination = await (isFolder ? folderDestination(job) : fileDestination(job));
  if ((job.inPlace || job.delete) && !job.dryRun && !isMany(destination)) await checkApart({ ...job, destination });
  return destination;
}

/** Prepares a file-by-file copy. Returns `given` with its destination resolved, and the list of files. */
async function gather(given: Job): Promise<[Job, Item[]]> {
  const names = given.recursive ? await namesBelow(given, given.source, new Excludes(given.exclude ?? [])) : undefined;
  if (names && given.delete)
    throw new FarbufError('UNAVAILABLE', '--delete needs nodes that can replace a folder as a whole', {
      fix: 'Upgrade farbuf there',
    });
  const job = { ...given, destination: await locate(given, names !== undefined) };
  const items = names ? await folderItems(job, names) : [await singleItem(job)];
  if (job.base !== undefined) job.onNote?.('The base is not used, since this copy goes file by file.');
  return [job, items];
}

async function sendToOne(job: Job, items: readonly Item[]): Promise<FileCopyResult> {
  const to = destinationAt(job, job.destination);
  const planned = await plan(job, items, to);
  const path = job.dryRun ? undefined : await send(job, planned, to);
  const { steps, needs } = planned;
  const files = steps.map(({ name, source: { size }, skipped }) => ({ name, size, skipped }));
  const memory = steps.every(({ skipped }) => skipped) ? steps[0]?.existing?.memory : needs[0].memory;
  return copyResult(job, { files, memory, needs, path });
}

/**
 * Returns the destination file. If the destination is a folder, is a URL with only a node, or ends in a slash, the last
 * part of the source's name is appended.
 */
async function fileDestination({ source, destination, tensors }: Job): Promise<string> {
  const isFolder = isFar(destination)
    ? /(^|\/)$/.test(parseUrl(destination).name)
    : destination.endsWith('/') || (await isLocalFolder(destination));
  if (!isFolder) return destination;
  const name = tensors && !safetensors.isFile(source) ? 'model.safetensors' : lastPart(source);
  if (['-', '', '.', '..'].includes(name)) throw new UsageError(`${destination} needs a name at its end`);
  return inside(destination, name);
}

/** Returns the destination folder. If it already exists, the files go directly into it, unlike with Unix's `cp -r`. */
async function folderDestination({ source, destination }: Job): Promise<string> {
  if (isFar(destination)) return parseUrl(destination).name ? destination : inside(destination, lastPart(source));
  if ((await stat(destination).catch(() => undefined))?.isDirectory() === false)
    throw new FarbufError('EXISTS', `${destination} is not a folder`);
  if (!isFar(source) && join(await real(destination), sep).startsWith(join(await real(source), sep)))
    throw new UsageError(`${source} cannot be copied into itself`);
  return destination;
}
