import { release } from 'node:os';
import { z } from '../../plugin.js';

export const FRAME_BYTES = 4096;

/**
 * On macOS 26.2 (Darwin 25.2), Apple's own collective library sends only one frame per message, so `messageKiB`
 * defaults to one frame there too.
 */
const singleFrames = process.platform === 'darwin' && release().startsWith('25.2.');

/** Where reports on Apple's driver disagree, the default is the cautious value. */
export const options = z
  .strictObject({
    messageKiB: z
      .int()
      .min(4)
      .max(2048)
      .multipleOf(4)
      .default(singleFrames ? 4 : 16),
    inFlightKiB: z.int().min(16).max(8192).multipleOf(4).default(448),
    registrationGiB: z.literal([1, 2, 4]).default(1),
    mtu: z.literal([1024, 2048, 4096]).default(1024),
    lossTimeoutMs: z.int().min(10).max(600_000).default(2000),
    devices: z.array(z.string()).min(1).optional(),
    loopedCable: z.boolean().default(false),
  })
  .refine(({ messageKiB, inFlightKiB }) => inFlightKiB >= 2 * (messageKiB + 4), {
    path: ['inFlightKiB'],
    message: 'must hold two messages and 8 KiB more',
  });

export type Options = z.infer<typeof options>;
