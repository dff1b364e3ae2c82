/** One kind of memory and what can reach it. */
export interface MemoryKind {
  /** What users write, such as `host` or `cuda:0`. */
  readonly name: string;
  /** Bytes on the device. */
  readonly capacity: number;
  /** The CPU can load and store at an allocation's `address`. */
  readonly cpu: boolean;
  /** PCIe crossings between this memory and the host's, or null if unknown. */
  readonly pcieLegs: number | null;
  /** The type of handle that its C table exports to other processes of this host, such as `cuda-ipc`. */
  readonly handle?: string;
  /** Equal in all processes that see the same physical device. */
  readonly deviceId?: string;
  /** The device's PCI address. */
  readonly busId?: string;
  /** Set if the provider's `read` and `write` copy through their own host buffer. Receipts count that copy. */
  readonly bounces?: boolean;
  /**
   * A `cpu` kind, listed earlier by the same provider, that the device can copy to and from directly. For local copies,
   * `read` and `write` then get that memory itself as `host`, with no staging.
   */
  readonly reaches?: string;
  /** Using it claims a device that serves one process at a time. `doctor` therefore tries no copies with it. */
  readonly exclusive?: boolean;
  readonly dlpack?: { readonly deviceType: number; readonly deviceId: number };
}

/** A kind that this node could have. A request for it is told how to get it. */
export interface MissingMemory {
  readonly name: string;
  readonly fix: string;
}

export interface Allocation {
  /** Needed for memory that the CPU or a C table reaches. */
  readonly address?: bigint;
  /** Shared memory that begins at `address`, for other processes of this host to map. */
  readonly fd?: number;
  /** `fd` stays open until `free`, so the engine needs no duplicate of it. */
  readonly keepsFd?: boolean;
  /**
   * Instead of `fd`, for a page-aligned part of a larger shared file. `free` then waits until other processes unmap it.
   */
  readonly arena?: { readonly fd: number; readonly offset: number };
  /** A dma-buf over a range, for other devices. The range begins `offset` bytes into it; the caller closes it. */
  dmabuf?(offset: number, length: number): { fd: number; offset: number };
  /** `address` is one that the kernel's peer-memory clients, such as nvidia_peermem, can open to a NIC. */
  readonly peerMemory?: boolean;
  /** Makes what other devices wrote visible to this one. Absent where the device orders such writes by itself. */
  readonly flush?: () => Promise<void>;
  /** Called once, when nothing can touch the memory any more. */
  free(): void | Promise<void>;
}

/** Memory that another process or API allocated. */
export interface ForeignMemory {
  /** `fd`, `address`, or a kind's `handle`. */
  readonly type: string;
  /** With the type `address`: memory of this process, which the caller keeps allocated until the region is freed. */
  readonly address?: bigint;
  /** No copy may write to it. */
  readonly readOnly?: boolean;
  /** Other processes cannot map it by its kind's `handle`. */
  readonly unmappable?: boolean;
  readonly handle?: Uint8Array;
  /** Stays the caller's to close. */
  readonly fd?: number;
  /** For memory that is several allocations laid end to end. The descriptors stay the caller's. */
  readonly segments?: readonly { readonly fd: number; readonly size: number }[];
  readonly offset?: number;
  readonly size: number;
  /**
   * A dma-buf from the process that allocated the memory, which begins at `offset`. The caller closes the descriptor.
   */
  readonly dmabuf?: { readonly fd: number; readonly offset: number };
}

/** Pieces as pairs: offset, length, offset, length... */
export type Extents = Float64Array;

/** A Node-API external that holds a `farbuf_memory` (farbuf.h). */
export type NativeTable = object;

/**
 * Allocates memory and moves it to and from the host; every transport can then carry it. A kind is reached through
 * its `table` if it has one, else by the CPU if it is `cpu`, else through `read` and `write`.
 */
export interface MemoryProvider<A extends Allocation = Allocation> {
  readonly name: string;
  kinds(): readonly MemoryKind[];
  /** At least one byte, zeroed. Throws a FarbufError with the code OUT_OF_MEMORY when there is no room. */
  allocate(kind: string, size: number): A | Promise<A>;
  /** Bytes that could be allocated now, so that a peer can check before it sends. */
  available?(kind: string): number;
  adopt?(kind: string, foreign: ForeignMemory): A | Promise<A>;
  /** How a client process maps an allocation that has no `fd`. Descriptors stay the provider's. */
  export?(kind: string, allocation: Allocation, size: number): ForeignMemory | Promise<ForeignMemory>;
  table?(kind: string): NativeTable | undefined;
  /** Packs the extents into `host`, which is valid only until the call has settled. */
  read?(allocation: A, extents: Extents, host: Uint8Array): void | Promise<void>;
  /** Spreads `host` over the extents, and settles once the device can see the bytes. */
  write?(allocation: A, extents: Extents, host: Uint8Array): void | Promise<void>;
  close?(): void | Promise<void>;
}

/** Page-aligned, zeroed host memory that other processes can map: a base for providers of unified or pinned memory. */
export interface HostPages {
  allocate(size: number): Promise<Allocation & { readonly address: bigint; readonly fd: number }>;
  /** Bytes that could be allocated now. */
  available(): number;
  /** Maps shared memory that someone else made. */
  map(fd: number, offset: number, size: number): Allocation & { readonly address: bigint };
}

/** A device that must be told of host pages before it can address them, such as an RDMA port. */
export interface PageUser {
  /** Offers mapped, page-aligned memory. Returns the call that withdraws it, which must settle before it is unmapped. */
  expose(address: bigint, size: number): () => void | Promise<void>;
}
