/** One kind of memory and what can reach it. */
export interface MemoryKind {
  /** What users write, such as `host` or `cuda:0`. */
  readonly name: string;
  /** The device's total memory, in bytes. */
  readonly capacity: number;
  /** The CPU can load and store at an allocation's `address`. */
  readonly cpu: boolean;
  /** PCIe crossings between this memory and the host's, or null if unknown. */
  readonly pcieLegs: number | null;
  /** The type of handle that its C table exports to other processes of this host, such as `cuda-ipc`. */
  readonly handle?: string;
  /** Identifies the physical device. It is the same in every process that sees the device. */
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
  /** Set if using this memory claims a device that serves one process at a time. `doctor` tries no copies with it. */
  readonly exclusive?: boolean;
  readonly dlpack?: { readonly deviceType: number; readonly deviceId: number };
}

/** A kind of memory that is not configured on this node. A request for it fails with `fix` as the advice. */
export interface MissingMemory {
  readonly name: string;
  readonly fix: string;
}

export interface Allocation {
  /** The start address. Required if the CPU or a C table accesses the memory. */
  readonly address?: bigint;
  /** A descriptor of the shared memory that begins at `address`, so that other processes of this host can map it. */
  readonly fd?: number;
  /** `fd` stays open until `free`, so the engine needs no duplicate of it. */
  readonly keepsFd?: boolean;
  /**
   * Set this instead of `fd` if the allocation is a page-aligned part of a larger shared file. `free` is then not
   * called until other processes have unmapped the allocation.
   */
  readonly arena?: { readonly fd: number; readonly offset: number };
  /** Exports a range as a dma-buf for other devices. The range begins `offset` bytes in. The caller closes `fd`. */
  dmabuf?(offset: number, length: number): { fd: number; offset: number };
  /** Set if a kernel peer-memory module, such as nvidia_peermem, can give a NIC access to `address`. */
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
  /** A descriptor of the memory. The caller still owns it and must close it. */
  readonly fd?: number;
  /** For memory made of several allocations laid end to end. The caller still owns the descriptors. */
  readonly segments?: readonly { readonly fd: number; readonly size: number }[];
  readonly offset?: number;
  readonly size: number;
  /**
   * A dma-buf from the process that allocated the memory. The memory begins `offset` bytes into the dma-buf. The caller
   * closes the descriptor.
   */
  readonly dmabuf?: { readonly fd: number; readonly offset: number };
}

/** Pieces as pairs: offset, length, offset, length... */
export type Extents = Float64Array;

/** A Node-API external that holds one of the tables of farbuf.h, such as a `farbuf_memory`. */
export type NativeTable = object;

/**
 * Allocates memory and copies it to and from the host, which is all that a transport needs to carry it. The engine
 * accesses a kind through its `table` if it has one, else directly if `cpu` is set, else through `read` and `write`.
 */
export interface MemoryProvider<A extends Allocation = Allocation> {
  readonly name: string;
  kinds(): readonly MemoryKind[];
  /**
   * Allocates zeroed memory; `size` is at least 1. Throws a FarbufError with the code OUT_OF_MEMORY if
   * there is no room.
   */
  allocate(kind: string, size: number): A | Promise<A>;
  /** Bytes that could be allocated now, so that a peer can check before it sends. */
  available?(kind: string): number;
  adopt?(kind: string, foreign: ForeignMemory): A | Promise<A>;
  /** Describes how a client process can map an allocation that has no `fd`. The provider still owns the descriptors. */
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
  /** Maps existing shared memory from its descriptor. */
  map(fd: number, offset: number, size: number): Allocation & { readonly address: bigint };
}

/** A device that must be told of host pages before it can address them, such as an RDMA port. */
export interface PageUser {
  /**
   * Tells the device about mapped, page-aligned memory. Returns a function that withdraws the memory, which must settle
   * before the memory is unmapped.
   */
  expose(address: bigint, size: number): () => void | Promise<void>;
}
