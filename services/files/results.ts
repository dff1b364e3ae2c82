// What `files.copy` and `files.copyToMany` return, whether they synced or went file by file.
import { totalSize, type FarbufError, type Path } from '../../core/index.js';
import type { Job } from './job.js';
import { isFar, lastPart } from './places.js';
import type { Need } from './plan.js';

export interface FileCopyResult {
  source: string;
  destination: string;
  /** The total size of the files that were sent or, in a dry run, would be sent. */
  bytes: number;
  seconds: number;
  /** The kind of memory that receives most of the bytes. */
  memory?: string;
  /** Every kind of memory that is written to, if there are several. */
  memories?: string[];
  verified: boolean;
  path: Path | null;
  /** How many bytes of payload crossed between nodes, after compression. */
  wireBytes: number;
  /** The files, if a folder was copied. */
  files?: { name: string; size: number; skipped: boolean }[];
  /** With `delete`: the names that were removed. A folder's name ends in a slash. */
  deleted?: string[];
  dryRun?: true;
  /** The bytes needed and free at the destination, set only in a dry run. `free` is null if there is no limit. */
  room?: { needed: number; free: number | null };
}

export interface NodeResult {
  readonly node: string;
  /** How many bytes the node received or, in a dry run, would receive. */
  bytes: number;
  memory?: string;
  from?: string;
  path?: Path;
  /** For a folder: how many files the node received. `unchanged` is how many it already had. */
  files?: number;
  unchanged?: number;
  /** With `delete`: the names that were removed. A folder's name ends in a slash. */
  deleted?: string[];
  /** Why nothing was sent to this node, for example because it is the source. */
  skipped?: string;
  error?: { code: string; message: string; fix?: string };
}

export interface ManyResult {
  readonly source: string;
  readonly destination: string;
  /** The size of the files that at least one node needed. */
  readonly bytes: number;
  readonly seconds: number;
  readonly sentBySource: number;
  readonly wireBytes: number;
  /** Whether every node now has a verified copy of every file. */
  readonly verified: boolean;
  readonly nodes: readonly NodeResult[];
  readonly dryRun?: true;
}

interface Outcome extends Pick<FileCopyResult, 'memory' | 'deleted'>, Required<Pick<FileCopyResult, 'files'>> {
  /** The space needed in each kind of memory, largest first. Must not be empty in a dry run. */
  readonly needs: readonly Need[];
  readonly path?: Path;
}

export const errorResult = ({ code, reason, fix }: FarbufError) => ({ code, message: reason, fix });

const secondsOf = ({ start }: Job) => (performance.now() - start) / 1000;

export function copyResult(job: Job, { files, memory, needs, path, deleted }: Outcome): FileCopyResult {
  const { source, destination, dryRun } = job;
  const crosses = isFar(source) || isFar(destination);
  const [need] = needs;
  return {
    source,
    destination,
    bytes: totalSize(files.filter(({ skipped }) => !skipped)),
    seconds: secondsOf(job),
    memory,
    ...(needs.length > 1 && { memories: needs.flatMap((it) => it.memory ?? []) }),
    verified: !dryRun && crosses,
    path: (crosses && path) || null,
    wireBytes: crosses ? job.traffic.wireBytes : 0,
    files: job.recursive ? files.map((file) => ({ ...file, name: file.name || lastPart(destination) })) : undefined,
    ...(job.delete && deleted && { deleted }),
    ...(dryRun &&
      need && { dryRun, room: { needed: need.needed, free: Number.isFinite(need.bytes) ? need.bytes : null } }),
  };
}

export function manyResult(job: Job, nodes: NodeResult[], bytes: number, sentBySource: number): ManyResult {
  const { source, destination, dryRun } = job;
  return {
    source,
    destination,
    bytes,
    seconds: secondsOf(job),
    sentBySource,
    wireBytes: job.traffic.wireBytes,
    verified: !dryRun && nodes.every(({ error }) => !error),
    nodes,
    ...(dryRun && { dryRun }),
  };
}
