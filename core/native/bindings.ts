// The engine addon's functions, as native/bindings/engine defines them.
import type { Runs } from '../contracts/transport.js';
import type { NativeTable } from '../contracts/memory-provider.js';
import type { FarbufError } from '../errors.js';
import { loadAddon } from './addon.js';

declare const brand: unique symbol;
type Handle<Name> = { readonly [brand]: Name };

/** A list of pieces: either addresses in local regions, or offsets in a share. The latter is called a selection. */
export type Layout = Handle<'layout'>;
export type LayersHandle = Handle<'layers'>;
export type MemoryHandle = Handle<'memory'>;
export type NativeOneSidedLink = Handle<'one-sided link'>;
export type NativeGrant = Handle<'grant'>;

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
  readonly kind: 'settled' | 'notified' | 'closed' | 'undelivered';
  readonly ticket: number;
  readonly error?: FarbufError;
  readonly fenced: boolean;
  readonly data: Buffer;
  /** How many bytes compression saved. */
  readonly saved: number;
  readonly region?: NativeRegion;
}

/** Identifies a notification, so that the peer delivers it only once even if it is resent. */
export interface NotificationId {
  readonly origin: bigint;
  readonly sequence: number;
}

/** The newest version of the data protocol. */
export const DATA_VERSION = 2;

export interface LinkOptions {
  readonly version: number;
  readonly pumped: boolean;
  readonly loopback: boolean;
  readonly compresses: boolean;
  /** A number that identifies the peer. All links of one session have the same number. */
  readonly peer: number;
}

/** Indices into `NativeEngine.work`. Times are in milliseconds; `elapsed` is how much of `timeout` has passed. */
export const WORK = { ticket: 0, link: 1, timeout: 2, elapsed: 3, stall: 4, fence: 5, compression: 6 } as const;

/**
 * Which copies a route serves, compared with the copy that it was planned for. `sameClass` means those whose byte and
 * piece counts round down to the same powers of two.
 */
export const SIZES = { any: 0, sameClass: 1, exact: 2 } as const;

type Transfer = [share: bigint, selection: Layout, local: Layout, writes: boolean, zeroCopy: boolean];
type OnRoute = [...Transfer, farSide: number, transport: string | undefined];

/** Counts the reads and writes that a link has served for the peer. */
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

export interface NativeDirectCopies {
  readonly table: bigint;
  defineLocal(id: number, layout: Layout): void;
  defineRemote(id: number, selection: Layout, share: bigint, farSide: number, writable: boolean, name: string): void;
  forget(id: number): void;
  close(): void;
}

/** The engine duplicates the descriptors that it is given, so the caller still closes its own. */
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
    borrowsFd?: boolean,
  ): NativeRegion;
  restrict(region: NativeRegion['handle'], readOnly: boolean, mappable: boolean): void;
  retire(region: NativeRegion['handle'], fenced: number): void;
  share(id: bigint, layout: Layout, writable: boolean): void;
  /** Makes a share a lease. If the lease expires, the engine fences the share and then settles the ticket `expired`. */
  lease(id: bigint, ttlMs: number, expired: number): void;
  renew(id: bigint): boolean;
  revoke(id: bigint, fenced: number): void;

  openStreamLink(link: number, fds: number[], options: LinkOptions): void;
  /** Starts a TLS handshake on each socket. Once `connected` resolves, pass `pipes` to `openEncryptedLink`. */
  encrypt(
    fds: number[],
    keys: Uint8Array[],
    isClient: boolean,
    timeoutMs: number,
  ): { pipes: object; connected: Promise<void> };
  openEncryptedLink(link: number, pipes: object, options: LinkOptions): void;
  /** If a peer's region is on a device in `siblings`, it is mapped through that device. Otherwise `opener` is used. */
  openMappingLink(
    link: number,
    fds: number[],
    opener: MemoryHandle,
    options: LinkOptions,
    siblings: MemoryHandle[],
  ): void;
  openMessageLink(link: number, fds: number[], queues: readonly NativeTable[], options: LinkOptions): void;
  openOneSidedLink(link: number, poster: NativeTable): NativeOneSidedLink;
  /** Caches the RDMA key to a peer's share. `layout` says where the share lies in the memory that the key covers. */
  keepRemoteKey(link: NativeOneSidedLink, share: bigint, layout: Layout, words: BigUint64Array): void;
  keepLocalKey(link: NativeOneSidedLink, region: number, writes: boolean, words: BigUint64Array): void;
  /** Drops a cached local RDMA key and stops the copies that use it. The ticket `unused` settles once they end. */
  withdrawLocalKey(link: NativeOneSidedLink, region: number, writes: boolean, unused: number): void;
  notifyOn(link: NativeOneSidedLink, notifier: number): void;
  hasMoves(link: NativeOneSidedLink): boolean;
  /** After a link has closed, tells the engine whether the peer confirmed that its end has stopped too. */
  reportPeer(link: NativeOneSidedLink, stopped: boolean): void;
  /** Registers a key that was granted to a peer, so that fencing the share also revokes it. `endGrant` undoes this. */
  addGrant(share: bigint, grant: NativeTable): NativeGrant;
  endGrant(grant: NativeGrant): void;
  openHeartbeat(link: number, fd: number, intervalMs: number, timeoutMs: number): void;
  closeLink(link: number, reason: string): void;
  counters(link: number): LinkCounters;
  /** Counts the notifications attached to copies, as [sent, confirmed by the peer]. Both are 0 on a closed link. */
  notificationCounts(link: number): Float64Array;
  /** Milliseconds since this node last used the link, or 0 while this node has work in flight on the link. */
  unusedMs(link: number): number;
  addRoute(
    ...args: [...OnRoute, route: { id: number; link: number; sizes: number; lifeMs: number; description: string }]
  ): void;
  removeRoute(id: number): void;

  /** The ticket, link and deadlines of the next operation (see WORK). Fill it in before each of the calls below. */
  readonly work: Float64Array;
  /**
   * Starts a read or a write. On a message link, the outcome's `data[0]` is how many host copies the transfer needs. If
   * it needs any and `zeroCopy` is set, the engine moves nothing and only reports that number.
   */
  transfer(...args: Transfer): void;
  /** Starts a copy on a stored route and returns the route's id. Returns 0 if the copy has no route or is invalid. */
  transferOnRoute(...args: [...OnRoute, notification: Uint8Array | undefined]): number;
  /** Lets other threads start copies without JavaScript. Those copies use the timeouts now in `this.work`. */
  openDirectCopies(): NativeDirectCopies;
  checksumRemote(share: bigint, selection: Layout): void;
  map(share: bigint, selection: Layout, writable: boolean): void;
  /**
   * Sends a notification. `endsCopy` means that it is the last step of a copy. Such a send succeeds without waiting for
   * the peer's confirmation. If no confirmation comes, the engine reports the notification as undelivered.
   */
  notify(message: Uint8Array, endsCopy: boolean, resent?: NotificationId): void;
  copy(from: Layout, to: Layout): void;
  checksum(layout: Layout): void;

  cancel(link: number, ticket: number): void;
  isBusy(): boolean;

  /**
   * Removes and returns the pending events. A bare number is the ticket of work that succeeded with nothing to report.
   * With `expected`, the call first spins briefly until an event arrives.
   */
  takeEvents(expected: boolean): (number | Outcome | ScriptCall)[];
  close(): Promise<void>;
}

