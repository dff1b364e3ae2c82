// A frame has a JSON part and, in some formats, a binary part. Its header has a little-endian u32 length for each.
import { FarbufError, messageOf } from '../errors.js';
import { LIMITS } from '../limits.js';

export interface FrameFormat {
  /** The word for a frame in error messages. */
  readonly name: string;
  readonly binary: boolean;
  /** The largest total size of a frame's parts, in bytes. */
  readonly limit: number;
}

export interface Frame {
  readonly text: string;
  readonly data: Buffer;
}

export const CONTROL_FRAMES: FrameFormat = {
  name: 'a control message',
  binary: false,
  limit: LIMITS.controlMessageBytes,
};

const headerBytes = ({ binary }: FrameFormat) => (binary ? 8 : 4);

function checkSize({ name, limit }: FrameFormat, size: number): void {
  if (size > limit) throw new FarbufError('LIMIT', `${name} holds at most ${limit} bytes`);
}

function jsonOf({ name }: FrameFormat, message: unknown): string {
  try {
    return JSON.stringify(message);
  } catch (error) {
    throw new FarbufError('INVALID', `${name} must be JSON: ${messageOf(error)}`);
  }
}

export function frame(format: FrameFormat, message: unknown, data?: Uint8Array): Buffer {
  const header = headerBytes(format);
  const head = Buffer.from('\0'.repeat(header) + jsonOf(format, message));
  checkSize(format, head.length - header + (data?.length ?? 0));
  head.writeUInt32LE(head.length - header);
  if (!data) return head;
  head.writeUInt32LE(data.length, 4);
  return Buffer.concat([head, data]);
}

/** Splits a byte stream into frames. An oversized frame is refused as soon as its header arrives. */
export class Deframer {
  private chunks: Buffer[] = [];
  private held = 0;
  private wanted = 0;

  constructor(private readonly format: FrameFormat) {}

  *push(chunk: Buffer): Generator<Frame> {
    this.chunks.push(chunk);
    if ((this.held += chunk.length) < this.wanted) return;
    const header = headerBytes(this.format);
    let rest = this.chunks.length === 1 ? chunk : Buffer.concat(this.chunks);
    for (this.wanted = header; rest.length >= header; this.wanted = header) {
      const textEnd = header + rest.readUInt32LE();
      this.wanted = textEnd + (this.format.binary ? rest.readUInt32LE(4) : 0);
      checkSize(this.format, this.wanted - header);
      if (rest.length < this.wanted) break;
      yield { text: rest.toString('utf8', header, textEnd), data: rest.subarray(textEnd, this.wanted) };
      rest = rest.subarray(this.wanted);
    }
    this.chunks = rest.length > 0 ? [rest] : [];
    this.held = rest.length;
  }
}
