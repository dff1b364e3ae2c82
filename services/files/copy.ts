import { stat } from 'node:fs/promises';
import { basename, join, posix, resolve, sep } from 'node:path';
import { FarbufError, parseUrl, type Path } from '../../core/index.js';
import * as safetensors from '../models/safetensors.js';
import type { FarbufNode } from '../node.js';
import { asUsage, UsageError } from '../usage-error.js';
import { destinationAt } from './destinations.js';
import { folderItems, singleItem, totalSize, type Item } from './items.js';
import type { FileCopyOptions, Job } from './job.js';
import { sendToMany, type ManyResult } from './many.js';
import { checkApart, checkNotRemoteShell, inside, isFar, isLocalFolder, isMany, namesBelow, real } from './places.js';
import { plan } from './plan.js';
import { isStale, send } from './send.js';

const ATTEMPTS = 5;

export interface FileCopyResult {
  source: string;
  destination: string;
  /** The bytes sent or, in a dry run, the bytes that would be sent. */
  bytes: number;
  seconds: number;
  /** The kind of memory that receives most of the bytes. */
  memory?: string;
  /** Every kind of memory that is written to, if there are several. */
  memories?: string[];
  verified: boolean;
  path: Path | null;
  /** The payload that crossed between nodes, after compression. */
  wireBytes: number;
  /** The files, if a folder was copied. */
  files?: { name: string; size: number; skipped: boolean }[];
  dryRun?: true;
  /** The bytes needed and free at the destination, set only in a dry run. `free` is null if there is no limit. */
  room?: { needed: number; free: number | null };
}

/** Throws for arguments that can never work. It needs no node, so a program can call it before it opens a node. */
export function checkArguments(source: string, destination: string, options: FileCopyOptions): void {
  if (!source || !destination) throw new UsageError('the source and the destination cannot be empty');
  if (isFar(source) && !asUsage(() => parseUrl(source)).name && !options.recursive && !options.tensors)
    throw new UsageError(`"${source}" names no share`, 'Write far://NODE/NAME');
  if (isMany(source)) throw new UsageError('the source must be one node');
  if (isFar(destination)) asUsage(() => parseUrl(destination));
  else if (options.memory) throw new UsageError('--memory applies only when the destination is a node');
  if (options.recursive && [source, destination].includes('-')) throw new UsageError('-r cannot be used with -');
}

/** Copies a file, a share or a folder. Each place is a path, `-` or `far://NODE/NAME`. */
export async function copy(
  node: FarbufNode,
  source: string,
  destination: string,
  options: FileCopyOptions = {},
): Promise<FileCopyResult> {
  if (isMany(destination)) throw new UsageError('the destination must be one node', 'Use files.copyToMany');
  return copyOneVersion({ ...options, node, source, destination }, sendToOne);
}

/** Like `copy`, but to `far://A,B,C/NAME` or to every node. A node that fails does not stop the others. */
export async function copyToMany(
  node: FarbufNode,
  source: string,
  destination: string,
  options: FileCopyOptions = {},
): Promise<ManyResult> {
  if (!isMany(destination)) throw new UsageError('the destination must be a list of nodes, or *', 'Use files.copy');
  return copyOneVersion({ ...options, node, source, destination }, sendToMany);
}

/** Starts again if the source is replaced meanwhile, unless the destination is a stream and cannot be rewound. */
async function copyOneVersion<T>(
  given: Omit<Job, 'inputs' | 'signal' | 'traffic'> & FileCopyOptions,
  sendItems: (job: Job, items: readonly Item[]) => Promise<T>,
): Promise<T> {
  const { source, destination, signal = new AbortController().signal } = given;
  checkArguments(source, destination, given);
  const info = isFar(destination) ? undefined : await stat(destination).catch(() => undefined);
  const isStream = destination === '-' || (info && !info.isFile() && !info.isDirectory());
  for (let attempt = 1; ; attempt++) {
    const job: Job = { ...given, signal, inputs: [], traffic: { wireBytes: 0 } };
    try {
      return await sendItems(...(await gather(job)));
    } catch (error) {
      if (!isStale(error) || !isFar(source) || isStream || attempt === ATTEMPTS) throw error;
    } finally {
      for (const input of job.inputs) await input.close();
    }
  }
}

/** Returns the job with its final destination, and the files to copy. */
async function gather(given: Job): Promise<[Job, Item[]]> {
  await checkNotRemoteShell(given);
  const names = given.recursive ? await namesBelow(given, given.source) : undefined;
  const job = { ...given, destination: await (names ? folderDestination(given) : fileDestination(given)) };
  if (job.inPlace && !job.dryRun && !isMany(job.destination)) await checkApart(job);
  return [job, names ? await folderItems(job, names) : [await singleItem(job)]];
}

async function sendToOne(job: Job, items: readonly Item[]): Promise<FileCopyResult> {
  const { source, destination } = job;
  const to = destinationAt(job, destination);
  const planned = await plan(job, items, to);
  const start = performance.now();
  const path = job.dryRun ? undefined : await send(job, planned, to);
  const { steps, needs } = planned;
  const [room] = needs;
  const sent = steps.filter(({ skipped }) => !skipped);
  return {
    source,
    destination,
    bytes: totalSize(sent),
    seconds: (performance.now() - start) / 1000,
    memory: sent.length > 0 ? room.memory : steps[0]?.existing?.memory,
    ...(needs.length > 1 && { memories: needs.flatMap(({ memory }) => memory ?? []) }),
    verified: !job.dryRun && (isFar(source) || isFar(destination)),
    path: path ?? null,
    wireBytes: job.traffic.wireBytes,
    files: job.recursive
      ? steps.map(({ name, source: { size }, skipped }) => ({ name: name || lastPart(destination), size, skipped }))
      : undefined,
    ...(job.dryRun && {
      dryRun: true,
      room: { needed: room.needed, free: Number.isFinite(room.bytes) ? room.bytes : null },
    }),
  };
}

function lastPart(place: string): string {
  return isFar(place) ? posix.basename(parseUrl(place).name) : basename(resolve(place));
}

/**
 * Returns the destination file. If the destination is a folder, a bare node or ends in a slash, the last part of the
 * source's name is appended.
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

/** Returns the destination folder. The contents go directly into it even if it exists, so a rerun does the same. */
async function folderDestination({ source, destination }: Job): Promise<string> {
  if (isFar(destination)) return parseUrl(destination).name ? destination : inside(destination, lastPart(source));
  if ((await stat(destination).catch(() => undefined))?.isDirectory() === false)
    throw new FarbufError('EXISTS', `${destination} is not a folder`);
  if (!isFar(source) && join(await real(destination), sep).startsWith(join(await real(source), sep)))
    throw new UsageError(`${source} cannot be copied into itself`);
  return destination;
}
