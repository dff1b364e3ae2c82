// Every connection begins with 40 bytes each way: "FARB", a version, a purpose, two zeros and a 32-byte token.
import { connect, type NetConnectOpts, type Socket } from 'node:net';
import { FarbufError } from '../errors.js';
import { ignore } from '../waiting.js';
import { PROTOCOL_VERSION } from './calls.js';

export const CONTROL = 1;
export const DATA = 2;

const MAGIC = 'FARB';
const SIZE = 40;
/**
 * A control connection sends these bytes as its preamble's token. They end in an empty line, like an HTTP request. So
 * an HTTP server replies at once, and the caller learns that the server is not farbuf.
 */
const LINE_END = Buffer.from('\r\n\r\n'.padStart(32, '\0'));

const notFarbuf = () =>
  new FarbufError('PROTOCOL', 'what answers there is not farbuf', { fix: 'Check the address and the port' });

export interface Preamble {
  /** The protocol version. The client sends its newest, and the server replies with the version that both will use. */
  readonly version: number;
  readonly purpose: number;
  readonly token: Buffer;
}

export function writePreamble(socket: Socket, purpose: number, token?: Buffer): Promise<void> {
  const bytes = Buffer.alloc(SIZE);
  bytes.write(MAGIC);
  bytes.set([PROTOCOL_VERSION, purpose], 4);
  token?.copy(bytes, 8);
  return new Promise((resolve, reject) => socket.write(bytes, (error) => (error ? reject(error) : resolve())));
}

export function readPreamble(socket: Socket): Promise<Preamble> {
  return new Promise<Preamble>((resolve, reject) => {
    const finish = (settle: () => void) => {
      socket.off('readable', read).off('error', fail).off('close', closed);
      settle();
    };
    const fail = (error: Error) => finish(() => reject(error));
    let bytes = Buffer.alloc(0);
    const closed = () => fail(bytes.length > 0 ? notFarbuf() : new Error('the connection was closed'));
    const read = () => {
      // Check the magic as bytes arrive, since another protocol's greeting may be shorter than a preamble.
      const part = socket.read(Math.min(SIZE - bytes.length, socket.readableLength)) as Buffer | null;
      if (!part) return;
      bytes = Buffer.concat([bytes, part]);
      if (!MAGIC.startsWith(bytes.toString('latin1', 0, MAGIC.length))) return fail(notFarbuf());
      // An empty read makes the stream emit `end` if the other side has already closed.
      if (bytes.length < SIZE) return void socket.read(0);
      finish(() => resolve({ version: bytes.readUInt8(4), purpose: bytes.readUInt8(5), token: bytes.subarray(8) }));
    };
    socket.on('readable', read).on('error', fail).on('close', closed);
  });
}

/** Connects and exchanges preambles. Aborting `signal` destroys the socket, even after this function has returned. */
export async function dial(
  where: NetConnectOpts,
  signal: AbortSignal,
  purpose: number,
  token: Buffer = LINE_END,
): Promise<[Socket, Preamble]> {
  signal.throwIfAborted();
  const socket = connect({ ...where, noDelay: true }).on('error', ignore);
  signal.addEventListener('abort', () => socket.destroy(signal.reason as Error));
  try {
    const [answer] = await Promise.all([readPreamble(socket), writePreamble(socket, purpose, token).catch(ignore)]);
    if (answer.version === PROTOCOL_VERSION) return [socket, answer];
    throw new FarbufError(
      'PROTOCOL',
      `it speaks protocol version ${answer.version} and this node speaks ${PROTOCOL_VERSION}`,
      { fix: 'Upgrade the older farbuf' },
    );
  } catch (error) {
    socket.destroy();
    throw error;
  }
}
