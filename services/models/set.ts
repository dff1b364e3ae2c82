// Finds the files that make up a model: a single file, the shards that an index lists, or the shards in a folder.
import { posix } from 'node:path';
import { decodeText, FarbufError, LIMITS, messageOf, relativePathFault, UPDATE_MARKER } from '../../core/index.js';
import { isMap, quoted, readHeader, type Header, type Readable } from './header.js';

// Ignore the `._` metadata files that macOS leaves on other file systems.
export const isFile = (name: string) => /(^|\/)(?!\._)[^/]*\.safetensors$/i.test(name);
export const isIndex = (name: string) => /(^|\/)(?!\._)[^/]*\.safetensors\.index(\.\w+)?\.json$/i.test(name);

export interface Folder<F extends Readable> {
  /** Names the folder in error messages. */
  readonly label: string;
  names(): Promise<readonly string[]>;
  open(name: string): Promise<F>;
}

export interface Shard<F> extends Header {
  readonly name: string;
  readonly file: F;
}

export interface Index {
  /** Maps each tensor's name to its file, relative to the index's folder. */
  readonly files: ReadonlyMap<string, string>;
  readonly json: Record<string, unknown>;
}

export async function readIndex(file: Readable, label: string): Promise<Index> {
  const refuse = (why: string) => new FarbufError('INVALID', `${label} is not a valid safetensors index: ${why}`);
  if (file.size > LIMITS.tensorHeaderBytes)
    throw new FarbufError('LIMIT', `${label} has ${file.size} bytes, and an index at most ${LIMITS.tensorHeaderBytes}`);
  const bytes = Buffer.alloc(file.size);
  await file.read(bytes, 0);
  let json: unknown;
  try {
    json = JSON.parse(decodeText(bytes));
  } catch (error) {
    throw refuse(messageOf(error));
  }
  if (!isMap(json) || !isMap(json.weight_map)) throw refuse('it has no weight_map');
  const files = new Map<string, string>();
  for (const [tensor, given] of Object.entries(json.weight_map)) {
    if (typeof given !== 'string') throw refuse(`it names no file for ${quoted(tensor)}`);
    const name = given.replace(/^\.\//, '');
    const fault = relativePathFault(name);
    if (fault) throw refuse(`the file name ${quoted(given)} ${fault}`);
    files.set(tensor, name);
  }
  return { files, json };
}

/** Reads a model's shards. `entry` names a safetensors file or an index. If unset, the folder must hold one model. */
export async function readSet<F extends Readable>(folder: Folder<F>, entry?: string): Promise<Shard<F>[]> {
  if (entry !== undefined && !/\.json$/i.test(entry)) return unique(folder, [await readShard(folder, entry)]);
  // Check that no sync is updating the folder. Check again after opening the shards, in case one began meanwhile.
  const names = await settledNames(folder);
  const shards = await (entry === undefined ? discover(folder, names) : readIndexed(folder, entry, names));
  await settledNames(folder);
  return unique(folder, shards);
}

async function settledNames(folder: Folder<Readable>): Promise<readonly string[]> {
  const names = await folder.names();
  const topLevel = names.filter((name) => !name.includes('/'));
  checkSettled(folder.label, topLevel);
  return names;
}

/** Throws STALE if `names` includes UPDATE_MARKER, the file that is present while a sync updates a folder. */
export function checkSettled(label: string, names: readonly string[]): void {
  if (!names.some((name) => posix.basename(name) === UPDATE_MARKER)) return;
  throw new FarbufError('STALE', `${label} is being updated, so its files may be of two versions`, {
    fix: 'Wait for that "farbuf cp -r", or run it again if it was interrupted',
  });
}

async function discover<F extends Readable>(folder: Folder<F>, names: readonly string[]): Promise<Shard<F>[]> {
  const own = names.filter((name) => !name.includes('/')).sort();
  const [indexes, files] = [own.filter(isIndex), own.filter(isFile)];
  if (indexes.length > 1) throw ambiguous(folder, indexes);
  if (indexes[0]) {
    const shards = await readIndexed(folder, indexes[0], names);
    const whole = indexes[0].replace(/\.index\.json$/, '');
    if (files.includes(whole) && !shards.some(({ name }) => name === whole))
      throw ambiguous(folder, [whole, indexes[0]]);
    return shards;
  }
  if (files.length === 0) {
    throw new FarbufError('NOT_FOUND', `${folder.label} is neither a safetensors file nor a folder with one`);
  }
  for (const name of files) {
    const [, stem = '', total] = /^(.*-)\d+-of-(\d+)\.safetensors$/.exec(name) ?? [];
    const present = files.filter((it) => it.startsWith(stem) && it.endsWith(`-of-${total}.safetensors`)).length;
    if (present < Number(total))
      throw new FarbufError('NOT_FOUND', `${folder.label} has ${present} of ${Number(total)} shards, and no index`, {
        fix: 'Copy the rest, or name one file',
      });
  }
  const shards: Shard<F>[] = [];
  for (const name of files) shards.push(await readShard(folder, name));
  return shards;
}

async function readShard<F extends Readable>(folder: Folder<F>, name: string): Promise<Shard<F>> {
  const file = await folder.open(name);
  return { name, file, ...(await readHeader(file, labelOf(folder, name))) };
}

async function readIndexed<F extends Readable>(
  folder: Folder<F>,
  index: string,
  names: readonly string[],
): Promise<Shard<F>[]> {
  const label = labelOf(folder, index);
  const { files } = await readIndex(await folder.open(index), label);
  const shards: Shard<F>[] = [];
  for (const name of [...new Set(files.values())].sort()) {
    const shard = await readShard(folder, name).catch((error: FarbufError) => {
      if (error.code !== 'NOT_FOUND' || names.includes(name)) throw error;
      throw new FarbufError('NOT_FOUND', `${label} names the shard ${quoted(name)}, which is missing`, {
        fix: 'Copy the whole folder with "farbuf cp -r"',
      });
    });
    shards.push({ ...shard, tensors: shard.tensors.filter((tensor) => files.get(tensor.name) === name) });
  }
  const found = new Set(shards.flatMap(({ tensors }) => tensors.map(({ name }) => name)));
  for (const [tensor, name] of files) {
    if (!found.has(tensor))
      throw new FarbufError('INVALID', `${label} puts ${quoted(tensor)} in ${quoted(name)}, which lacks it`);
  }
  return shards;
}

function unique<F extends Readable>(folder: Folder<F>, shards: Shard<F>[]): Shard<F>[] {
  const homes = new Map<string, string>();
  for (const shard of shards) {
    for (const { name } of shard.tensors) {
      const other = homes.get(name);
      if (other === shard.name) throw new FarbufError('INVALID', `${labelOf(folder, other)} has ${quoted(name)} twice`);
      if (other !== undefined) throw ambiguous(folder, [other, shard.name]);
      homes.set(name, shard.name);
    }
  }
  return shards;
}

function ambiguous({ label }: Folder<Readable>, names: readonly string[]): FarbufError {
  return new FarbufError('INVALID', `${label} holds more than one model: ${names.join(', ')}`, {
    fix: 'Name one of those',
  });
}

function labelOf({ label }: Folder<Readable>, name: string): string {
  return label.includes('://') ? `${label}/${name}` : posix.join(label, name);
}
