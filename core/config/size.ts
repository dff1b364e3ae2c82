import { FarbufError } from '../errors.js';

const PREFIXES = 'KMGTP';
const SIZE = /^(\d{1,20}|(?=\.))(?:\.(\d{1,20}))?\s*(?:([KMGTP])(iB|i|B)?|B|bytes?)?$/i;

/**
 * Parses a size into bytes, rounding down. `K`, `Ki` and `KiB` mean 1024 and `KB` means 1000, and likewise up to `P`.
 * Units are case-insensitive.
 */
export function parseSize(size: number | string): number {
  const bytes = typeof size === 'string' ? bytesIn(size.trim()) : size;
  if (Number.isSafeInteger(bytes) && bytes >= 0) return bytes;
  const shown = typeof size === 'string' ? JSON.stringify(size.slice(0, 40)) : String(size);
  if (bytes > Number.MAX_SAFE_INTEGER) throw new FarbufError('INVALID', `the size ${shown} is too large`);
  throw new FarbufError('INVALID', `${shown} is not a size`, {
    fix: 'Give a whole number of bytes, or a size such as 64MiB or 1.5GB',
  });
}

function bytesIn(text: string): number {
  const match = SIZE.exec(text);
  if (!match || !/\d/.test(text)) return NaN;
  const [, whole, fraction = '', prefix, suffix] = match;
  if (!prefix) return fraction ? NaN : Number(whole);
  const base = suffix?.toUpperCase() === 'B' ? 1000n : 1024n;
  const unit = base ** BigInt(PREFIXES.indexOf(prefix.toUpperCase()) + 1);
  return Number((BigInt(whole + fraction) * unit) / 10n ** BigInt(fraction.length));
}

/** Formats a size with binary units and at most two decimals, such as "1.5 GiB". */
export function formatSize(bytes: number): string {
  let power = 0;
  const scaled = () => Number((bytes / 1024 ** power).toFixed(power === 0 ? 0 : 2));
  while (power < PREFIXES.length && scaled() >= 1024) power++;
  return `${scaled()} ${power === 0 ? '' : `${PREFIXES[power - 1]}i`}B`;
}
