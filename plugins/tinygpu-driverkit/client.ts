// A client for version 2 of TinyGPU's socket protocol. It omits the commands that write config space or reset the card.
import { Socket } from 'node:net';
import { FarbufError, messageOf } from '../../plugin.js';
import { addon, NO_DESCRIPTOR, type Received } from './addon.js';
import { failure } from './faults.js';
import { MiB } from './numbers.js';
import { SerialQueue } from './serial-queue.js';

const COMMAND = { mapBar: 1, allocateDma: 2, readConfig: 3, read: 6, write: 7 } as const;
const REQUEST_BYTES = 33;
const REPLY_BYTES = 17;
const LONGEST_ERROR = 4096;
const BARS = 6;
export const WORD = 4;

/** Size limits for one request. They are far below the server's limit of 64 MiB, so that no request times out. */
const LARGEST_WRITE = MiB;
const LARGEST_READ = MiB / 4;

interface Reply {
  readonly values: readonly [bigint, bigint];
  readonly fd: number;
  readonly data: Buffer;
}

function header(command: number, bar: number, first = 0, second = 0): Buffer {
  const bytes = Buffer.alloc(REQUEST_BYTES);
  bytes.writeUInt8(command, 0);
  bytes.writeUInt32LE(bar, 5);
  bytes.writeBigUInt64LE(BigInt(first), 9);
  bytes.writeBigUInt64LE(BigInt(second), 17);
  return bytes;
}

/** A connection to the TinyGPU server. Requests go one at a time, since the server needs each header in one piece. */
export class Client {
  /** The error that made the connection unusable, if any. Later requests fail with it. */
  broken?: FarbufError;
  readonly #serial = new SerialQueue();
  readonly #barSizes = new Map<number, number | undefined>();
  #replyOutstanding = false;
  #closing?: Promise<void>;

  constructor(
    readonly socket: number,
    private readonly timeout: number,
  ) {}

  async readConfig(offset: number, width: 1 | 2 | 4): Promise<number> {
    const reply = await this.#ask([header(COMMAND.readConfig, 0, offset, width)]);
    if (!reply) throw failure('gone', 'the server could not read config space');
    return Number(BigInt.asUintN(8 * width, reply.values[0]));
  }

  /** Maps a BAR and returns its size, or nothing if the card has no such BAR. */
  async mapBar(bar: number): Promise<number | undefined> {
    if (bar >= BARS) return undefined;
    if (!this.#barSizes.has(bar)) {
      const reply = await this.#ask([header(COMMAND.mapBar, bar)]);
      this.#barSizes.set(bar, reply && this.#size(reply.values[1]));
    }
    return this.#barSizes.get(bar);
  }

  async read(bar: number, offset: number, length: number): Promise<Buffer> {
    await this.#checkRange(bar, offset, length);
    const parts: Buffer[] = [];
    for (let done = 0; done < length; done += LARGEST_READ) {
      parts.push(await this.#readAfter([], bar, offset + done, Math.min(LARGEST_READ, length - done)));
    }
    return Buffer.concat(parts);
  }

  async readRegister(bar: number, offset: number): Promise<number> {
    return (await this.read(bar, offset, WORD)).readUInt32LE();
  }

  /** Writes to a BAR. The server does not acknowledge writes, so each is confirmed by reading back its last word. */
  async write(bar: number, offset: number, bytes: Uint8Array): Promise<void> {
    await this.#checkRange(bar, offset, bytes.length);
    for (let done = 0; done < bytes.length; done += LARGEST_WRITE) {
      const [at, part] = [offset + done, bytes.subarray(done, done + LARGEST_WRITE)];
      await this.#readAfter([header(COMMAND.write, bar, at, part.length), part], bar, at + part.length - WORD, WORD);
    }
  }

  /** Allocates DMA pages, which last until the connection ends. Returns undefined if the server refuses. */
  async allocateDma(bytes: number): Promise<{ fd: number; size: number } | undefined> {
    const reply = await this.#ask([header(COMMAND.allocateDma, 0, bytes)]);
    if (reply?.fd === NO_DESCRIPTOR) throw new FarbufError('PROTOCOL', 'the TinyGPU server sent no descriptor');
    return reply && { fd: reply.fd, size: this.#size(reply.values[0]) };
  }

  /** Runs `use` with exclusive access to the socket, for example so that the sidecar can talk to the server. */
  lend<T>(use: () => Promise<T>): Promise<T> {
    return this.#serial.run(() => {
      if (this.broken) throw this.broken;
      return use();
    });
  }

