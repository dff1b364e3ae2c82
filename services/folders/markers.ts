// Chooses a sync's update markers: empty files that tell readers that a folder is a mix of two versions. One is at the
// top of the folder, and one is beside each model whose files change.
import { posix } from 'node:path';
import { STORE_MEMORY, UPDATE_MARKER } from '../../core/index.js';
import { markerOf } from '../files/markers.js';
import type { Plan, Wanted } from './calls.js';
import type { Contents } from './site.js';

export const isMarker = (name: string) => posix.basename(name) === UPDATE_MARKER;

/** Returns the names of all the update markers that a change to these files could need. */
export function markersOver(names: readonly string[]): string[] {
  if (names.length === 0 || names.includes('')) return [];
  return [...new Set([UPDATE_MARKER, ...names.flatMap((name) => markerOf(name) ?? [])])];
}

/**
 * Returns a sync's update markers. A sync makes several commits if it has no room to switch all files at once. The
 * `lasting` markers stay in place between those commits. The `passing` markers are needed only during the last commit,
 * which removes them. `passing` also lists any markers left by an interrupted sync, so that they are removed too.
 */
export function markersOf(plan: Plan, { files, folders }: Contents): { lasting: Wanted[]; passing: string[] } {
  const changing = plan.files.map(({ name }) => name);
  const hasFolder = (marker: string) => marker === UPDATE_MARKER || folders.has(posix.dirname(marker));
  const needed =
    changing.length + plan.remove.length > 1 ? [...new Set([UPDATE_MARKER, ...markersOver(changing)])] : [];
  const left = markersOver([...changing, ...plan.keep]).filter((it) => files.has(it) && !files.get(it)?.entry.fixed);
  // If any file is on disk, put the update markers on disk too, so that they survive a restart as that file does.
  const kinds = [...plan.files.map(({ memory }) => memory), ...changing.map((it) => files.get(it)?.entry.memory)];
  const memory = kinds.includes(STORE_MEMORY) ? STORE_MEMORY : kinds[0];
  return {
    lasting: needed.map((name) => ({ name, size: 0, memory })),
    passing: [...new Set([...needed.filter(hasFolder), ...left])],
  };
}
