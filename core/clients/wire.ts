// The local protocol's frames; docs/local-protocol.md describes it. A frame is two little-endian u32 lengths, then
// that many bytes of JSON and of binary data.
import { asFarbufError, FarbufError } from '../errors.js';

export const PROTOCOL_VERSION = 1;

const HEADER_BYTES = 8;
const LARGEST_FRAME = 256 << 20;

/** Bytes of a frame's binary part. */
export type Span = readonly [offset: number, length: number];

export function frame(message: unknown, data?: Uint8Array): Buffer {
  const head = Buffer.from(`\0\0\0\0\0\0\0\0${JSON.stringify(message)}`);
  head.writeUInt32LE(head.length - HEADER_BYTES);
  head.writeUInt32LE(data?.length ?? 0, 4);
  return data ? Buffer.concat([head, data]) : head;
}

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

export function describeError(error: unknown) {
  const { code, reason, peer, fix, fenced } = asFarbufError(error, 'INVALID');
  return { code, reason, peer, fix, fenced };
}

export class FrameReader {
  private chunks: Buffer[] = [];
  private held = 0;
  private wanted = HEADER_BYTES;

  constructor(private readonly onFrame: (message: unknown, data: Buffer, text: string) => void) {}

  push(chunk: Buffer): void {
    this.chunks.push(chunk);
    if ((this.held += chunk.length) < this.wanted) return;
    let rest = this.chunks.length === 1 ? chunk : Buffer.concat(this.chunks);
    while (rest.length >= HEADER_BYTES) {
      const textEnd = HEADER_BYTES + rest.readUInt32LE();
      this.wanted = textEnd + rest.readUInt32LE(4);
      if (this.wanted > LARGEST_FRAME) throw new FarbufError('LIMIT', `a frame holds at most ${LARGEST_FRAME} bytes`);
      if (rest.length < this.wanted) break;
      const text = rest.toString('utf8', HEADER_BYTES, textEnd);
      this.onFrame(JSON.parse(text), rest.subarray(textEnd, this.wanted), text);
      rest = rest.subarray(this.wanted);
      this.wanted = HEADER_BYTES;
    }
    this.chunks = rest.length > 0 ? [rest] : [];
    this.held = rest.length;
  }
}
