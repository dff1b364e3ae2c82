// perftest's TCP protocol: the two ends swap blocks of equal size, and the client sends first.
import { once } from 'node:events';
import { connect, createServer, type AddressInfo, type Socket } from 'node:net';
import { FarbufError, messageOf } from '../../../plugin.js';

// Announce an older version, so that perftest 6.28 and later skip their extra handshake step.
const ANNOUNCED_VERSION = '6.06';
const OLDEST_VERSION = 5.7;
const PAGE = 4096;
const CACHE_LINE = 64;
const LARGEST_CYCLE = 16 << 20;
const TIMEOUT_MS = 60_000;

export const SAME_FLAGS = 'Run the same test with the same flags at both ends, without -R or -z';

/** The parameters that the other end needs in order to connect to one queue pair and reach its buffer. */
export interface KeyBlock {
  readonly lid: number;
  readonly reads: number;
  readonly queuePair: number;
  readonly sequence: number;
  readonly key: number;
  readonly address: bigint;
  /** The sender's GID. Either both ends send a GID or neither does. */
  readonly gid?: Buffer;
}

export interface Report {
  readonly size: number;
  readonly iterations: number;
  readonly peak: number;
  readonly average: number;
  readonly messageRate: number;
}

function malformed(what: string): FarbufError {
  return new FarbufError('PROTOCOL', `the other end sent ${what} that is not perftest's`, { fix: SAME_FLAGS });
}

export function encodeKeys({ lid, reads, queuePair, sequence, key, address, gid }: KeyBlock): Buffer {
  const hex = (value: number | bigint, digits: number) => value.toString(16).padStart(digits, '0');
  const fields = [hex(lid, 4), hex(reads, 4), hex(queuePair, 6), hex(sequence, 6), hex(key, 8), hex(address, 16)];
  const rest = gid ? [...Array.from(gid, (byte) => hex(byte, 2)), hex(0, 8), ''] : [hex(0, 8)];
  return Buffer.from(`${[...fields, ...rest].join(':')}\0`);
}

export function decodeKeys(block: Buffer): KeyBlock {
  const match = /^(x{4}):(x{4}):(x{6}):(x{6}):(x{8}):(x{16}):((?:xx:){16})?x{8}/.source.replaceAll('x', '[0-9a-f]');
  const [, lid, reads, queuePair, sequence, key, address, gid] = new RegExp(match).exec(block.toString('latin1')) ?? [];
  if (!address) throw malformed('a key block');
  const number = (digits = '') => Number.parseInt(digits, 16);
  return {
    lid: number(lid),
    reads: number(reads),
    queuePair: number(queuePair),
    sequence: number(sequence),
    key: number(key),
    address: BigInt(`0x${address}`),
    gid: gid ? Buffer.from(gid.replaceAll(':', ''), 'hex') : undefined,
  };
}

export class Wire {
  #unread = Buffer.alloc(0);
  readonly #chunks: AsyncIterator<Buffer>;

  private constructor(
    private readonly socket: Socket,
    readonly isClient: boolean,
  ) {
    socket.setNoDelay().setKeepAlive(true, 10_000);
    socket.on('error', () => {}); // reported by the next read, unless the test is over
    socket.on('timeout', () => socket.destroy(new Error(`nothing came for ${TIMEOUT_MS / 1000} s`)));
    this.#chunks = socket[Symbol.asyncIterator]();
  }

  static async dial(host: string, port: number): Promise<Wire> {
    const wire = new Wire(connect({ host, port, timeout: TIMEOUT_MS }), true);
    await once(wire.socket, 'connect').catch((error: unknown) => {
      throw new FarbufError('PEER_LOST', `cannot connect to ${host} port ${port}: ${messageOf(error)}`, {
        fix: 'Start the server first',
      });
    });
    return wire;
  }

  /** Accepts one client, then stops listening. */
  static async accept(host: string, port: number, onListening?: (port: number) => void): Promise<Wire> {
    const server = createServer().listen(port, host);
    server.maxConnections = 1;
    try {
      await once(server, 'listening');
      onListening?.((server.address() as AddressInfo).port);
      const [socket] = (await once(server, 'connection')) as [Socket];
      return new Wire(socket, false);
    } catch (error) {
      throw new FarbufError('IO', `cannot listen on ${host} port ${port}: ${messageOf(error)}`, {
        fix: 'Give an address of this machine, and a free port with -p',
      });
    } finally {
      server.close();
    }
  }

  /** Exchanges one block with the peer. `patient` turns the timeout off, since the peer may still be measuring. */
  async swap(block: Buffer, { patient = false } = {}): Promise<Buffer> {
    this.socket.setTimeout(patient ? 0 : TIMEOUT_MS);
    if (this.isClient) this.socket.write(block);
    while (this.#unread.length < block.length) {
      const { value } = await this.#chunks.next().catch((error: unknown) => {
        throw new FarbufError('PEER_LOST', `the other end was lost: ${messageOf(error)}`, { fix: SAME_FLAGS });
      });
      if (!value) throw new FarbufError('PEER_LOST', 'the other end hung up', { fix: SAME_FLAGS });
      this.#unread = Buffer.concat([this.#unread, value]);
    }
    this.socket.setTimeout(0);
    const theirs = this.#unread.subarray(0, block.length);
    this.#unread = this.#unread.subarray(block.length);
    if (!this.isClient) await new Promise((sent) => this.socket.write(block, sent));
    return theirs;
  }

  /** Negotiates the MTU and `cycle`, the minimum buffer size in bytes (perftest's "cycle buffer"). */
  async greet(ourMtu: number): Promise<{ mtu: number; cycle: number }> {
    const version = Number.parseFloat(
      (await this.swap(Buffer.from(ANNOUNCED_VERSION.padEnd(16, '\0')))).toString('latin1'),
    );
    if (!(version >= OLDEST_VERSION)) throw malformed('a version');
    const cycle = Math.max(PAGE, await this.#swapInteger(PAGE));
    if (cycle > LARGEST_CYCLE)
      throw new FarbufError('LIMIT', `the other end asks for a cycle buffer above ${LARGEST_CYCLE} bytes`);
    await this.#swapInteger(CACHE_LINE);
    const code = (await this.swap(Buffer.from(`${Math.log2(ourMtu) - 7}\0`))).toString('latin1', 0, 1);
    if (!/[1-5]/.test(code)) throw malformed('an MTU');
    return { mtu: Math.min(ourMtu, 128 << Number(code)), cycle };
  }

  async swapReport(ours: Report): Promise<Report> {
    const field = async (value: number, whole = false) => {
      const block = Buffer.alloc(8);
      if (whole) block.writeBigUInt64BE(BigInt(value));
      else block.writeDoubleBE(value);
      const theirs = await this.swap(block, { patient: true });
      return whole ? Number(theirs.readBigUInt64BE()) : theirs.readDoubleBE();
    };
    return {
      size: await field(ours.size, true),
      iterations: await field(ours.iterations, true),
      peak: await field(ours.peak),
      average: await field(ours.average),
      messageRate: await field(ours.messageRate),
    };
  }

  /** With `linger`, first waits for perftest 6.06's final message. perftest fails if it cannot send that message. */
  async close({ linger = false } = {}): Promise<void> {
    if (linger) {
      this.socket.setTimeout(1000);
      await this.#chunks.next().catch(() => {});
    }
    this.socket.destroy();
  }

  async #swapInteger(value: number): Promise<number> {
    const block = Buffer.alloc(4);
    block.writeInt32BE(value);
    return (await this.swap(block)).readInt32BE();
  }
}
