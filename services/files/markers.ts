// An update marker is a file that flags a model's shards as a mix of two versions. Readers refuse such a model.
import { posix } from 'node:path';
import * as safetensors from '../models/safetensors.js';
import type { Destination } from './destinations.js';
import { changedMeanwhile, ignoreNotFound } from './file-errors.js';
import { literal, type Source } from './sources.js';

/** For a safetensors shard or index, returns the name of its folder's update marker. Otherwise undefined. */
export function markerOf(name: string): string | undefined {
  const ofModel = safetensors.isFile(name) || safetensors.isIndex(name);
  return ofModel ? posix.join(posix.dirname(name), safetensors.UPDATE_MARKER) : undefined;
}

export interface MarkerPlan {
  /** The update markers that exist already, because an earlier copy was interrupted. */
  readonly present: ReadonlySet<string>;
  /** Maps the name of each update marker that this copy needs to the kind of memory to create it in. */
  readonly wanted: ReadonlyMap<string, string | undefined>;
}

/** Places and removes the update markers at one destination. */
export class Markers {
  private readonly placed: Set<string>;

  constructor(
    private readonly plan: MarkerPlan,
    private readonly to: Destination,
    private readonly put: (name: string, source: Source, memory?: string) => Promise<unknown>,
  ) {
    this.placed = new Set(plan.present);
  }

  /**
   * Places the update marker in the folder of the file `name`. Call it only just before changing that file, so that the
   * model stays readable if the copy fails earlier.
   */
  async beforeChanging(name: string): Promise<void> {
    const marker = markerOf(name);
    if (!marker || !this.plan.wanted.has(marker)) return;
    // Write the update marker every time, since a concurrent copy may have finished and removed it.
    await this.put(marker, literal(new Uint8Array()), this.plan.wanted.get(marker));
    this.placed.add(marker);
  }

  /** Removes the update markers, unless `changedFile` finds a file that another copy has replaced meanwhile. */
  async remove(changedFile: () => Promise<string | undefined>): Promise<void> {
    const changed = this.plan.wanted.size > 0 ? await changedFile() : undefined;
    if (changed !== undefined) {
      await this.beforeChanging(changed);
      throw changedMeanwhile(this.to.placeOf(changed));
    }
    for (const marker of this.placed) await this.to.remove(marker).catch(ignoreNotFound);
  }
}
