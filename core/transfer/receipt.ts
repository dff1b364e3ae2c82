import type { Placement, Registration } from '../contracts/transport.js';
import type { Hello } from '../peers/calls.js';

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
  /** How many times the payload was copied into a host buffer, at both ends together. Socket buffers do not count. */
  readonly hostCopies: number;
  /** How many times the payload crossed PCIe, counting the GPUs and NICs at both ends. Null if unknown. */
  readonly pcieCrossings: number | null;
  /** The codec that compressed some of the payload, or null. */
  readonly codec: string | null;
  readonly encrypted: boolean;
  /** How the memory at each end was registered with its NIC, on an RDMA path. */
  readonly registration?: { readonly source: Registration; readonly destination: Registration };
  /** The ports that carried the copy, on an RDMA path where either end has more than one. */
  readonly placement?: Placement;
  /** Each faster path, and why it was not taken. */
  readonly rejected: readonly Rejection[];
}

export interface Receipt {
  readonly bytes: number;
  /** The payload's size after compression, without headers. */
  readonly wireBytes: number;
  readonly path: Path;
}

/** @internal The name that receipts give to the codec in native/payload/float_codec.h. */
export const CODEC = 'float-1';

/** The path that a copy took. `saved` is the number of bytes that compression saved. */
export type Moved = Path & { readonly saved?: number };

/** @internal */
export const LOCAL_PATH = { transport: 'local', codec: null, encrypted: false } as const;

/** Fills in the fields that a peer on an older release leaves out of a path. */
export function pathFromPeer(path: Omit<Moved, 'codec' | 'encrypted'> & Partial<Moved>, peer: Hello): Moved {
  // Older releases do not report `encrypted`, and `tls` is their only built-in transport that encrypts.
  const encrypted = path.encrypted ?? (peer.engineEncrypts === undefined && path.transport === 'tls');
  return { ...path, codec: path.codec ?? null, encrypted };
}

export interface PathOptions {
  /** Use only this transport, and fail if it cannot carry the copy. */
  transport?: string;
  /** Refuse any path that stages the payload through a host buffer. */
  zeroCopy?: boolean;
  /** Compress floating-point data on the wire. The default is the setting `compress`. */
  compress?: 'auto' | boolean;
}
