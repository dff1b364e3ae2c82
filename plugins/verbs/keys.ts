// Converts RDMA keys to the form that is sent to peers, and to the form that the native posting thread takes.
import { FarbufError, z, type KeyTable } from '../../plugin.js';
import type { Span } from './parts.js';
import type { Registered, Stretch } from './registration.js';

const count = z.int().nonnegative();

/** Consecutive byte ranges, as [address, length, key]. An address and key of 0 mark a hole: bytes with no key. */
export const remoteStretches = z.array(z.tuple([count, count, z.uint32()]));
export type RemoteStretches = z.infer<typeof remoteStretches>;

export function parsed<T>(schema: z.ZodType<T>, value: unknown): T {
  const { success, data } = schema.safeParse(value);
  if (success) return data;
  throw new FarbufError('PROTOCOL', "the peer's verbs plugin sent a message that this one cannot read", {
    fix: 'Run the same version of farbuf at both ends',
  });
}

export function forPeer(stretches: readonly Pick<Stretch, 'iova' | 'length' | 'remoteKey'>[]): RemoteStretches {
  return stretches.map(({ iova, length, remoteKey }) => [Number(iova), length, remoteKey]);
}

export function remoteTable(stretches: RemoteStretches): KeyTable {
  return BigUint64Array.from(stretches.flat(), BigInt);
}

/** Returns each entry's offset from the start of the table, its length, and whether it is a hole (has no key). */
export function spansOf(stretches: RemoteStretches): (Span & { hole: boolean })[] {
  let end = 0;
  return stretches.map(([address, length, key]) => ({
    offset: (end += length) - length,
    length,
    hole: address === 0 && key === 0,
  }));
}

/** Builds the local key table of `ranges`. Unregistered bytes get an entry whose address and key are 0. */
export function localTable(
  ranges: readonly Span[],
  registrations: readonly (Pick<Registered, 'stretches'> | undefined)[],
): KeyTable {
  const table: bigint[] = [];
  for (const [index, range] of ranges.entries()) {
    let at = range.offset;
    const skipTo = (next: number) => next > at && table.push(0n, BigInt(next - at), 0n);
    const stretches = registrations[index]?.stretches.toSorted((a, b) => a.offset - b.offset) ?? [];
    for (const { offset, length, iova, localKey } of stretches) {
      const [start, end] = [Math.max(offset, at), Math.min(offset + length, range.offset + range.length)];
      if (start >= end) continue;
      skipTo(start);
      table.push(iova + BigInt(start - offset), BigInt(end - start), BigInt(localKey));
      at = end;
    }
    skipTo(range.offset + range.length);
  }
  return BigUint64Array.from(table);
}

/** One rail's key table. `choice` identifies the set of rails that was chosen for a pair of memory kinds. */
export interface TaggedTable {
  readonly choice: number;
  readonly rail: number;
  readonly table: KeyTable;
}

/** Serializes a region's or share's key tables for the engine to cache, in the format of native/verbs/tables.cc. */
export function keptKey(tables: readonly TaggedTable[], size = 0, isHost = false): BigUint64Array {
  const words = [BigInt(size), BigInt(isHost), 0n];
  for (const { choice, rail, table } of tables) {
    for (let at = 0; at < table.length; at += 3)
      words.push(BigInt(choice * 0x10000 + rail), ...table.subarray(at, at + 3));
  }
  words[2] = BigInt((words.length - 3) / 4);
  return BigUint64Array.from(words);
}
