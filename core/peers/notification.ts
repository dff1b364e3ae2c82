import { FarbufError } from '../errors.js';
import { LIMITS } from '../limits.js';

export interface Notification {
  readonly peer: string;
  /** The name of the share that was copied to or from. Undefined for a notification from `node.notify()`. */
  readonly name?: string;
  readonly data: Buffer;
}

function checkNotification(data: Uint8Array | string): void {
  if (typeof data !== 'string' && !(data instanceof Uint8Array))
    throw new FarbufError('INVALID', 'a notification is a Uint8Array or a string');
  if (Buffer.byteLength(data) <= LIMITS.notificationBytes) return;
  throw new FarbufError('LIMIT', `a notification holds at most ${LIMITS.notificationBytes} bytes`, {
    fix: 'Copy larger data to a share',
  });
}

/** Encodes the share name's length (u16), the name, and `data`. `data` is copied, so the caller may reuse it. */
export function encodeNotification(name: string, data: Uint8Array | string): Buffer {
  checkNotification(data);
  const start = 2 + Buffer.byteLength(name);
  const message = Buffer.allocUnsafe(start + Buffer.byteLength(data));
  message.writeUInt16LE(message.write(name, 2));
  if (typeof data === 'string') message.write(data, start);
  else message.set(data, start);
  return message;
}

/** Decodes a notification. Returns undefined if the message is malformed. */
export function decodeNotification(peer: string, message: Buffer): Notification | undefined {
  if (message.length < 2) return undefined;
  const end = 2 + message.readUInt16LE();
  return { peer, name: message.toString('utf8', 2, end) || undefined, data: message.subarray(end) };
}
