// The types of `farbuf cluster`'s report. `--json` prints a `Report` unchanged, so these fields are public.
import { FarbufError, type Path } from '../../../core/index.js';
import type { Diagnosis, NodeStatus } from '../../operating/status.js';

export const FORMAT = { format: 'farbuf-cluster', formatVersion: 1 } as const;

export interface Failure {
  readonly code: string;
  readonly message: string;
  readonly fix?: string;
}

export interface NodeReport {
  /** The node's name, unique within the report. */
  readonly name: string;
  /** The node as it is written in a URL. */
  readonly node: string;
  readonly addresses: readonly string[];
  readonly status?: NodeStatus;
  readonly error?: Failure;
  /** Doctor's warnings and failures on this node. Set only with --pairs, or if one of its links has a problem. */
  findings?: readonly Diagnosis[];
  /** The results of all of doctor's checks on this node. Set only with --pairs, if the node lets peers request them. */
  checks?: readonly Diagnosis[];
}

export interface Mark {
  readonly kind: 'failed' | 'fallen back' | 'slow' | 'lopsided' | 'detour';
  readonly reason: string;
  readonly fix?: string;
}

/** The measurements of writes from one node to another. */
export interface LinkReport {
  readonly from: string;
  readonly to: string;
  readonly path?: Path;
  /** The bandwidth at the largest size that was measured. */
  readonly bytesPerSecond?: number;
  /** Median and 99th-percentile time for an 8-byte write to be confirmed, with one write in flight. */
  readonly p50Us?: number;
  readonly p99Us?: number;
  readonly sizes: readonly { readonly size: number; readonly bytesPerSecond: number }[];
  readonly verified: boolean;
  readonly error?: Failure;
  marks: readonly Mark[];
}

/** The measurements of writes from a GPU or host memory on one node to a GPU or host memory on another. */
export interface PairReport extends LinkReport {
  readonly fromMemory: string;
  readonly toMemory: string;
}

export type Report = typeof FORMAT & {
  readonly date: string;
  readonly nodes: readonly NodeReport[];
  /** The measured links. Set only with --bench. */
  readonly links?: readonly LinkReport[];
  /** The measured pairs of GPUs or host memory. Set only with --pairs. */
  readonly pairs?: readonly PairReport[];
};

export function failureOf(error: unknown): Failure {
  if (!(error instanceof FarbufError)) throw error;
  return { code: error.code, message: error.reason, fix: error.fix };
}

/** Returns a function that finds the link from one node to another. */
export function indexOf(links: readonly LinkReport[]): (from: string, to: string) => LinkReport | undefined {
  const byEnds = new Map(links.map((link) => [JSON.stringify([link.from, link.to]), link]));
  return (from, to) => byEnds.get(JSON.stringify([from, to]));
}
