// Converts RDMA memory keys to the form that is sent to peers, and to the form that the native pump takes.
import { FarbufError, z, type KeyTable } from '../../plugin.js';
import type { Registered, Span, Stretch } from './registration.js';

const count = z.int().nonnegative();

/** Address, length and key of each stretch. */
export const remoteStretches = z.array(z.tuple([count, count, z.uint32()]));
export type RemoteStretches = z.infer<typeof remoteStretches>;

export function parsed<T>(schema: z.ZodType<T>, value: unknown): T {
  const { success, data } = schema.safeParse(value);
  if (success) return data;
  throw new FarbufError('PROTOCOL', "the peer's verbs plugin sent a message that this one cannot read", {
    fix: 'Run the same version of farbuf at both ends',
  });
}

export function forPeer(stretches: readonly Stretch[]): RemoteStretches {
  return stretches.map(({ iova, length, remoteKey }) => [Number(iova), length, remoteKey]);
}

export function remoteTable(stretches: RemoteStretches): KeyTable {
  return BigUint64Array.from(stretches.flat(), BigInt);
}

/** Builds a key table from the part of each registration that lies within its range. */
export function localTable(ranges: readonly Span[], registrations: readonly Registered[]): KeyTable {
  const table: bigint[] = [];
  for (const [index, range] of ranges.entries()) {
    for (const { offset, length, iova, localKey } of registrations[index]?.stretches ?? []) {
      const [start, end] = [Math.max(offset, range.offset), Math.min(offset + length, range.offset + range.length)];
      if (start < end) table.push(iova + BigInt(start - offset), BigInt(end - start), BigInt(localKey));
    }
  }
  return BigUint64Array.from(table);
}

/** Joins each rail's table into the words that native/verbs/tables.cc reads. */
export function keptKey(tables: readonly (KeyTable | null | undefined)[], isHost = false): BigUint64Array {
  const words: bigint[] = [];
  for (const [rail, table] of tables.entries()) {
    for (let at = 0; table && at < table.length; at += 3)
      words.push(BigInt(rail), BigInt(isHost), ...table.subarray(at, at + 3));
  }
  return BigUint64Array.from(words);
}
