// What doctor finds. `--json` prints a Report as it is.
import type { Finding, Path, TestedPath } from '../../../core/index.js';

export interface Check extends Finding {
  readonly name: string;
  /** Absent for doctor's own checks. */
  readonly plugin?: string;
}

export interface PluginReport {
  readonly name: string;
  /** `failed`: a node would not start with it. */
  readonly status: 'available' | 'unavailable' | 'failed';
  readonly reason?: string;
  readonly fix?: string;
  readonly memories: readonly string[];
  readonly transports: readonly string[];
  readonly testedPaths: readonly TestedPath[];
}

/** One copy between memory here and memory in another process. */
export interface Route {
  readonly memory: string;
  readonly remoteMemory: string;
  readonly op: 'write' | 'read';
  /** Absent where the planner is to choose. */
  readonly transport?: string;
}

export interface Outcome {
  /** `refused`: the path does not apply. `failed`: it should have worked. */
  readonly result: 'zero-copy' | 'staged' | 'refused' | 'failed';
  readonly verifiedBytes?: number;
  readonly path?: Path;
  readonly reason?: string;
  readonly fix?: string;
}

export type Trial = Route & Outcome;

export interface Report {
  readonly version: string;
  readonly platform: string;
  readonly ok: boolean;
  readonly plugins: readonly PluginReport[];
  readonly checks: readonly Check[];
  /** The node that was named, if it answered. */
  readonly peer?: string;
  /** Each transport, forced. */
  readonly matrix: readonly Trial[];
  /** What a copy takes when left to itself. */
  readonly chosen: readonly Trial[];
}
