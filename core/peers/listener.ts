import { once } from 'node:events';
import { createServer, type ListenOptions, type Server, type Socket } from 'node:net';
import { LIMITS } from '../limits.js';
import { deadline, deferred, ignore, type Deferred } from '../waiting.js';
import { CONTROL, DATA, readPreamble, writePreamble } from './preamble.js';

/** The single-use token that a data connection must present, and the token that this end sends in reply. */
export interface ConnectionToken {
  readonly token: Buffer;
  readonly answer: Buffer;
}

/**
 * Accepts connections that present the cluster key or a token. Limits how many may be waiting to authenticate, and for
 * how long.
 */
export class Listener {
  readonly server: Server = createServer({ noDelay: true }, (socket) => void this.admit(socket));
  private readonly unauthenticated = new Set<Socket>();
  private readonly expected = new Map<string, { answer: Buffer; arrival: Deferred<Socket> }>();

  constructor(
    private readonly timeoutMs: number,
    private readonly authenticate?: (socket: Socket) => Promise<void>,
  ) {}

  async listen(where: ListenOptions): Promise<void> {
    await once(this.server.listen(where), 'listening');
    this.server.on('error', ignore); // one failed accept must not crash the process
  }

  expect({ token, answer }: ConnectionToken, signal: AbortSignal): Promise<Socket> {
    const arrival = deferred<Socket>();
    this.expected.set(token.toString('hex'), { answer, arrival });
    signal.addEventListener('abort', () => {
      this.expected.delete(token.toString('hex'));
      arrival.reject(signal.reason);
      arrival.promise.then((socket) => socket.destroy(), ignore);
    });
    return arrival.promise;
  }

  close(): void {
    this.server.close();
    for (const socket of this.unauthenticated) socket.destroy();
  }

  private async admit(socket: Socket): Promise<void> {
    socket.on('error', ignore);
    // At the limit, drop the oldest unauthenticated connection, so that silent ones cannot lock out real peers.
    const [oldest] = this.unauthenticated;
    if (oldest && this.unauthenticated.size >= LIMITS.unauthenticatedConnections)
      this.unauthenticated.delete(oldest.destroy());
    this.unauthenticated.add(socket);
    const cancel = deadline(this.timeoutMs, () => socket.destroy());
    try {
      const { purpose, token } = await readPreamble(socket);
      const expected = this.expected.get(token.toString('hex'));
      if (purpose === DATA && expected) {
        this.expected.delete(token.toString('hex'));
        await writePreamble(socket, DATA, expected.answer);
        expected.arrival.resolve(socket);
      } else if (purpose === CONTROL && this.authenticate) {
        void writePreamble(socket, CONTROL).catch(ignore);
        await this.authenticate(socket);
      } else {
        socket.destroy();
      }
    } catch {
      socket.destroy();
    } finally {
      cancel();
      this.unauthenticated.delete(socket);
    }
  }
}
