// What `farbuf cluster` finds. `--json` prints a Report as it is.
import { FarbufError, type Path } from '../../../core/index.js';
import type { Diagnosis, NodeStatus } from '../../operating/status.js';

export const FORMAT = { format: 'farbuf-cluster', formatVersion: 1 } as const;

export interface Failure {
  readonly code: string;
  readonly message: string;
  readonly fix?: string;
}

export interface NodeReport {
  /** Unique in the report. */
  readonly name: string;
  /** What a URL calls it. */
  readonly node: string;
  readonly addresses: readonly string[];
  readonly status?: NodeStatus;
  readonly error?: Failure;
  /** Doctor's warnings and failures there, for a node at the end of a marked link. */
  findings?: readonly Diagnosis[];
}

export interface Mark {
  readonly kind: 'failed' | 'fallen back' | 'slow' | 'lopsided';
  readonly reason: string;
  readonly fix?: string;
}

/** Writes from one node to another. */
export interface LinkReport {
  readonly from: string;
  readonly to: string;
  readonly path?: Path;
  /** At the largest size. */
  readonly bytesPerSecond?: number;
  /** Of one 8-byte write at a time, until it is confirmed. */
  readonly p50Us?: number;
  readonly p99Us?: number;
  readonly sizes: readonly { readonly size: number; readonly bytesPerSecond: number }[];
  readonly verified: boolean;
  readonly error?: Failure;
  marks: readonly Mark[];
}

export type Report = typeof FORMAT & {
  readonly date: string;
  readonly nodes: readonly NodeReport[];
  /** Only with --bench. */
  readonly links?: readonly LinkReport[];
};

export function failureOf(error: unknown): Failure {
  if (!(error instanceof FarbufError)) throw error;
  return { code: error.code, message: error.reason, fix: error.fix };
}

/** Finds the link between two nodes. */
export function indexOf(links: readonly LinkReport[]): (from: string, to: string) => LinkReport | undefined {
  const byEnds = new Map(links.map((link) => [JSON.stringify([link.from, link.to]), link]));
  return (from, to) => byEnds.get(JSON.stringify([from, to]));
}
