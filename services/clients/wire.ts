// The local protocol's frames; docs/local-protocol.md describes it.
import { FarbufError, type FrameFormat } from '../../core/index.js';

export const PROTOCOL_VERSION = 1;

/** Counts the additions to that version, so that a client knows which it may use. */
export const REVISION = 2;

export const FRAMES: FrameFormat = { name: 'a frame', binary: true, limit: 256 << 20 };

/** Bytes of a frame's binary part. */
export type Span = readonly [offset: number, length: number];

export function bytesOf(data: Buffer, [offset, length]: Span): Buffer {
  const bytes = data.subarray(offset, offset + length);
  if (bytes.length !== length) throw new FarbufError('PROTOCOL', 'a request names bytes that its frame does not hold');
  return bytes;
}

/** Refuses a request whose `meta` has a number that JavaScript would change. Only the request's text shows that. */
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
