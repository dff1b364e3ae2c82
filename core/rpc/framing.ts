// A control message is a little-endian u32 length and that many bytes of JSON.
import { FarbufError, messageOf } from '../errors.js';
import { LIMITS } from '../limits.js';

function checkSize(size: number): void {
  if (size <= LIMITS.controlMessageBytes) return;
  throw new FarbufError('LIMIT', `a control message holds at most ${LIMITS.controlMessageBytes} bytes`);
}

function jsonOf(message: unknown): string {
  try {
    return JSON.stringify(message);
  } catch (error) {
    throw new FarbufError('INVALID', `a control message must be JSON: ${messageOf(error)}`);
  }
}

export function frame(message: unknown): Buffer {
  const framed = Buffer.from(`\0\0\0\0${jsonOf(message)}`);
  checkSize(framed.length - 4);
  framed.writeUInt32LE(framed.length - 4);
  return framed;
}

export class Deframer {
  private chunks: Buffer[] = [];
  private held = 0;
  private wanted = 4;

  *push(chunk: Buffer): Generator<unknown> {
    this.chunks.push(chunk);
    this.held += chunk.length;
    if (this.held < this.wanted) return;
    let rest = Buffer.concat(this.chunks);
    for (; rest.length >= 4; rest = rest.subarray(this.wanted)) {
      checkSize(rest.readUInt32LE());
      this.wanted = 4 + rest.readUInt32LE();
      if (rest.length < this.wanted) break;
      yield JSON.parse(rest.toString('utf8', 4, this.wanted));
    }
    if (rest.length < 4) this.wanted = 4;
    this.chunks = [rest];
    this.held = rest.length;
  }
}
