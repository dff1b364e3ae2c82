import { FarbufError } from '../errors.js';
import { LIMITS } from '../limits.js';

export interface Notification {
  readonly peer: string;
  /** The share that was copied to or from; undefined for `node.notify()`. */
  readonly name?: string;
  readonly data: Buffer;
}

/** Copies the bytes now, so that the caller may reuse its array. */
export function notificationBytes(data: Uint8Array | string): Buffer {
  if (typeof data !== 'string' && !(data instanceof Uint8Array))
    throw new FarbufError('INVALID', 'a notification is a Uint8Array or a string');
  if (Buffer.byteLength(data) <= LIMITS.notificationBytes) return Buffer.from(data);
  throw new FarbufError('LIMIT', `a notification holds at most ${LIMITS.notificationBytes} bytes`, {
    fix: 'Copy larger data to a share',
  });
}

/** On the wire: a u16 length, the share's name, then the program's bytes. */
export function encodeNotification(name: string, data: Buffer): Buffer {
  const message = Buffer.concat([Buffer.alloc(2), Buffer.from(name), data]);
  message.writeUInt16LE(Buffer.byteLength(name));
  return message;
}

/** Undefined if it is malformed. */
export function decodeNotification(peer: string, message: Buffer): Notification | undefined {
  if (message.length < 2) return undefined;
  const end = 2 + message.readUInt16LE();
  return { peer, name: message.toString('utf8', 2, end) || undefined, data: message.subarray(end) };
}
