// A delta between two snapshots has one record for each 4 MiB chunk: a u32 length, then the chunk's encoded changes.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { applyDelta, FarbufError, makeDelta, type CoreNode, type Region, type View } from '../../core/index.js';
import { Scratch } from './scratch.js';

export const CHUNK = 4 << 20;
export const LENGTH_BYTES = 4;
/** An upper bound on one chunk's encoded changes. The worst case is that every value changes by a large amount. */
const LONGEST_CHANGES = 2 * CHUNK;

/** Makes and applies deltas, one at a time, for snapshots in one kind of memory. The deltas are in host memory. */
export interface Deltas {
  readonly scratch: Scratch;
  /** Returns the delta from `before` to `after`, or undefined if it would be larger than `most` bytes. */
  between(before: View, after: View, most: number): Promise<Region | undefined>;
  /** Applies a delta to `snapshot` in place. The `delta` region may be longer than the delta that it holds. */
  patch(snapshot: Region, delta: Region): Promise<void>;
}

/** Returns the offset of each chunk's record in a delta, and then the end offset. `size` is the snapshot's size. */
export function startsIn(delta: Region, size: number): number[] {
  const starts = [0];
  for (let offset = 0, end = 0; offset < size; offset += CHUNK) {
    const length = end + LENGTH_BYTES > delta.size ? 0 : Buffer.from(delta.bytes(end, LENGTH_BYTES)).readUInt32LE();
    starts.push((end += LENGTH_BYTES + length));
    if (end > delta.size || length > LONGEST_CHANGES) throw new FarbufError('PROTOCOL', 'a delta is malformed');
  }
  return starts;
}

export class HostDeltas implements Deltas {
  readonly scratch: Scratch;

  constructor(private readonly node: CoreNode) {
    this.scratch = new Scratch(node, 'host');
  }

  async between(before: View, after: View, most: number): Promise<Region | undefined> {
    const parts: Buffer[] = [];
    let total = 0;
    for (let offset = 0; offset < after.size; offset += CHUNK) {
      const size = Math.min(CHUNK, after.size - offset);
      const bytesOf = async (name: string, view: View) => {
        const [region, start] = await this.scratch.contiguous(name, view, offset, size);
        return region.bytes(start, size);
      };
      const room = most - total - LENGTH_BYTES;
      const changes = room >= 0 && makeDelta(await bytesOf('before', before), await bytesOf('after', after), room);
      if (!changes) return undefined;
      parts.push(Buffer.from(Uint32Array.of(changes.length).buffer), changes);
      total += LENGTH_BYTES + changes.length;
      await nextTurn();
    }
    const delta = await this.node.alloc(total, { memory: 'host' });
    let end = 0;
    for (const part of parts) delta.bytes((end += part.length) - part.length, part.length).set(part);
    return delta;
  }

  async patch(snapshot: Region, delta: Region): Promise<void> {
    const starts = startsIn(delta, snapshot.size);
    for (let chunk = 0, offset = 0; offset < snapshot.size; chunk++, offset += CHUNK) {
      const [start, end] = [(starts[chunk] as number) + LENGTH_BYTES, starts[chunk + 1] as number];
      applyDelta(snapshot.bytes(offset, Math.min(CHUNK, snapshot.size - offset)), delta.bytes(start, end - start));
      await nextTurn();
    }
  }
}
