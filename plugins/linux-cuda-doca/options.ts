import { z } from '../../plugin.js';

/** The plugin's options. All of them apply only to the gpunetio transport. */
export const options = z.strictObject({
  /** The GPU that posts RDMA writes, as `cuda:N` or a PCI address. Default: the first whose memory the node uses. */
  gpu: z.string().optional(),
  /** Whether the GPU or a CPU thread rings the NIC's doorbell. `auto` picks the GPU if the driver allows it. */
  doorbell: z.enum(['auto', 'gpu', 'cpu']).default('auto'),
  /** The number of threads in the CUDA block that posts a copy's RDMA writes. */
  threads: z.int().min(1).max(512).default(256),
  /** Milliseconds that a kernel waits with no completion before it gives up. */
  patience: z.int().min(1).max(600_000).default(10_000),
  /**
   * If set, gpunetio may be chosen automatically for a copy that has at least this many pieces, provided that their
   * average size is at most `maxPieceBytes`.
   */
  minPieces: z.int().min(1).optional(),
  maxPieceBytes: z.int().min(1).default(8192),
});

export type Options = z.output<typeof options>;
