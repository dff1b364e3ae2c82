// Reads and writes a sync's files in a node's host or device memory.
import type { Allotment, Region, ServiceContext, View } from '../../core/index.js';
import { withRegion, type Content } from './content.js';
import type { Staged } from './site.js';

/** Returns the bytes without a copy if the view is a region that the CPU can access, and otherwise undefined. */
function directBytes({ node }: ServiceContext, view: View, offset: number, length: number): Uint8Array | undefined {
  const reached = 'bytes' in view && node.memories.some(({ name, cpu }) => cpu && name === view.memory);
  return reached ? (view as Region).bytes(offset, length) : undefined;
}

/** Makes a view readable as a file. `check` runs around each read, and must throw if the share has ended. */
export function contentOf(ctx: ServiceContext, view: View, check = () => {}): Content {
  return {
    size: view.size,
    view,
    async read(into, position) {
      check();
      if (into.length === 0) return;
      const bytes = directBytes(ctx, view, position, into.length);
      if (bytes) into.set(bytes);
      else await withRegion(ctx, into, (region) => ctx.node.copy(view.slice(position, into.length), region));
      check();
    },
  };
}

export interface StagedMemory extends Staged {
  readonly allotment: Allotment;
}

/**
 * Wraps an allocation as a file's new version. `target` is the file's final name, under which a later sync can find the
 * allocation and resume.
 */
export function stagedMemory(ctx: ServiceContext, allotment: Allotment, target: string): StagedMemory {
  const { region } = allotment;
  return {
    ...contentOf(ctx, region),
    allotment,
    async write(bytes, position) {
      if (bytes.length === 0) return;
      const direct = directBytes(ctx, region, position, bytes.length);
      if (direct) direct.set(bytes);
      else await withRegion(ctx, bytes, (from) => ctx.node.copy(from, region.slice(position, bytes.length)));
    },
    region: async () => region,
    finish: async () => {},
    drop: async (resumable) => (resumable ? allotment.leave(target) : allotment.free()),
  };
}