  /** Marks the connection as broken. Use it in the middle of a request, when the reply may still be unread. */
  abandon(why: FarbufError): FarbufError {
    this.#replyOutstanding = true;
    return (this.broken ??= why);
  }

  /** Closes the connection. Set `shared` if another process still uses the connection and will end it. */
  close({ shared = false } = {}): Promise<void> {
    return (this.#closing ??= this.#serial.run(() => {
      this.broken ??= new FarbufError('CLOSED', 'the connection to the TinyGPU server was closed');
      if (shared || !this.#replyOutstanding) return addon().close(this.socket);
      // The server dies of SIGPIPE if it answers a closed socket, so stay open to read and drop the outstanding reply.
      new Socket({ fd: this.socket })
        .on('error', () => {})
        .resume()
        .end()
        .unref();
    }));
  }

  #size(announced: bigint): number {
    if (announced <= Number.MAX_SAFE_INTEGER) return Number(announced);
    throw this.abandon(failure('protocol', 'a reply made no sense'));
  }

  /** The server silently drops bad writes and ignores alignment, so ranges are checked here. */
  async #checkRange(bar: number, offset: number, length: number): Promise<void> {
    const size = await this.mapBar(bar);
    if (size === undefined) throw new FarbufError('OUT_OF_RANGE', `the card has no BAR${bar}`);
    if (offset < 0 || offset + length > size)
      throw new FarbufError('OUT_OF_RANGE', `${length} bytes at ${offset} do not fit in BAR${bar}`);
    if (offset % WORD || length % WORD) throw new FarbufError('INVALID', 'a BAR is reached in whole, aligned words');
  }

  async #readAfter(writes: Uint8Array[], bar: number, offset: number, length: number): Promise<Buffer> {
    const reply = await this.#ask([...writes, header(COMMAND.read, bar, offset, length)], length);
    if (!reply) throw failure('gone', `the server could not read BAR${bar}`);
    return reply.data;
  }

  /** Sends a request. Resolves with undefined if the server refuses it without an error message. */
  #ask(writes: Uint8Array[], dataBytes = 0): Promise<Reply | undefined> {
    return this.lend(async () => {
      const { bytes, fd } = await this.#exchange(writes, REPLY_BYTES);
      const [status, values] = [bytes[0], [bytes.readBigUInt64LE(1), bytes.readBigUInt64LE(9)] as const];
      const announced = Number(values[0]);
      if (status === 0 && (dataBytes === 0 || announced === dataBytes))
        return { values, fd, data: dataBytes ? (await this.#exchange([], dataBytes)).bytes : Buffer.alloc(0) };
      if (fd !== NO_DESCRIPTOR) addon().close(fd);
      if (status !== 1 || announced > LONGEST_ERROR) throw this.abandon(failure('protocol', 'a reply made no sense'));
      if (announced === 0) return undefined;
      const text = (await this.#exchange([], announced)).bytes.toString();
      throw (this.broken = failure('noDriver', `the server said ${JSON.stringify(text)}`));
    });
  }

  async #exchange(writes: Uint8Array[], length: number): Promise<Received> {
    const received = await addon()
      .exchange(this.socket, writes, length, this.timeout)
      .catch((error: unknown) => {
        throw (this.broken = failure('serverDied', messageOf(error)));
      });
    if (!received) throw this.abandon(failure('silent', `no answer in ${this.timeout} ms`, 'TIMEOUT'));
    return received;
  }
}
