import { pattern } from './pattern.js';

/** For each float type: its width in bytes, its exponent bits, and the least compression ratio expected (`gain`). */
export const FLOAT_TYPES = {
  bf16: { width: 2, exponentBits: 8, gain: 1.4 },
  fp32: { width: 4, exponentBits: 8, gain: 1.16 },
  fp16: { width: 2, exponentBits: 5, gain: 1.11 },
  e5m2: { width: 1, exponentBits: 5, gain: 1.26 },
  e4m3: { width: 1, exponentBits: 4, gain: 1.09 },
};

/**
 * Returns `size` bytes of floats, the first at offset `phase`. As in real weights, each exponent is half as common as
 * the next larger one.
 */
export function floats(size, { width, exponentBits } = FLOAT_TYPES.bf16, phase = 1) {
  const bytes = pattern(size);
  const mantissaBits = 8 * width - 1 - exponentBits;
  const largest = 2 ** (exponentBits - 1) + 5;
  for (let at = phase, random = 1; at + width <= size; at += width) {
    random = Math.imul(random ^ (random >>> 13), 0x5bd1e995) + at;
    const exponent = Math.max(0, largest - Math.clz32(random));
    const others = bytes.readUIntLE(at, width) & ~((2 ** exponentBits - 1) << mantissaBits);
    bytes.writeUIntLE((others | (exponent << mantissaBits)) >>> 0, at, width);
  }
  return bytes;
}

/** Like `floats`, but includes every pattern of a value's top 16 bits, and so infinities, NaNs and denormals. */
export function everyBitPattern(type) {
  const [top, apart] = [Math.min(type.width, 2), 12];
  const bytes = floats(2 ** 16 * apart * type.width, type, 0);
  for (let i = 0; i < 2 ** 16; i++)
    bytes.writeUIntLE((i * 40_503) % 256 ** top, (i * apart + 1) * type.width - top, top);
  return bytes;
}
