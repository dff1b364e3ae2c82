// The types of `farbuf doctor`'s report. `--json` prints a `Report` unchanged, so these fields are public.
import type { Finding, Path, TestedPath } from '../../../core/index.js';

export interface Check extends Finding {
  readonly name: string;
  /** The plugin that provided the check. Absent for doctor's own checks. */
  readonly plugin?: string;
}

export interface PluginReport {
  readonly name: string;
  /** `failed` means that a node cannot start with this plugin. */
  readonly status: 'available' | 'unavailable' | 'failed';
  readonly reason?: string;
  readonly fix?: string;
  readonly memories: readonly string[];
  readonly transports: readonly string[];
  readonly testedPaths: readonly TestedPath[];
}

/** Describes one test copy between this process's memory and another process's. */
export interface Route {
  readonly memory: string;
  readonly remoteMemory: string;
  readonly op: 'write' | 'read';
  /** The transport to force. If it is absent, the planner chooses. */
  readonly transport?: string;
}

export interface Outcome {
  /** `refused` means that the transport does not support this copy; `failed`, that it should have worked. */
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
  /** The name of the peer that was checked. Absent if no peer was given, or if it did not answer. */
  readonly peer?: string;
  /** The test copies in which each transport was forced in turn. */
  readonly matrix: readonly Trial[];
  /** The test copies in which the planner chose the transport. */
  readonly chosen: readonly Trial[];
}
