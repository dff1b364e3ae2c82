import { setMaxListeners } from 'node:events';
import { rm } from 'node:fs/promises';
import type { AddressInfo, NetConnectOpts, Socket } from 'node:net';
import { join } from 'node:path';
import type { TLSSocket } from 'node:tls';
import { makeSocketFolder } from '../config/folders.js';
import type { Json } from '../contracts/plugin.js';
import type { LinkSetup, PeerInfo, StreamLink } from '../contracts/transport.js';
import { FarbufError } from '../errors.js';
import { native } from '../native/bindings.js';
import { deadline, deferred, ignore, type Deferred } from '../waiting.js';
import { secure } from './authentication.js';
import { Listener, type ConnectionToken } from './listener.js';
import { DATA, dial } from './preamble.js';
import type { Session } from './session.js';
import { CALLS } from './calls.js';

/** This node's side of one attempt to open a link. The peer runs its own `Setup` at the same time. */
export class Setup implements LinkSetup {
  readonly role: 'client' | 'server';
  /** One encryption key for each of the link's streams. Set only if the engine must encrypt the streams. */
  engineKeys?: Uint8Array[];
  /** The name of the link's transport. */
  transport = '';
  wantedFor?: LinkSetup['wantedFor'];
  private readonly aborter = new AbortController();
  readonly signal: AbortSignal = this.aborter.signal;
  private readonly mail: Deferred<Json>[] = [];
  private sent = 0;
  private received = 0;
  private tokensMade = 0;

  constructor(
    readonly id: string,
    private readonly session: Session,
    private readonly listener: Listener,
    readonly timeoutMs: number,
  ) {
    this.role = session.role;
    setMaxListeners(0, this.signal);
  }

  get peer(): PeerInfo {
    return { name: this.session.peer.name, sameHost: this.session.sameHost };
  }

  get streams(): number {
    return this.session.streams;
  }

  /** Runs `work` under the set-up's timeout. On failure, every socket that this set-up opened is destroyed. */
  async run<T>(work: () => Promise<T>): Promise<T> {
    const failed = deferred<never>();
    this.signal.addEventListener('abort', () => failed.reject(this.signal.reason));
    const forget = this.session.onLost((why) => this.abort(why));
    const cancel = deadline(this.timeoutMs, () =>
      this.abort(new FarbufError('TIMEOUT', `the link was not ready within ${this.timeoutMs} ms`)),
    );
    try {
      return await Promise.race([work(), failed.promise]);
    } catch (error) {
      this.abort(error);
      throw error;
    } finally {
      cancel();
      forget();
    }
  }

  abort(reason: unknown): void {
    this.aborter.abort(reason);
    for (const slot of this.mail) slot.reject(reason);
  }

  deliver(value: Json): void {
    this.slot(this.received++).resolve(value);
  }

  async exchange<T extends Json>(mine: T): Promise<T> {
    this.signal.throwIfAborted();
    const theirs = this.slot(this.sent++);
    this.session.call(CALLS.exchange, { id: this.id, value: mine }).catch((error) => this.abort(error));
    return (await theirs.promise) as T;
  }

  ask(question: Json): Promise<Json> {
    return this.session.call(CALLS.askLink, { transport: this.transport, id: this.id, question });
  }

  secret(label: string): Uint8Array {
    return this.session.secret(`secret/${this.id}/${label}`);
  }

  async sockets(count: number): Promise<Socket[]> {
    if (this.role === 'server') return this.accept(this.listener, count, null);
    await this.exchange(null);
    return this.connect(this.session.remote, count);
  }

  async encryptedSockets(count: number): Promise<TLSSocket[]> {
    const label = `tls/${this.tokensMade}`;
    const sockets = await this.sockets(count);
    return Promise.all(sockets.map((socket, index) => secure(socket, this.role, this.secret(`${label}/${index}`))));
  }

  async encryptedLink(): Promise<StreamLink> {
    // JavaScript encrypts on one thread, so it needs only two streams: the express lane and one for large copies.
    if (!this.session.peer.engineEncrypts || !native().canEncrypt())
      return { type: 'stream', streams: await this.encryptedSockets(2) };
    const streams = await this.sockets(1 + this.streams);
    this.engineKeys = streams.map((_, index) => this.secret(`engine-tls/${index}`));
    return { type: 'stream', streams };
  }

  async localSockets(count: number): Promise<Socket[]> {
    if (this.role === 'client') return this.connect({ path: String(await this.exchange<string | null>(null)) }, count);
    // The socket's folder is private to this user, and is removed as soon as the peer has connected.
    const folder = await makeSocketFolder();
    const listener = new Listener(this.timeoutMs);
    try {
      const path = join(folder, 'link');
      await listener.listen({ path });
      return await this.accept(listener, count, path);
    } finally {
      listener.close();
      await rm(folder, { recursive: true, force: true });
    }
  }

  async socketBetween(ours: string, theirs: string, timeoutMs: number): Promise<Socket | undefined> {
    const [token] = this.nextTokens(1) as [ConnectionToken];
    const attempt = new AbortController();
    this.signal.addEventListener('abort', () => attempt.abort(this.signal.reason));
    if (this.role === 'client') {
      const port = await this.exchange<number | null>(null);
      const cancel = deadline(timeoutMs, () => attempt.abort());
      const where = typeof port === 'number' && { host: theirs, port, localAddress: ours };
      const socket = where ? await dialWith(token, where, attempt.signal).catch(ignore) : undefined;
      cancel();
      await this.exchange(Boolean(socket));
      return socket ?? undefined;
    }
    const listener = new Listener(timeoutMs);
    try {
      const arrival = listener.expect(token, attempt.signal);
      await listener.listen({ host: ours, port: 0 }).catch(ignore);
      await this.exchange((listener.server.address() as AddressInfo | null)?.port ?? null);
      if (await this.exchange<boolean | null>(null)) return await arrival;
      attempt.abort();
      return undefined;
    } finally {
      listener.close();
    }
  }

  private slot(index: number): Deferred<Json> {
    return (this.mail[index] ??= deferred());
  }

  private nextTokens(count: number): ConnectionToken[] {
    return Array.from({ length: count }, () => this.session.connectionToken(`${this.id}/${this.tokensMade++}`));
  }

  private async accept(listener: Listener, count: number, where: string | null): Promise<Socket[]> {
    const arrivals = this.nextTokens(count).map((token) => listener.expect(token, this.signal));
    await this.exchange(where);
    return Promise.all(arrivals);
  }

  private connect(where: NetConnectOpts, count: number): Promise<Socket[]> {
    return Promise.all(this.nextTokens(count).map((token) => dialWith(token, where, this.signal)));
  }
}

async function dialWith(
  { token, answer }: ConnectionToken,
  where: NetConnectOpts,
  signal: AbortSignal,
): Promise<Socket> {
  const [socket, preamble] = await dial(where, signal, DATA, token);
  if (preamble.token.equals(answer)) return socket;
  socket.destroy();
  throw new FarbufError('DENIED', 'a data connection reached some other process');
}
