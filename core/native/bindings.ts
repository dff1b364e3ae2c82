// The engine addon's functions, as native/bindings/engine defines them.
import type { Runs } from '../contracts/transport.js';
import type { NativeTable } from '../contracts/memory-provider.js';
import type { FarbufError } from '../errors.js';
import { loadAddon } from './addon.js';

declare const brand: unique symbol;
type Handle<Name> = { readonly [brand]: Name };

/** Pieces of local regions or, as a selection, positions in a share. */
export type Layout = Handle<'layout'>;
export type MemoryHandle = Handle<'memory'>;

export interface NativeRegion {
  readonly handle: Handle<'region'>;
  readonly id: number;
  readonly address: bigint;
}

export interface NativePages {
  readonly handle: Handle<'pages'>;
  readonly address: bigint;
  readonly fd: number;
}

export interface Outcome {
  readonly kind: 'settled' | 'notified' | 'closed';
  readonly ticket: number;
  readonly error?: FarbufError;
  readonly fenced: boolean;
  readonly data: Buffer;
  readonly region?: NativeRegion;
}

/** What a link has done at the peer's request. */
export interface LinkCounters {
  bytesRead: number;
  bytesWritten: number;
  failures: number;
  inProgress: number;
}

export interface ScriptCall {
  readonly kind: 'read' | 'write';
  readonly id: number;
  readonly region: number;
  readonly extents: Float64Array;
  readonly buffer: ArrayBuffer;
}

/** Descriptors are duplicated: the caller still closes its own. */
export interface NativeEngine {
  hostMemory(apart?: boolean): MemoryHandle;
  scriptMemory(reached?: MemoryHandle): MemoryHandle;
  tableMemory(table: NativeTable): MemoryHandle;
  answer(call: number, failure?: string): void;
  addRegion(
    memory: MemoryHandle,
    address: bigint,
    size: number,
    fd: number | undefined,
    released: number,
    arenaOffset?: number,
  ): NativeRegion;
  retire(region: NativeRegion['handle'], fenced: number): void;
  share(id: bigint, layout: Layout, writable: boolean): void;
  revoke(id: bigint, fenced: number, expired: boolean): void;

  openStreamLink(link: number, fds: number[]): void;
  openMappingLink(link: number, fds: number[], opener: MemoryHandle): void;
  openMessageLink(link: number, fds: number[], queues: readonly NativeTable[]): void;
  openHeartbeat(link: number, fd: number, intervalMs: number, timeoutMs: number): void;
  closeLink(link: number, reason: string): void;
  counters(link: number): LinkCounters;
  idleMs(link: number, ticket: number): number;

  /** On a message link the outcome's data is the count of host copies. With `zeroCopy`, nothing moved unless that is 0. */
  write(link: number, ticket: number, share: bigint, selection: Layout, local: Layout, zeroCopy?: boolean): void;
  read(link: number, ticket: number, share: bigint, selection: Layout, local: Layout, zeroCopy?: boolean): void;
  checksumRemote(link: number, ticket: number, share: bigint, selection: Layout): void;
  map(link: number, ticket: number, share: bigint, selection: Layout, writable: boolean): void;
  notify(link: number, ticket: number, message: Uint8Array): void;
  copy(ticket: number, from: Layout, to: Layout): void;
  checksum(ticket: number, layout: Layout): void;
  cancel(link: number, ticket: number): void;

  /** A bare number is a ticket that settled with nothing to report. */
  /** With `expected`, it first polls for one. */
  takeEvents(expected: boolean): (number | Outcome | ScriptCall)[];
  close(): Promise<void>;
}

interface Bindings {
  createEngine(wake: () => void, pollMicroseconds: number): NativeEngine;

  whole(region: NativeRegion['handle']): Layout;
  range(offset: number, length: number): Layout;
  pages(offset: number, size: number, stride: number, indices: Uint32Array): Layout;
  concat(parts: Layout[]): Layout;
  select(base: Layout, selection: Layout): Layout;
  slice(base: Layout, offset: number, length: number): Layout;
  size(layout: Layout): number;
  pieces(layout: Layout): number;
  overlapsItself(layout: Layout): boolean;
  overlap(a: Layout, b: Layout): boolean;
  extents(selection: Layout): Float64Array;
  runs(selection: Layout): Runs;
  /** `ranges` holds a region's id, an offset and a length for each region. */
  spanned(layout: Layout): { ranges: Float64Array; selection: Layout };
  encode(selection: Layout): Buffer;
  decode(bytes: Uint8Array): Layout;

  allocatePages(size: number): Promise<NativePages>;
  mapPages(fd: number, size: number): NativePages;
  releasePages(pages: NativePages['handle']): Promise<void>;
  bufferOver(address: bigint, length: number): ArrayBuffer;
  detach(buffer: ArrayBuffer): void;
  addressOf(bytes: Uint8Array): bigint;
  duplicate(fd: number): number;
  /** Node's own close warns, in a worker, of a descriptor that it did not open. */
  close(fd: number): void;
  socketPair(): Float64Array;
  peerUser(socket: number): number;
  /** Sends one byte, and the descriptor with it. */
  sendDescriptor(socket: number, byte: number, fd: number): void;
  /** The next descriptor that has arrived, if any has. */
  receiveDescriptor(socket: number): number | undefined;
  /** The shared memory that holds a region, and where. The descriptor stays the region's; it is -1 if there is none. */
  fileOf(region: NativeRegion['handle']): Float64Array;
  /** Whether memory was bound too. */
  bindToNumaNode(node: number, cpus: Uint32Array): boolean;
  isStaged(from: MemoryHandle, to: MemoryHandle): boolean;
  copyCeiling(from: Layout, to: Layout, ms: number): Promise<number>;
  socketCeiling(size: number, streams: number, ms: number): Promise<number>;
}

let bindings: Bindings | undefined;

export function native(): Bindings {
  return (bindings ??= loadAddon<Bindings>('engine'));
}
