// The destination of a file-by-file copy: a node, or this machine's files. Names are relative to the destination. The
// empty name means that the destination is a single file.
import { lstat, mkdir, realpath, rm, stat, statfs } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import { FarbufError, folderInTheWay, parseUrl, partialFiles, pathBelow, type Draft } from '../../core/index.js';
import { onFile } from './file-errors.js';
import type { Job } from './job.js';
import { openOutput, type OutputFile } from './output-file.js';
import { checkNoFileIsAFolder, foldersOf, inside, isFar } from './places.js';
import type { Source } from './sources.js';

export interface Existing {
  readonly size: number;
  readonly memory?: string;
  readonly replaceable: boolean;
  /** Set if the existing content cannot be compared with the source, such as while it is being replaced in place. */
  readonly incomplete?: boolean;
}

export interface Room {
  /** The kind of memory whose free space `bytes` reports. Unset for a local destination. */
  readonly memory?: string;
  readonly bytes: number;
}

export interface Destination {
  placeOf(name: string): string;
  /** Returns those of the names that already exist. Throws for a name that cannot be written. */
  survey(names: readonly string[]): Promise<Map<string, Existing>>;
  /** Removes abandoned partial files, such as a killed process's, from the folders that contain these names. */
  tidy(names: readonly string[]): Promise<void>;
  /** Returns the free space in a kind of memory. If `memory` is omitted, the node's default kind is used. */
  room(memory?: string): Promise<Room>;
  create(name: string, source: Source, options: { inPlace?: boolean; memory?: string }): Promise<Draft | OutputFile>;
  remove(name: string): Promise<void>;
}

export function destinationAt(job: Job, place: string): Destination {
  return isFar(place) ? onNode(job, place) : onDisk(place);
}

function onNode({ node, signal }: Job, url: string): Destination {
  const placeOf = (name: string) => (name ? inside(url, name) : url);
  return {
    placeOf,
    async survey(names) {
      const listings = new Map(
        (await node.list(url, { signal })).map((it) => [it.name, { ...it, replaceable: it.removable }]),
      );
      const folders = new Set([...listings.keys()].flatMap(foldersOf));
      const found = new Map<string, Existing>();
      for (const name of names) {
        if (/\p{Cc}/u.test(name))
          throw new FarbufError('INVALID', `the name "${name}" has a control character`, { fix: 'Rename the file' });
        const shared = parseUrl(placeOf(name)).name;
        const listing = listings.get(shared);
        if (listing) found.set(name, listing);
        else if (folders.has(shared)) throw folderInTheWay(shared);
      }
      return found;
    },
    tidy: async () => {},
    room: (memory) => node.room(url, { memory, signal }),
    create: (name, { size, meta }, { inPlace, memory }) =>
      node.create(placeOf(name), size, { memory, meta, inPlace, signal }),
    remove: (name) => node.remove(placeOf(name), { signal }),
  };
}

function onDisk(place: string): Destination {
  const placeOf = (name: string) => (name ? inside(place, name) : place);
  const checked = (name: string) => onFile('write', placeOf(name), async () => pathBelow(place, name));
  return {
    placeOf,
    async survey(names) {
      const found = new Map<string, Existing>();
      if (place === '-') return found;
      checkNoFileIsAFolder(names);
      for (const name of names) {
        const info = await (name ? lstat(await checked(name)) : stat(place)).catch(() => undefined);
        if (info?.isFile()) found.set(name, { size: info.size, replaceable: true });
      }
      return found;
    },
    async tidy(names) {
      if (place === '-') return;
      const paths = names.includes('') ? [await realpath(place).catch(() => place)] : names.map(placeOf);
      for (const folder of new Set(paths.map(dirname))) await partialFiles.removeAbandoned(folder);
    },
    room: async () => ({ bytes: place === '-' ? Infinity : await freeBytes(resolve(place)) }),
    async create(name, _source, { inPlace }) {
      if (!name) return openOutput(place, { inPlace });
      const path = await checked(name);
      const folder = dirname(path);
      await onFile('write', folder, () => mkdir(folder, { recursive: true }));
      return openOutput(path, { inPlace, follow: false });
    },
    remove: (name) => onFile('remove', placeOf(name), () => rm(placeOf(name), { force: true })),
  };
}

/**
 * Returns the free bytes on the file system where a path is or would be. Returns Infinity for a device, or for a file
 * system that does not report its size.
 */
export async function freeBytes(path: string): Promise<number> {
  const info = await stat(path).catch(() => undefined);
  if (!info) return path === dirname(path) ? Infinity : freeBytes(dirname(path));
  const system = info.isFile() || info.isDirectory() ? await statfs(path).catch(() => undefined) : undefined;
  return system?.blocks ? system.bavail * system.bsize : Infinity;
}
