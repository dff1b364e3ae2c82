import type { Registration } from '../contracts/transport.js';

export interface Rejection {
  readonly transport: string;
  readonly reason: string;
  readonly fix: string;
}

/** @internal The prefix of a rejection's reason when the path was tried and failed. */
export const FAILED = 'it failed: ';

/** Whether a path was rejected because it failed, rather than because it does not apply. */
export function isFailure({ reason }: Rejection): boolean {
  return reason.startsWith(FAILED);
}

export interface Path {
  /** A transport's name, or `local` for a copy within one process. */
  readonly transport: string;
  /**
   * How often the payload was copied into one of farbuf's host buffers, at both ends together. Socket buffers do not
   * count.
   */
  readonly hostCopies: number;
  /** How often the payload crossed PCIe, counting the GPUs and NICs at both ends. Null if unknown. */
  readonly pcieCrossings: number | null;
  /** How the NICs reached the memory at each end, on an RDMA path. */
  readonly registration?: { readonly source: Registration; readonly destination: Registration };
  /** Each faster path, and why it was not taken. */
  readonly rejected: readonly Rejection[];
}

export interface Receipt {
  readonly bytes: number;
  readonly path: Path;
}

export interface PathOptions {
  /** Use only this transport, and fail if it cannot carry the copy. */
  transport?: string;
  /** Refuse a path with host copies. */
  zeroCopy?: boolean;
}
