import { z } from '../../plugin.js';

export const MTUS = [256, 512, 1024, 2048, 4096] as const;

export const options = z.strictObject({
  /** The devices or ports to use, such as `mlx5_0` or `mlx5_0:2`. */
  devices: z
    .array(z.string().regex(/^[^\s:]+(:[1-9]\d*)?$/, 'expected DEVICE or DEVICE:PORT'))
    .min(1)
    .optional(),
  gidIndex: z.int().min(0).max(255).optional(),
  mtu: z.literal(MTUS).optional(),
  /** Whether GPU memory uses only the NICs that are nearest to it on the PCIe tree. */
  nearest: z.boolean().default(true),
  /**
   * Whether to add a rail between the NICs nearest to each end's memory, if no rail joins them yet. The attempt fails
   * on a "rail-only" network, where a NIC reaches only its counterpart on each other machine.
   */
  crossNics: z.boolean().default(true),
  /** If a share has at most this many pieces, each gets its own RDMA key, so peers cannot reach the gaps in between. */
  exactPieces: z.int().min(1).max(65_536).default(32),
  /** If false, RDMA refuses a share that has gaps and more pieces than `exactPieces`. */
  exposeGaps: z.boolean().default(true),
  queuePairs: z.int().min(1).max(16).default(2),
  /** The position of the InfiniBand partition in the port's table of partition keys. */
  pkeyIndex: z.int().min(0).max(0xffff).default(0),
  /** Whether PCIe may reorder a copy's writes. This is safe, since a final RDMA read waits for all of them. */
  relaxedOrdering: z.boolean().default(true),
  serviceLevel: z.int().min(0).max(15).default(0),
  trafficClass: z.int().min(0).max(255).default(0),
  /** A lost packet is resent after 4.096 µs × 2^ackTimeout, up to seven times. */
  ackTimeout: z.int().min(1).max(31).default(16),
  /** The ways to register GPU memory, in the order to try them. */
  gpuRoutes: z.array(z.enum(['dma-buf', 'peermem'])).default(['dma-buf', 'peermem']),
});

export type Options = z.output<typeof options>;
