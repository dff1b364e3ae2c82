// Where a copy's bytes lie in their regions, and what every byte of those regions should hold.
import { createHash } from 'node:crypto';

export const KiB = 1 << 10;
export const MiB = 1 << 20;

/** Unused bytes after a region's last piece. The number is odd, so that regions end at unaligned addresses. */
const GUARD = 67;

/** The pieces in one region: piece i is `size` bytes at `offset + indices[i] * stride`. */
export interface Part {
  readonly offset: number;
  readonly size: number;
  readonly stride: number;
  readonly indices: readonly number[];
}

/** The layout of one side of a copy: a `Part` for each of its regions. */
export type Shape = readonly Part[];

export function range(size: number, offset = 64): Part {
  return { offset, size, stride: size, indices: [0] };
}

/** Returns pages in shuffled order, with `gap` unused bytes after each. */
export function scattered(count: number, size: number, gap: number, offset = 64): Part {
  const indices = Array.from({ length: count }, (_, index) => index);
  const rank = (index: number) => Math.imul(index + size, 0x9e3779b1) >>> 0;
  return { offset, size, stride: size + gap, indices: indices.sort((a, b) => rank(a) - rank(b)) };
}

export function regionSize({ offset, stride, indices }: Part): number {
  return offset + stride * indices.length + GUARD;
}

export function payloadSize(shape: Shape): number {
  return shape.reduce((sum, { size, indices }) => sum + size * indices.length, 0);
}

export function pieceCount(shape: Shape): number {
  return shape.reduce((sum, { indices }) => sum + indices.length, 0);
}

/** The fill patterns. Each has its own top two bits, so a byte from the wrong pattern is detected and traceable. */
const PATTERNS = {
  later: { bits: 0x00, words: 'what the source held only afterwards' },
  blank: { bits: 0x40, words: "the destination's own filler" },
  gap: { bits: 0x80, words: "a byte from outside the source's pieces" },
  payload: { bits: 0xc0, words: 'payload' },
} as const;

type PatternName = keyof typeof PATTERNS;

const STATES = {
  /** A source before the copy. */
  source: { around: 'gap', pieces: 'payload' },
  /** A source that was overwritten after the copy resolved or the share was revoked. */
  reused: { around: 'later' },
  /** A destination before the copy (`blank`) and after it (`landed`). */
  blank: { around: 'blank' },
  landed: { around: 'blank', pieces: 'payload' },
} as const;

export type State = keyof typeof STATES;

/** The pattern's period is prime, so that data shifted by a page or a chunk never matches. */
const PERIOD = 65521;
const tiles = new Map<PatternName, Buffer>();

export function pattern(name: PatternName, size: number, seed: number): Buffer {
  let tile = tiles.get(name);
  if (!tile) {
    const noise = createHash('shake128', { outputLength: PERIOD }).update(name).digest();
    const period = noise.map((byte) => (byte & 0x3f) | PATTERNS[name].bits || 1);
    tiles.set(name, (tile = Buffer.concat([period, period])));
  }
  const start = (seed * 257) % PERIOD;
  return Buffer.allocUnsafeSlow(size).fill(tile.subarray(start, start + PERIOD));
}

/** Returns the expected contents of each region in the given state. */
export function images(shape: Shape, state: State, seed: number): Buffer[] {
  const patterns: { around: PatternName; pieces?: PatternName } = STATES[state];
  const payload = patterns.pieces && pattern(patterns.pieces, payloadSize(shape), seed);
  let position = 0;
  return shape.map((part) => {
    const image = pattern(patterns.around, regionSize(part), seed);
    for (const index of payload ? part.indices : []) {
      position += payload!.copy(image, part.offset + index * part.stride, position, position + part.size);
    }
    return image;
  });
}

/** Describes the first byte that differs, and counts all that do. Returns undefined if the buffers are equal. */
export function difference(actual: Uint8Array, expected: Uint8Array): string | undefined {
  if (Buffer.compare(actual, expected) === 0) return undefined;
  const first = expected.findIndex((byte, index) => byte !== actual[index]);
  const count = expected.reduce((sum, byte, index) => sum + Number(byte !== actual[index]), 0);
  const [found, wanted] = [actual[first]!, expected[first]!].map(describeByte);
  return `${count} of ${expected.length} bytes are wrong; byte ${first} is ${found} and should be ${wanted}`;
}

function describeByte(byte: number): string {
  if (byte === 0) return 'zero';
  return `0x${byte.toString(16)} (${Object.values(PATTERNS).find(({ bits }) => bits === (byte & 0xc0))!.words})`;
}
