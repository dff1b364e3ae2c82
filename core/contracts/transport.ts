import type { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import type { Channel } from './gpu-driver.js';
import type { Allocation, Extents, MemoryKind, NativeTable } from './memory-provider.js';
import type { Json } from './plugin.js';

/** A transport's fixed properties. The planner ranks and filters transports by them. */
export interface TransportCapabilities {
  /**
   * A direct link moves bytes between two regions by itself. A stream link carries ordered bytes. On a message link,
   * the receiver posts its buffers before the sender sends, and messages can be lost.
   */
  readonly sort: 'direct' | 'stream' | 'message';
  /** `host` means that the transport connects only processes of one user on one machine. */
  readonly scope: 'host' | 'network';
  /** A rough figure, used only to rank transports. */
  readonly bytesPerSecond: number;
  readonly encrypted?: boolean;
  /** For mapping links, the type of IPC handle that the source must have: `fd`, or a `MemoryKind.handle` value. */
  readonly maps?: string;
  /** Set if the transport supports channels, which means that its one-sided links implement `Move.launch`. */
  readonly channels?: boolean;
  /** Set if GPUs drive the NIC. Names the CPU-driven transport on that NIC, so that `bench` can compare the two. */
  readonly postedByCpu?: string;
  /** Set if killing a process with an open link can harm the device. `plugin test` then closes the node cleanly. */
  readonly harmedByKill?: boolean;
}

export interface PeerInfo {
  readonly name: string;
  readonly sameHost: boolean;
}

export interface Route {
  readonly peer: PeerInfo;
  /** The direction as this node sees it: `write` sends to the peer, and `read` fetches from it. */
  readonly op: 'read' | 'write';
  readonly source: MemoryKind;
  readonly destination: MemoryKind;
  readonly bytes: number;
  readonly pieces: number;
}

export interface Refusal {
  readonly reason: string;
  readonly fix: string;
}

export interface LinkLimit extends Refusal {
  readonly bytesPerSecond: number;
}

/** A transport that is unavailable on this machine. A copy that asks for it fails with this reason. */
export interface MissingTransport extends Refusal {
  readonly name: string;
}

/** Passed to `connect`. Both ends run `connect` at the same time, and must call these methods in the same order. */
export interface LinkSetup {
  readonly peer: PeerInfo;
  /** Exactly one end is the client. */
  readonly role: 'client' | 'server';
  /** How many parallel streams to use for large copies. The number is the same at both ends. */
  readonly streams: number;
  /** The kind of memory at each end of the copy that needs this link. Set only at the end that started the copy. */
  readonly wantedFor?: { readonly ours: string; readonly theirs: string };
  /** Aborted when the other end fails or takes too long. */
  readonly signal: AbortSignal;
  /** Sends a value over the authenticated connection, and returns the value that the other end sent. */
  exchange<T extends Json>(mine: T): Promise<T>;
  /** Calls `OneSidedLink.answer` at the peer's end of the link. `ask` works for as long as the link is open. */
  ask(question: Json): Promise<Json>;
  /** Opens authenticated TCP connections to the peer. They are in the same order at both ends. */
  sockets(count: number): Promise<Socket[]>;
  /** Like `sockets`, but encrypted with TLS 1.3. Each connection has its own key. */
  encryptedSockets(count: number): Promise<Duplex[]>;
  /** Opens a complete stream link over TLS 1.3. The engine encrypts it, or JavaScript does if the peer is too old. */
  encryptedLink(): Promise<StreamLink>;
  /** Like `sockets`, but returns Unix sockets. Both ends must be on one host. */
  localSockets(count: number): Promise<Socket[]>;
  /** Opens an authenticated TCP connection between two IP addresses. On a timeout, both ends get undefined. */
  socketBetween(ours: string, theirs: string, timeoutMs: number): Promise<Socket | undefined>;
  /** Derives a 32-byte secret that only the two ends know. It differs for each link and label. */
  secret(label: string): Uint8Array;
}

/** A link made of ordered byte streams. The engine handles reads, writes, staging, striping, deadlines and fences. */
export interface StreamLink {
  readonly type: 'stream';
  /**
   * The first stream carries requests and small copies, and the others (at least one) carry large copies. The engine
   * takes over plain sockets. For any other stream, JavaScript passes the bytes to and from the engine.
   */
  readonly streams: readonly Duplex[];
  close?(): void | Promise<void>;
}

/** A direct link on which the engine maps the source into the destination's process and copies there. */
export interface MappingLink {
  readonly type: 'mapping';
  /** The two sockets that `localSockets(2)` returned. */
  readonly sockets: readonly Socket[];
  /** The kind of memory whose provider opens the peer's IPC handles. Leave it unset if they are file descriptors. */
  readonly memory?: string;
  close?(): void | Promise<void>;
}

/**
 * A link made of send/receive queues. The engine splits copies into messages, and handles flow control, staging,
 * striping over the queues, loss detection and fences.
 */
export interface MessageLink {
  readonly type: 'message';
  /** Carries requests and flow-control credit. Open it with `LinkSetup.sockets`. */
  readonly socket: Socket;
  /** A lower-latency socket, from `socketBetween`, on which credit is also sent. The link survives its failure. */
  readonly shortcut?: Socket;
  /** The link's measured top rate, and what limits it. The planner prefers any transport that is rated faster. */
  readonly limit?: LinkLimit;
  /** Pointers to connected `farbuf_queue` structs (farbuf.h), in the same order at both ends. */
  readonly queues: readonly NativeTable[];
  close?(): void | Promise<void>;
}

/** The part of one allocation that a view spans, from the view's first byte in that allocation to its last. */
export interface MemoryRange {
  readonly memory: MemoryKind;
  readonly allocation: Allocation;
  readonly offset: number;
  readonly length: number;
  /** The size of the whole allocation, not just of this range. */
  readonly size: number;
  /**
   * Registers `release` to run before the allocation is freed, for example to drop a cached NIC registration. Returns a
   * function that removes the callback.
   */
  beforeFree(release: () => Promise<void>): () => void;
}

/** How a device was given access to one end's memory, for the receipt. */
export interface Registration {
  /** The registration method, such as `host`, `dma-buf` or `peermem`. */
  readonly route: string;
  /** Why a better registration method was not used. */
  readonly reason?: string;
  /** Why an RDMA memory window could not be used for a lease, which then needed its own registration. */
  readonly noWindow?: string;
}

/** The NIC ports that carried a copy. */
export interface Placement {
  readonly ports: { readonly source: string; readonly destination: string }[];
  /** Why the copy did not use the ports nearest to the memory, at either end. Unset if it did use them. */
  readonly reason?: string;
  readonly fix?: string;
}

/** The share that a grant is for. */
export interface GrantedShare {
  /** The share's id. The peer sees the same id as `Move.share.id`. */
  readonly id: string;
  readonly lease: boolean;
  readonly pieces: number;
  /** Returns the share's pieces. Offsets count from the start of the granted ranges, joined end to end. */
  extents(): Extents;
}

export interface Grant {
  readonly registration?: Registration;
  /** The access key to the granted memory. The peer receives it as `Move.key`. */
  readonly key: Json;
  /** Revokes the key, and settles once no transfer that uses it can touch the memory. */
  revoke(): void | Promise<void>;
  /** A `farbuf_grant` (farbuf.h). It lets the engine revoke an expired lease's key even while JavaScript is blocked. */
  readonly table?: NativeTable;
}

/** An access key that the engine caches. It is encoded for the link's `poster`. */
export interface KeptKey {
  readonly words: BigUint64Array;
  readonly registration?: Registration;
}

/** The key to a local allocation, or to its registered parts. It replaces any key cached for that allocation. */
export interface KeptLocalKey extends KeptKey {
  /**
   * Registers `withdraw`, which removes the key from the engine's cache. The link must call and await `withdraw` before
   * invalidating the key. Returns a function that unregisters `withdraw`.
   */
  beforeEnd(withdraw: () => Promise<void>): () => void;
}

/** A view's pieces in compact form, for a device that reads index tables by itself. */
export interface Runs {
  /**
   * Six numbers for each run: offset, piece size, stride, count, and the start and end of the run's byte range.
   * If `count` is above 1, the run uses the next `count` entries of `indices`. A piece is at `offset + index * stride`.
   */
  readonly table: Float64Array;
  readonly indices: Uint32Array;
}

/** One copy on a one-sided link. Offsets treat each side's memory ranges as one buffer, joined end to end. */
export interface Move {
  readonly op: 'read' | 'write';
  readonly ranges: readonly MemoryRange[];
  readonly local: Extents;
  /** The share's id, and its kind of memory. */
  readonly share: { readonly id: string; readonly memory: string };
  readonly key: Json;
  readonly remote: Extents;
  /** Returns the pieces as runs. This avoids building the `local` and `remote` lists, which are computed lazily. */
  runs(): { readonly local: Runs; readonly remote: Runs };
  /**
   * Set if the user's GPU kernels do the writing, in which case the link copies nothing itself. Call `launch` with a
   * channel that lets the kernels write from the single local extent to the single remote extent.
   */
  readonly launch?: (channel: Channel) => void;
  readonly signal: AbortSignal;
  /** Call this whenever bytes have moved, so that the copy does not time out as stalled. */
  progress(): void;
  /** Adds details to the receipt. `remote` overrides `Grant.registration`. Call `report` before `keep`. */
  report(facts: { readonly remote?: Registration; readonly placement?: Placement }): void;
  /**
   * Caches this move's keys. The engine then runs later copies between the same regions and the same share without
   * calling `move`. Call `keep` after a successful move, if the link has a `poster`. `remote` is `Move.key`, encoded
   * for the poster. `local` has one key for each entry of `ranges`.
   */
  readonly keep?: (remote: BigUint64Array, local: readonly KeptLocalKey[]) => void;
}

/** A direct link whose initiator moves the bytes with no help from the owner, as RDMA does. */
export interface OneSidedLink {
  readonly type: 'one-sided';
  /** A `farbuf_poster` (farbuf.h). It lets the engine start copies without `move`. `close` must stop the poster. */
  readonly poster?: NativeTable;
  /**
   * Issues an access key. Runs on the share's owner, once for each share that the peer uses. The core always passes
   * `share`, although the type marks it optional.
   */
  grant(ranges: readonly MemoryRange[], access: 'read' | 'write', share?: GrantedShare): Grant | Promise<Grant>;
  /** Answers the peer's `LinkSetup.ask`. The question comes from the wire and has not been validated. */
  answer?(question: Json): Promise<Json>;
  /**
   * Resolves when every byte is in place. Even after an abort, the promise must not settle while bytes can still move.
   * - If the move fails before any byte has moved, reject with NO_PATH.
   * - After an abort, set `fenced: true` on the error if the peer acknowledged every byte that was sent.
   * - After any other failure, the core replaces the link and retries. Reject with PEER_LOST if something other than
   *   this move broke the link.
   */
  move(move: Move): Promise<Registration | void>;
  close?(): void | Promise<void>;
}

export type Link = StreamLink | MappingLink | MessageLink | OneSidedLink;

export interface Transport {
  readonly name: string;
  readonly capabilities: TransportCapabilities;
  /** Refuses a copy for a reason that the capabilities cannot express. */
  refuse?(route: Route): Refusal | undefined;
  /** Like `refuse`, but only advice: it is ignored if the copy names this transport. */
  unsuited?(route: Route): Refusal | undefined;
  /** The versions of the vendor libraries that the transport uses, by name. A peer's `doctor` reads them. */
  readonly versions?: Readonly<Record<string, string>>;
  connect(setup: LinkSetup): Promise<Link>;
  close?(): void | Promise<void>;
}
