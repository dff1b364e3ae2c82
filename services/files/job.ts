// The options and the running state of one call of `files.copy`.
import type { FarbufNode } from '../node.js';
import type { InputFile } from './input-file.js';

export interface FileProgress {
  readonly phase: 'comparing' | 'copying';
  readonly bytes: number;
  readonly total: number;
}

export interface FileCopyOptions {
  /** Copy a folder's contents, and skip files that are already there. */
  readonly recursive?: boolean;
  /**
   * With `recursive`: remove destination files that the source lacks. Excluded files are kept, and so are shares that
   * the destination node made itself.
   */
  readonly delete?: boolean;
  /** With `recursive`: globs for the files and folders to leave alone at both ends. */
  readonly exclude?: readonly string[];
  /** A local file or folder that matches the destination's current content. Only the changed values are then sent. */
  readonly base?: string;
  /** Globs for tensor names. From each safetensors file, only the matching tensors are copied. */
  readonly tensors?: readonly string[];
  /** Free a destination file's old content before copying, so that there need not be room for both old and new. */
  readonly inPlace?: boolean;
  /** Plan the copy, and change nothing. */
  readonly dryRun?: boolean;
  /** The kind of memory to use on a destination node. By default, a replaced file keeps its kind of memory. */
  readonly memory?: string;
  readonly transport?: string;
  readonly compress?: 'auto' | boolean;
  readonly signal?: AbortSignal;
  onProgress?(progress: FileProgress): void;
  /** Called with warnings, such as that a malformed safetensors file was copied as plain bytes. */
  onNote?(text: string): void;
}

export interface Job extends FileCopyOptions {
  readonly node: FarbufNode;
  readonly source: string;
  readonly destination: string;
  readonly signal: AbortSignal;
  /** The local files that this copy has opened. They are closed when the copy ends. */
  readonly inputs: InputFile[];
  readonly traffic: { wireBytes: number };
  /** When `files.copy` was called, by `performance.now()`. */
  readonly start: number;
}

/** Reports the start of a phase to `onProgress`. Returns a function that reports further bytes as done. */
export function startPhase({ onProgress }: Job, phase: FileProgress['phase'], total: number): (bytes: number) => void {
  let bytes = 0;
  onProgress?.({ phase, bytes, total });
  return (more) => onProgress?.({ phase, bytes: (bytes += more), total });
}
