/** Describes one kind of memory, and how the CPU, devices and other processes can access it. */
export interface MemoryKind {
  /** The name that users give in options, such as `host` or `cuda:0`. */
  readonly name: string;
  /** The device's total memory, in bytes. */
  readonly capacity: number;
  /** Whether the CPU can load and store at an allocation's `address`. */
  readonly cpu: boolean;
  /** The number of PCIe links between this memory and host memory, or null if unknown. */
  readonly pcieLegs: number | null;
  /** The type of IPC handle, such as `cuda-ipc`, that the provider's `table` exports to other local processes. */
  readonly handle?: string;
  /** Identifies the physical device. It is the same in every process that sees the device. */
  readonly deviceId?: string;
  /** The device's PCI address. */
  readonly busId?: string;
  /** Set if the provider's `read` and `write` copy through their own host buffer. Receipts count that copy. */
  readonly bounces?: boolean;
  /**
   * The name of a CPU-accessible kind, such as pinned memory, that this device can copy to and from directly. The same
   * provider must list that kind before this one. A local copy between the two kinds needs no staging buffer: `read`
   * and `write` get the CPU-accessible memory as their `host` argument.
   */
  readonly reaches?: string;
  /** Set if using this memory locks a device that only one process can use. `doctor` then does not test the memory. */
  readonly exclusive?: boolean;
  readonly dlpack?: { readonly deviceType: number; readonly deviceId: number };
}

/** A kind of memory that is not configured on this node. A request for it fails with `fix` as the advice. */
export interface MissingMemory {
  readonly name: string;
  readonly fix: string;
}

export interface Allocation {
  /** The start address. Required if the CPU, or the C functions in the provider's `table`, access the memory. */
  readonly address?: bigint;
  /** A descriptor of the shared memory that begins at `address`, so that other processes of this host can map it. */
  readonly fd?: number;
  /** Set if `fd` stays open until `free`, so that the engine need not duplicate the descriptor. */
  readonly keepsFd?: boolean;
  /**
   * Set this instead of `fd` if the allocation is a page-aligned part of a larger shared file. `free` is then not
   * called until other processes have unmapped the allocation.
   */
  readonly arena?: { readonly fd: number; readonly offset: number };
  /** Exports a range as a dma-buf. The result's `offset` is where the range starts in it. The caller closes `fd`. */
  dmabuf?(offset: number, length: number): { fd: number; offset: number };
  /** Set if a kernel peer-memory module, such as nvidia_peermem, can give a NIC access to `address`. */
  readonly peerMemory?: boolean;
  /** Makes writes by other devices, such as a NIC, visible to this device. Leave it out if no flush is needed. */
  readonly flush?: () => Promise<void>;
  /** Called once, when nothing can touch the memory any more. */
  free(): void | Promise<void>;
}

/** Memory that another process or API allocated. */
export interface ForeignMemory {
  /** How the memory is identified: the string `fd`, the string `address`, or a `MemoryKind.handle`. */
  readonly type: string;
  /** For the type `address`: a pointer in this process. The caller keeps it valid until the region is freed. */
  readonly address?: bigint;
  /** Set if no copy may write to the memory. */
  readonly readOnly?: boolean;
  /** Set if other processes cannot map the memory through its kind's IPC `handle`. */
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

/** A list of pieces as flat pairs: offset, length, offset, length... */
export type Extents = Float64Array;

/** A Node-API external that points to one of the C function tables of farbuf.h, such as a `farbuf_memory`. */
export type NativeTable = object;

/**
 * Allocates memory, and copies it to and from host memory. Transports need nothing more. The engine accesses a kind
 * through its `table` if it has one, else directly if `cpu` is set, else through `read` and `write`.
 */
export interface MemoryProvider<A extends Allocation = Allocation> {
  readonly name: string;
  kinds(): readonly MemoryKind[];
  /** Allocates zeroed memory. `size` is at least 1. If out of space, throws a FarbufError with code OUT_OF_MEMORY. */
  allocate(kind: string, size: number): A | Promise<A>;
  /** Returns how many bytes could be allocated now, so that a peer can check for space before it sends. */
  available?(kind: string): number;
  adopt?(kind: string, foreign: ForeignMemory): A | Promise<A>;
  /** Describes how a client process can map an allocation that has no `fd`. The provider still owns the descriptors. */
  export?(kind: string, allocation: Allocation, size: number): ForeignMemory | Promise<ForeignMemory>;
  table?(kind: string): NativeTable | undefined;
  /** Gathers the extents into `host`. That buffer is valid only until the call has settled. */
  read?(allocation: A, extents: Extents, host: Uint8Array): void | Promise<void>;
  /** Scatters `host` into the extents, and settles once the bytes are visible to the device. */
  write?(allocation: A, extents: Extents, host: Uint8Array): void | Promise<void>;
  close?(): void | Promise<void>;
}

/** Allocates page-aligned, zeroed, shareable host memory. Providers of unified or pinned memory build on it. */
export interface HostPages {
  allocate(size: number): Promise<Allocation & { readonly address: bigint; readonly fd: number }>;
  /** Returns how many bytes could be allocated now. */
  available(): number;
  /** Maps existing shared memory from its descriptor. */
  map(fd: number, offset: number, size: number): Allocation & { readonly address: bigint };
}

/** A device with which host pages must be registered before it can access them, such as an RDMA port. */
export interface PageUser {
  /**
   * Registers mapped, page-aligned memory with the device. Returns a function that deregisters the memory. Await that
   * function before unmapping the memory.
   */
  expose(address: bigint, size: number): () => void | Promise<void>;
}
