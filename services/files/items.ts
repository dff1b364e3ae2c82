// Lists and opens the source files of a file-by-file copy.
import { posix } from 'node:path';
import { FarbufError } from '../../core/index.js';
import * as safetensors from '../models/safetensors.js';
import { TensorGlobs } from '../models/globs.js';
import type { Job } from './job.js';
import { entriesBelow, inside, isFar } from './places.js';
import {
  literal,
  metaOfUpload,
  openAny,
  packed,
  readModel,
  suspend,
  whole,
  type Input,
  type Source,
} from './sources.js';

export interface Item {
  /** The name relative to the destination folder. Empty when a single file is copied. */
  readonly name: string;
  readonly source: Source;
}

export const totalSize = (items: readonly Item[]): number => items.reduce((sum, { source }) => sum + source.size, 0);

export async function singleItem(job: Job): Promise<Item> {
  const { source, destination, tensors } = job;
  if (tensors) {
    const globs = new TensorGlobs(tensors);
    const shards = (await readModel(job, source)).map((shard) => ({
      ...shard,
      tensors: globs.pick(shard.tensors),
    }));
    globs.checkAllMatched(source);
    return { name: '', source: packed(shards) };
  }
  const input = await openAny(job, source).catch(async (error: FarbufError) => {
    if (error.code !== 'NOT_FOUND' || !isFar(source) || !(await entriesBelow(job, source).catch(() => []))?.length)
      throw error;
    throw new FarbufError('NOT_FOUND', `${source} is a folder`, { fix: 'Add -r' });
  });
  return { name: '', source: await plain(job, input, source, destination) };
}

/** Throws unless a folder with these files can be copied. */
export function checkFolder(place: string, names: readonly string[], hasFolders = false): void {
  if (names.length === 0 && !hasFolders) throw new FarbufError('NOT_FOUND', `${place} has no files`);
  if (names.includes(''))
    throw new FarbufError('INVALID', `${inside(place, '')} is the name of a share, and no file can have it`);
  safetensors.checkSettled(place, names);
}

/**
 * Sorts files by name, with safetensors indexes last, so that an index never refers to a shard that has not arrived.
 */
export function inSendingOrder<T>(files: readonly T[], nameOf: (file: T) => string): T[] {
  const sorted = files.toSorted((a, b) => (nameOf(a) < nameOf(b) ? -1 : 1));
  const isIndex = (file: T) => safetensors.isIndex(nameOf(file));
  return [...sorted.filter((file) => !isIndex(file)), ...sorted.filter(isIndex)];
}

/** Opens every source file before reading any. If a peer's folder then changes, the copy fails with STALE. */
export async function folderItems(job: Job, names: readonly string[]): Promise<Item[]> {
  const { source, destination, signal } = job;
  checkFolder(source, names);
  const globs = job.tensors && new TensorGlobs(job.tensors);
  const sizes = new Map<string, number>();
  const items: Item[] = [];
  for (const name of inSendingOrder(names, String)) {
    signal.throwIfAborted();
    const place = inside(source, name);
    const file = await openAny(job, place);
    let made: Source | undefined;
    if (globs && safetensors.isFile(name)) {
      const header = await safetensors.readHeader(file, place);
      const tensors = globs.pick(header.tensors);
      for (const tensor of tensors) sizes.set(`${name}\n${tensor.name}`, tensor.size);
      made = tensors.length > 0 ? packed([{ ...header, tensors, file }]) : undefined;
    } else if (globs && safetensors.isIndex(name)) {
      made = narrowed(await safetensors.readIndex(file, place), globs, (shard, tensor) =>
        sizes.get(`${posix.join(name, '..', shard)}\n${tensor}`),
      );
    } else {
      made = await plain(job, file, place, inside(destination, name));
    }
    await suspend(whole(file));
    if (made) items.push({ name, source: made });
  }
  globs?.checkAllMatched(source);
  if (isFar(source))
    safetensors.checkSettled(
      source,
      ((await entriesBelow(job, source)) ?? []).map(({ name }) => name),
    );
  return items;
}

async function plain(job: Job, input: Input, source: string, destination: string): Promise<Source> {
  return whole(input, await metaOfUpload(job, input, source, destination));
}

/** Rewrites a safetensors index to list only the chosen tensors. Returns undefined if it has none of them. */
function narrowed(
  { files, json }: safetensors.Index,
  globs: TensorGlobs,
  sizeOf: (shard: string, tensor: string) => number | undefined,
): Source | undefined {
  const kept = globs.pick([...files].map(([name, shard]) => ({ name, shard })));
  if (kept.length === 0) return undefined;
  let total = 0;
  for (const { name, shard } of kept) {
    const size = sizeOf(shard, name);
    if (size === undefined)
      throw new FarbufError('NOT_FOUND', `an index puts "${name}" in "${shard}", which is missing or lacks it`);
    total += size;
  }
  const index = {
    ...json,
    metadata: { total_size: total },
    weight_map: Object.fromEntries(kept.map(({ name, shard }) => [name, shard])),
  };
  return literal(Buffer.from(`${JSON.stringify(index, null, 2)}\n`));
}
