// An update marker is a file that flags a model's shards as a mix of two versions. Readers refuse such a model.
import { posix } from 'node:path';
import * as safetensors from '../models/safetensors.js';
import type { Destination } from './destinations.js';
import { literal, type Source } from './sources.js';

/** The marker that covers a shard or an index. */
export function markerOf(name: string): string | undefined {
  const ofModel = safetensors.isFile(name) || safetensors.isIndex(name);
  return ofModel ? posix.join(posix.dirname(name), safetensors.UPDATE_MARKER) : undefined;
}

export interface MarkerPlan {
  /** The markers that an earlier run left. */
  readonly present: ReadonlySet<string>;
  /** The markers that this run needs, each with its kind of memory. */
  readonly wanted: ReadonlyMap<string, string | undefined>;
}

/** The markers at one destination. */
export class Markers {
  private readonly placed: Set<string>;

  constructor(
    private readonly plan: MarkerPlan,
    private readonly to: Destination,
    private readonly put: (name: string, source: Source, memory?: string) => Promise<unknown>,
  ) {
    this.placed = new Set(plan.present);
  }

  /** Places the marker for `name`. Call it just before the change, so that earlier failures leave a readable model. */
  async beforeChanging(name: string): Promise<void> {
    const marker = markerOf(name);
    if (!marker || this.placed.has(marker) || !this.plan.wanted.has(marker)) return;
    await this.put(marker, literal(new Uint8Array()), this.plan.wanted.get(marker));
    this.placed.add(marker);
  }

  async remove(): Promise<void> {
    for (const marker of this.placed) await this.to.remove(marker);
  }
}