interface Bindings {
  createEngine(wake: () => void, pollMicroseconds: number): NativeEngine;
  canEncrypt(): boolean;

  whole(region: NativeRegion['handle']): Layout;
  range(offset: number, length: number): Layout;
  pages(base: Layout, offset: number, size: number, stride: number, indices: Uint32Array): Layout;
  layers(parts: Layout[]): LayersHandle;
  pagesOfLayers(layers: LayersHandle, offset: number, size: number, stride: number, indices: Uint32Array): Layout;
  concat(parts: Layout[]): Layout;
  select(base: Layout, selection: Layout): Layout;
  slice(base: Layout, offset: number, length: number): Layout;
  size(layout: Layout): number;
  pieces(layout: Layout): number;
  overlapsItself(layout: Layout): boolean;
  overlap(a: Layout, b: Layout): boolean;
  extents(selection: Layout): Float64Array;
  runs(selection: Layout): Runs;
  /** Finds the range that a layout spans in each region. `ranges` has triples: region id, offset, length. */
  spanned(layout: Layout): { ranges: Float64Array; selection: Layout };
  /** How long the NIC gets to finish a cancelled one-sided copy. After that, the link is broken to stop the copy. */
  drainMs(): number;
  encode(selection: Layout): Buffer;
  decode(bytes: Uint8Array): Layout;

  allocatePages(size: number): Promise<NativePages>;
  mapPages(fd: number, size: number): NativePages;
  releasePages(pages: NativePages['handle']): Promise<void>;
  bufferOver(address: bigint, length: number): ArrayBuffer;
  detach(buffer: ArrayBuffer): void;
  addressOf(bytes: Uint8Array): bigint;
  duplicate(fd: number): number;
  /** Closes a descriptor. In a worker thread, Node's own close would warn about a descriptor that Node did not open. */
  close(fd: number): void;
  socketPair(): Float64Array & [number, number];
  peerUser(socket: number): number;
  /** Sends a descriptor over a Unix socket, attached to one byte of data. */
  sendDescriptor(socket: number, byte: number, fd: number): void;
  /** Returns the next descriptor that was received on a Unix socket, or undefined if none is waiting. */
  receiveDescriptor(socket: number): number | undefined;
  /**
   * Returns the descriptor of the shared memory behind a region (-1 if there is none) and the region's offset in it.
   * The region still owns the descriptor.
   */
  fileOf(region: NativeRegion['handle']): Float64Array;
  /** Pins the process's threads to `cpus`. Returns whether its memory could be bound to the NUMA node too. */
  bindToNumaNode(node: number, cpus: Uint32Array): boolean;
  makeDelta(before: Uint8Array, after: Uint8Array, most: number): Buffer | undefined;
  applyDelta(values: Uint8Array, delta: Uint8Array): void;
  isStaged(from: MemoryHandle, to: MemoryHandle): boolean;
  copyCeiling(from: Layout, to: Layout, ms: number): Promise<number>;
  socketCeiling(size: number, streams: number, ms: number): Promise<number>;
}

let bindings: Bindings | undefined;

export function native(): Bindings {
  return (bindings ??= loadAddon<Bindings>('engine'));
}
