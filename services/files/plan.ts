// Plans a file-by-file copy before anything changes: which files must be sent, and whether they fit.
import { FarbufError, formatSize, STORE_MEMORY } from '../../core/index.js';
import type { Destination, Existing, Room } from './destinations.js';
import { notReplaceable } from './file-errors.js';
import { totalSize, type Item } from './items.js';
import { startPhase, type Job } from './job.js';
import { markerOf, type MarkerPlan } from './markers.js';
import { bytesOf, openAny, suspend, whole } from './sources.js';
import { holdsSame } from './transfer.js';

export interface Step extends Item {
  readonly existing?: Existing;
  /** The kind of memory that the file goes to on a node. Unset for the node's default. */
  readonly memory?: string;
  /** Set if the destination already has this content. */
  readonly skipped: boolean;
}

export interface Need extends Room {
  /** The peak number of bytes that the copy needs in this kind of memory. */
  readonly needed: number;
}

export interface Plan {
  readonly steps: readonly Step[];
  /** The space needed in each kind of memory that is written to, largest first. */
  readonly needs: readonly [Need, ...Need[]];
  readonly markers: MarkerPlan;
}

export async function plan(job: Job, items: readonly Item[], to: Destination): Promise<Plan> {
  const names = items.map(({ name }) => name);
  const markers = [...new Set(names.flatMap((name) => markerOf(name) ?? []))];
  const found = await to.survey([...names, ...markers]);
  if (!job.dryRun) await to.tidy(names);
  const chosen = job.memory === undefined ? undefined : await to.room(job.memory);

  const candidates = items.filter(({ name, source }) => {
    const existing = found.get(name);
    const rightKind = !chosen || existing?.memory === chosen.memory;
    return job.recursive && existing?.size === source.size && !existing.incomplete && rightKind;
  });
  const arrived = await alreadyThere(job, candidates, to, found);
  const steps = items.map((item) => {
    const existing = found.get(item.name);
    // A name that exists stays in its kind of memory, unless --memory asks for another.
    return { ...item, existing, memory: (chosen ?? existing)?.memory, skipped: arrived.has(item) };
  });
  const sending = steps.filter(({ skipped }) => !skipped);

  const blocked = sending.find(({ existing }) => existing?.replaceable === false);
  if (blocked) throw notReplaceable(to.placeOf(blocked.name), 'Choose another name');
  const needs = await needsOf(sending, to, job.inPlace);

  const wanted = new Map<string, string | undefined>();
  for (const marker of markers) {
    const covered = sending.filter(({ name }) => markerOf(name) === marker);
    if (covered.length < 2 || !covered.some(({ existing }) => existing)) continue;
    // The update marker flags a half-updated model. If any shard is on disk, the marker must survive a restart too.
    const onDisk = covered.some(({ existing, memory }) => [existing?.memory, memory].includes(STORE_MEMORY));
    wanted.set(marker, onDisk ? STORE_MEMORY : chosen?.memory);
  }
  const [most = { ...(chosen ?? (await to.room())), needed: 0 }, ...others] = needs;
  return {
    steps,
    needs: [most, ...others],
    markers: { present: new Set(markers.filter((it) => found.has(it))), wanted },
  };
}

/** Returns the first safetensors shard or index whose content at the destination differs from the source's. */
export async function changedShard(job: Job, items: readonly Item[], to: Destination): Promise<string | undefined> {
  const shards = items.filter(({ name }) => markerOf(name));
  const found = await to.survey(shards.map(({ name }) => name));
  const alike = shards.filter(
    ({ name, source }) => found.get(name)?.size === source.size && !found.get(name)?.incomplete,
  );
  const same = await alreadyThere({ ...job, onProgress: undefined }, alike, to, found);
  return shards.find((item) => !same.has(item))?.name;
}

/** Returns the space needed in each kind of memory. Throws if any kind has too little free. */
async function needsOf(sending: readonly Step[], to: Destination, inPlace?: boolean): Promise<Need[]> {
  const rooms = new Map<string | undefined, Room>();
  for (const { memory } of sending) if (!rooms.has(memory)) rooms.set(memory, await to.room(memory));
  const needs: Need[] = [];
  for (const room of new Map([...rooms.values()].map((it) => [it.memory, it])).values()) {
    const steps = sending.filter(({ memory }) => rooms.get(memory)?.memory === room.memory);
    const needed = peak(steps, room, inPlace);
    if (needed > room.bytes) throw shortage(to.placeOf(''), needed, room, peak(steps, room, true) <= room.bytes);
    needs.push({ ...room, needed });
  }
  return needs.sort((a, b) => b.needed - a.needed);
}

/** Finds the files that the destination already has. It compares checksums, since shares have no modification time. */
async function alreadyThere(
  job: Job,
  items: readonly Item[],
  to: Destination,
  found: ReadonlyMap<string, Existing>,
): Promise<Set<Item>> {
  const arrived = new Set<Item>();
  if (items.length === 0) return arrived;
  const advance = startPhase(job, 'comparing', totalSize(items));
  for (const item of items) {
    const { name, source } = item;
    const there = await openAny(job, to.placeOf(name));
    const metaMatters = 'remote' in there && source.meta !== undefined && found.get(name)?.replaceable;
    const metaDiffers =
      metaMatters && there.meta !== undefined && JSON.stringify(source.meta) !== JSON.stringify(there.meta);
    if (!metaDiffers && (await holdsSame(job, source, bytesOf(there), advance))) arrived.add(item);
    await Promise.all([suspend(source), suspend(whole(there))]);
  }
  return arrived;
}

/**
 * Returns the peak number of bytes that the copy needs. Files are copied one at a time. An existing file is freed after
 * its replacement arrives. With `inPlace`, it is freed before its replacement is written.
 */
function peak(steps: readonly Step[], room: Room, inPlace = false): number {
  let [taken, most] = [0, 0];
  for (const { source, existing } of steps) {
    const freed = existing && existing.memory === room.memory ? existing.size : 0;
    most = Math.max(most, taken + source.size - (inPlace ? freed : 0));
    taken += source.size - freed;
  }
  return most;
}

export function shortage(place: string, needed: number, { memory, bytes }: Room, fitsInPlace: boolean): FarbufError {
  const amounts = `${formatSize(needed)} is needed and ${formatSize(bytes)} is free`;
  const fix = fitsInPlace ? 'With --in-place it fits, since each old file is freed first' : undefined;
  if (!memory) return new FarbufError('IO', `cannot write ${place}: the disk is full, as ${amounts}`, { fix });
  return new FarbufError('LIMIT', `${place} has no room in ${memory} memory: ${amounts}`, {
    fix: fix ?? `Remove something with "farbuf rm"${memory === STORE_MEMORY ? '' : ', or raise limits.memory there'}`,
  });
}
