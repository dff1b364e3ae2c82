import { stat } from 'node:fs/promises';
import { basename, join, posix, resolve, sep } from 'node:path';
import type { Command } from 'commander';
import { FarbufError, parseUrl, safetensors } from '../../../index.js';
import { defineCommand, farUrl, UsageError, withNode, type CommonFlags } from '../../command.js';
import { collectGlob } from '../../tensor-globs.js';
import { destinationAt } from './destinations.js';
import { folderItems, singleItem, type Item, type Request } from './items.js';
import { copyToMany, type ManyResult } from './many.js';
import { checkApart, checkNotRemoteShell, inside, isFar, isLocalFolder, isMany, namesBelow, real } from './places.js';
import { plan } from './plan.js';
import { report, reportMany, type Result } from './report.js';
import { isStale, send } from './send.js';

const ATTEMPTS = 5;

interface Flags extends CommonFlags {
  memory?: string;
  transport?: string;
  recursive?: boolean;
  tensors?: string[];
  inPlace?: boolean;
  dryRun?: boolean;
}

export function cp(program: Command): void {
  defineCommand(
    program,
    'cp',
    'copy between files and nodes, checksum on',
    'farbuf cp model.safetensors far://spark/model --memory cuda:0\n  farbuf cp -r ./llama far://spark/llama --memory disk\n  farbuf cp model.safetensors far://a,b,c/model',
  )
    .argument('<source>', 'a path, - or far://NODE/NAME')
    .argument('<destination>', 'the same, or far://A,B,C/NAME, or far://*/NAME for every node')
    .option('-r, --recursive', "copy a folder's contents, skipping files that are already there")
    .option('--tensors <glob>', 'of safetensors files, only these tensors; may be repeated', collectGlob)
    .option('--in-place', 'give up each old version first, where there is no room for both')
    .option('-n, --dry-run', 'say what would be copied and whether it fits; change nothing')
    .option(
      '--memory <kind>',
      "where the destination node keeps it (default: where the name is now, or else that node's memory setting)",
    )
    .option('--transport <name>', 'use this transport or fail')
    .action(async (source: string, destination: string, flags: Flags) => {
      if (!source || !destination) throw new UsageError('the source and the destination cannot be empty');
      if (isFar(source)) farUrl(source, { needsName: !flags.recursive && !flags.tensors });
      if (isMany(source)) throw new UsageError('the source must be one node');
      if (isFar(destination)) farUrl(destination);
      else if (flags.memory) throw new UsageError('--memory applies only when the destination is a node');
      if (flags.recursive && [source, destination].includes('-')) throw new UsageError('-r cannot be used with -');
      const { tensors } = flags;
      const run = <T>(copy: (request: Request, flags: Flags) => Promise<T>) =>
        withNode(flags, (node, signal) => copyOneVersion({ node, source, destination, tensors, signal }, flags, copy));
      if (isMany(destination)) reportMany(await run(copyMany), flags.json);
      else report(await run(copyOne), flags.json);
    });
}

/** Starts again if the source is replaced on the way, unless the destination is a stream, which keeps what it got. */
async function copyOneVersion<T>(
  request: Request,
  flags: Flags,
  copy: (request: Request, flags: Flags) => Promise<T>,
): Promise<T> {
  const { source, destination } = request;
  const info = isFar(destination) ? undefined : await stat(destination).catch(() => undefined);
  const isStream = destination === '-' || (info && !info.isFile() && !info.isDirectory());
  for (let attempt = 1; ; attempt++) {
    try {
      return await copy(request, flags);
    } catch (error) {
      if (!isStale(error) || !isFar(source) || isStream || attempt === ATTEMPTS) throw error;
    }
  }
}

async function gather(given: Request, flags: Flags): Promise<{ request: Request; items: Item[] }> {
  await checkNotRemoteShell(given);
  const names = flags.recursive ? await namesBelow(given.node, given.source) : undefined;
  const request = { ...given, destination: await (names ? folderDestination(given) : fileDestination(given)) };
  if (flags.inPlace && !flags.dryRun && !isMany(request.destination)) await checkApart(request);
  return { request, items: names ? await folderItems(request, names) : [await singleItem(request)] };
}

async function copyMany(given: Request, flags: Flags): Promise<ManyResult> {
  const { request, items } = await gather(given, flags);
  return copyToMany(request, items, flags);
}

async function copyOne(given: Request, flags: Flags): Promise<Result> {
  const { request, items } = await gather(given, flags);
  const { node, source, destination, signal } = request;
  const to = destinationAt(node, destination);
  const planned = await plan(node, items, to, { ...flags, signal });
  const start = performance.now();
  const path = flags.dryRun ? undefined : await send(node, planned, to, { ...flags, signal });
  const { steps, needs } = planned;
  const [room] = needs;
  const sent = steps.filter(({ skipped }) => !skipped);
  return {
    source,
    destination,
    bytes: sent.reduce((sum, step) => sum + step.source.size, 0),
    seconds: (performance.now() - start) / 1000,
    memory: sent.length > 0 ? room.memory : steps[0]?.existing?.memory,
    ...(needs.length > 1 && { memories: needs.flatMap(({ memory }) => memory ?? []) }),
    verified: !flags.dryRun && (isFar(source) || isFar(destination)),
    path: path ?? null,
    files: flags.recursive
      ? steps.map(({ name, source: { size }, skipped }) => ({ name: name || lastPart(destination), size, skipped }))
      : undefined,
    ...(flags.dryRun && {
      dryRun: true,
      room: { needed: room.needed, free: Number.isFinite(room.bytes) ? room.bytes : null },
    }),
  };
}

function lastPart(place: string): string {
  return isFar(place) ? posix.basename(parseUrl(place).name) : basename(resolve(place));
}

/** A folder, a bare node or a name that ends in a slash takes the last part of the source's name. */
async function fileDestination({ source, destination, tensors }: Request): Promise<string> {
  const isFolder = isFar(destination)
    ? /(^|\/)$/.test(parseUrl(destination).name)
    : destination.endsWith('/') || (await isLocalFolder(destination));
  if (!isFolder) return destination;
  const name = tensors && !safetensors.isFile(source) ? 'model.safetensors' : lastPart(source);
  if (['-', '', '.', '..'].includes(name)) throw new UsageError(`${destination} needs a name at its end`);
  return inside(destination, name);
}

/** The contents go into the destination whether or not it exists, so that a rerun means the same. */
async function folderDestination({ source, destination }: Request): Promise<string> {
  if (isFar(destination)) return parseUrl(destination).name ? destination : inside(destination, lastPart(source));
  if ((await stat(destination).catch(() => undefined))?.isDirectory() === false)
    throw new FarbufError('EXISTS', `${destination} is not a folder`);
  if (!isFar(source) && join(await real(destination), sep).startsWith(join(await real(source), sep)))
    throw new UsageError(`${source} cannot be copied into itself`);
  return destination;
}
