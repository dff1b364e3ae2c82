import { FarbufError } from '../errors.js';

/** Decodes a text file in UTF-8 or UTF-16, with or without a byte-order mark. */
export function decodeText(bytes: Buffer): string {
  const mark = bytes.subarray(0, 2).toString('hex');
  const bigEndian = mark === 'feff' || bytes[0] === 0;
  const wide = bigEndian || mark === 'fffe' || bytes[1] === 0;
  const even = bytes.subarray(0, bytes.length & ~1);
  const text = wide ? (bigEndian ? Buffer.from(even).swap16() : even).toString('utf16le') : bytes.toString('utf8');
  if (text.includes('\0'))
    throw new FarbufError('CONFIG', 'it is not UTF-8 or UTF-16 text', { fix: 'Save it as UTF-8' });
  return text.replace(/^\uFEFF+/, '');
}
