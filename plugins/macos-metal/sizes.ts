// The message lengths and queue depths that two Macs try in a self-test, since reports of Apple's limits disagree.
import { z } from '../../plugin.js';
import { FRAME_BYTES, type Options } from './options.js';

/** The queue depth and the longest message, both counted in Thunderbolt's 4 KiB frames. */
export const sizes = z.object({ depth: z.int().min(4), messageFrames: z.int().min(1) });
export type Sizes = z.infer<typeof sizes>;

const frames = (kibibytes: number) => (kibibytes << 10) / FRAME_BYTES;

/** Sizes that nobody has reported to fail on Apple's driver. */
const CAUTIOUS: Sizes = { depth: frames(448), messageFrames: frames(16) };
/** The largest sizes tried: the depth that Apple's completion queues allow, and llama.cpp's message length. */
const BOLD: Sizes = { depth: frames(8192), messageFrames: frames(128) };

/** A queue must have room for two messages, each followed by a one-frame trailer that detects loss. */
const leastDepth = (messageFrames: number) => 2 * (messageFrames + 1);

export function smaller(a: Sizes, b: Sizes): Sizes {
  return { depth: Math.min(a.depth, b.depth), messageFrames: Math.min(a.messageFrames, b.messageFrames) };
}

function chosen({ inFlightKiB, messageKiB }: Options, otherwise: Sizes): Sizes {
  const asked = messageKiB && frames(messageKiB);
  const depth = inFlightKiB ? frames(inFlightKiB) : Math.max(otherwise.depth, leastDepth(asked ?? 0));
  return { depth, messageFrames: asked ?? Math.min(otherwise.messageFrames, Math.floor(depth / 2) - 1) };
}

/** The sizes to use with an older peer, which runs its self-test at one size only. */
export const fixedSizes = (options: Options) => chosen(options, CAUTIOUS);
export const largestSizes = (options: Options) => chosen(options, BOLD);
export const smallestSizes = (largest: Sizes) => smaller(largest, { ...CAUTIOUS, messageFrames: 1 });

/** Returns the next sizes to test, by raising one field of `passed`. Undefined if that field is at its limit. */
export function larger(passed: Sizes, what: keyof Sizes, largest: Sizes): Sizes | undefined {
  const most = what === 'depth' ? largest.depth : Math.min(largest.messageFrames, Math.floor(passed.depth / 2) - 1);
  const next = Math.min(most, what === 'depth' ? 2 ** Math.ceil(Math.log2(2 * passed.depth)) : 4 * passed[what]);
  return next > passed[what] ? { ...passed, [what]: next } : undefined;
}

export const kibibytesOf = (frameCount: number) => (frameCount * FRAME_BYTES) >> 10;
