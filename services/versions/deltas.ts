// A delta between two snapshots: for each 4 MiB of them, a u32 length and then that chunk's changed values.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { applyDelta, FarbufError, makeDelta, type Region } from '../../core/index.js';

const CHUNK = 4 << 20;

/** Undefined if it would have more than `most` bytes. */
export async function deltaBetween(before: Region, after: Region, most: number): Promise<Buffer[] | undefined> {
  const parts: Buffer[] = [];
  for (let offset = 0, room = most; offset < after.size; offset += CHUNK) {
    const size = Math.min(CHUNK, after.size - offset);
    const changes = makeDelta(before.bytes(offset, size), after.bytes(offset, size), room);
    if (!changes) return undefined;
    parts.push(Buffer.from(Uint32Array.of(changes.length).buffer), changes);
    room -= changes.length;
    await nextTurn();
  }
  return parts;
}

export async function patch(snapshot: Region, delta: Region): Promise<void> {
  let position = 0;
  const take = (length: number) => {
    if (length > delta.size - position) throw new FarbufError('PROTOCOL', 'a delta ends too early');
    return delta.bytes((position += length) - length, length);
  };
  for (let offset = 0; offset < snapshot.size; offset += CHUNK) {
    const changes = take(Buffer.from(take(4)).readUInt32LE());
    applyDelta(snapshot.bytes(offset, Math.min(CHUNK, snapshot.size - offset)), changes);
    await nextTurn();
  }
}
