// The frames of the protocol between a node and its local clients. See docs/local-protocol.md.
import { FarbufError, type FrameFormat } from '../../core/index.js';

export const PROTOCOL_VERSION = 1;

/** Goes up when features are added within PROTOCOL_VERSION, so that a client can tell which ones it may use. */
export const REVISION = 2;

export const FRAMES: FrameFormat = { name: 'a frame', binary: true, limit: 256 << 20 };

/** A range of bytes within a frame's binary part. */
export type Span = readonly [offset: number, length: number];

export function bytesOf(data: Buffer, [offset, length]: Span): Buffer {
  const bytes = data.subarray(offset, offset + length);
  if (bytes.length !== length) throw new FarbufError('PROTOCOL', 'a request names bytes that its frame does not hold');
  return bytes;
}

/** Throws if JSON.parse would alter a number in the request's `meta`, as by rounding. `text` is the raw request. */
export function checkMetaNumbers(text: string): void {
  let depth = 0;
  let inMeta = false;
  for (const [token, colon] of text.matchAll(/"[^"\\]*(?:\\.[^"\\]*)*"(\s*:)?|-?\d[\d.eE+-]*|[{}]/g)) {
    if (token === '{') depth++;
    else if (token === '}') depth--;
    else if (colon && depth === 1) inMeta = token.startsWith('"meta"');
    else if (inMeta && !token.startsWith('"') && !isKept(token)) {
      throw new FarbufError('INVALID', `meta has the number ${token.slice(0, 40)}, which JSON does not keep exactly`, {
        fix: 'Pass it as text',
      });
    }
  }
}

function isKept(token: string): boolean {
  const number = Number(token);
  if (Object.is(number, -0)) return false;
  return /[.eE]/.test(token) ? Number.isFinite(number) : Number.isSafeInteger(number);
}
