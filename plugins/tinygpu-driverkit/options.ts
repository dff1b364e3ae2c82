import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { z } from '../../plugin.js';

const path = z.string().regex(/^[^\0]+$/, 'expected a path');

export const optionsSchema = z.strictObject({
  /** How VRAM is accessed. Choosing `tinygrad` allows tinygrad to boot the card's firmware. */
  vram: z.enum(['off', 'tinygrad', 'bar']).default('off'),
  /** Lets tinygrad reset a card whose firmware has already been booted, fully or in part. */
  reset: z.boolean().default(false),
  python: path.default('python3'),
  /** The value of tinygrad's DEV variable. By default it is chosen from the card's vendor. */
  device: z
    .string()
    .regex(/^[\w+:]+$/, 'expected a tinygrad device such as PCI+NV:NAK')
    .optional(),
  app: path.default('/Applications/TinyGPU.app/Contents/MacOS/TinyGPU'),
  socket: path.optional(),
  /** The folder of tinygrad's lock files. */
  locks: path.optional(),
  /** How long to wait for the TinyGPU server to answer, in milliseconds. */
  timeout: z.int().min(1).max(600_000).default(10_000),
});

export type Options = z.infer<typeof optionsSchema>;

/** Defaults to tinygrad's socket, so that farbuf and tinygrad use the same TinyGPU server. */
export const socketPath = ({ socket }: Options) =>
  socket ?? (process.env.APL_REMOTE_SOCK || join(tmpdir(), 'tinygpu.sock'));

/** tinygrad has one lock file per GPU vendor. farbuf locks both, since it learns the vendor only after connecting. */
export const lockPaths = ({ locks = tmpdir() }: Options) =>
  ['nv_usb4.lock', 'am_usb4.lock'].map((name) => join(locks, name));
