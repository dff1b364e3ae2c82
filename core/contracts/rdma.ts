// Lets other plugins use the verbs plugin's ports, keys and connections, so that their devices can post RDMA requests.
import { token } from './plugin.js';
import type { LinkSetup, Move, OneSidedLink } from './transport.js';

/** A list of registered memory ranges, as flat triples: address, length, RDMA key. */
export type KeyTable = BigUint64Array;

export interface RdmaDomain {
  /** The address of a NIC's `ibv_pd`, which is valid while this object is referenced. */
  readonly address: bigint;
  /** A few bytes of scratch host memory, for RDMA reads whose data is discarded. */
  readonly sink: KeyTable;
}

export interface RdmaPath {
  /** A description of the connection's two ends, for error messages. */
  readonly label: string;
  readonly port: number;
  readonly ethernet: boolean;
  readonly peerQueuePairs: readonly number[];
  readonly sequence: number;
  readonly peerSequence: number;
  readonly peerLid: number;
  readonly peerGid: Uint8Array;
  /** The index of the source GID, or -1 if packets need no global routing header. */
  readonly gidIndex: number;
  readonly mtu: number;
  readonly reads: number;
  /** The index of the InfiniBand partition key. The default is 0. */
  readonly pkeyIndex?: number;
  readonly serviceLevel: number;
  readonly trafficClass: number;
  readonly ackTimeout: number;
}

/** A reliable-connected queue pair on which a device, rather than the CPU, posts work requests. */
export interface PostedQueue {
  readonly number: number;
  connect(path: RdmaPath): Promise<void>;
  /** Runs one RDMA write. It must settle by the same rules as `OneSidedLink.move`. */
  write(move: Move, local: KeyTable, remote: KeyTable): Promise<void>;
  close(): Promise<void>;
}

export interface QueueMaker {
  /** The device's PCI address, for choosing the nearest NIC. */
  readonly busId?: string;
  open(domain: RdmaDomain): Promise<PostedQueue>;
}

export interface Rdma {
  /** Opens a link for writes. This end can always receive, and can send only if `maker` is given. */
  connect(setup: LinkSetup, maker?: QueueMaker): Promise<OneSidedLink>;
  /** Finds the usable NIC nearest to a PCI device. `distance`, if known, is an `nvidia-smi topo` label such as PIX. */
  nearest(busId?: string): Promise<{ name: string; distance?: string; tryQueue(maker: QueueMaker): Promise<void> }>;
}

export const RDMA = token<Rdma>('farbuf.rdma');
