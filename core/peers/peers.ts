import type { Socket } from 'node:net';
import { availableParallelism } from 'node:os';
import type { TLSSocket } from 'node:tls';
import { formatAddress } from '../config/address.js';
import type { Address, Settings } from '../config/settings.js';
import { MISSING_TRANSPORT, TRANSPORT, type Logger } from '../contracts/plugin.js';
import type { Call, CallHandler } from '../contracts/service.js';
import type { MissingTransport, Transport } from '../contracts/transport.js';
import { asFarbufError, FarbufError, hasCode, messageOf } from '../errors.js';
import { Events } from '../events.js';
import { IDENTITY, inject, injectAll, LOGGER, perNode, SETTINGS } from '../injection.js';
import { LIMITS } from '../limits.js';
import { getOrAdd } from '../maps.js';
import { factsOf, Memories } from '../memory/memories.js';
import { DATA_VERSION, native } from '../native/bindings.js';
import { Engine } from '../native/engine.js';
import { deadline, ignore } from '../waiting.js';
import { secure } from './authentication.js';
import { bestFirst, failureOf, type Attempt } from './best-address.js';
import { LONGEST_TEXT } from '../rpc/define.js';
import type { ServedCall } from '../rpc/serving.js';
import { handOver } from './descriptors.js';
import { Listener } from './listener.js';
import type { Identity } from './identity.js';
import { Keyring } from './keyring.js';
import { Setup } from './link-setup.js';
import { CALLS, type Hello } from './calls.js';
import { CONTROL, dial } from './preamble.js';
import { Session } from './session.js';

const HEARTBEAT = 'heartbeat';

const tooManyPeers = () => new FarbufError('LIMIT', `a node has at most ${LIMITS.peers} peers`);

/** This node's sessions: their handshakes and heartbeats, and the handlers for their calls. */
@perNode()
export class Peers {
  /** The node part of a URL by which others can reach this node. */
  authority: string;
  /** While set, calls that start new work are refused. */
  draining = false;
  readonly listener: Listener;

  private readonly sessions = new Set<Session>();
  private readonly greeted = new Set<Session>();
  private readonly handlers = new Map<string, { readonly call: Call; readonly handler: CallHandler<Call, Session> }>();
  private closed?: FarbufError;

  constructor(
    @inject(SETTINGS) private readonly settings: Settings,
    @inject(IDENTITY) private readonly identity: Identity,
    @inject(LOGGER) private readonly log: Logger,
    @inject(Engine) private readonly engine: Engine,
    @inject(Events) private readonly events: Events,
    @inject(Keyring) private readonly keyring: Keyring,
    @inject(Memories) private readonly memories: Memories,
    @injectAll(TRANSPORT.name) private readonly transports: Transport[],
    @injectAll(MISSING_TRANSPORT.name, { isOptional: true }) private readonly missing: MissingTransport[],
  ) {
    this.authority = identity.name;
    this.listener = new Listener(settings.timeouts.connect, (socket) => this.accept(socket));
    this.handle(CALLS.hello, (peer, session) => {
      if (session.peer) throw new FarbufError('PROTOCOL', 'it was greeted twice');
      if (this.greeted.size >= LIMITS.peers) throw tooManyPeers();
      session.greet(peer, identity);
      this.startHeartbeat(session).catch(ignore);
      return this.hello();
    });
    this.handle(CALLS.exchange, ({ id, value }, session) => session.setups.get(id)?.deliver(value ?? null));
  }

  handle<C extends Call>(call: C, handler: CallHandler<C, Session>): void {
    if (this.handlers.has(call.name)) throw new FarbufError('CONFIG', `the call "${call.name}" is answered already`);
    this.handlers.set(call.name, { call, handler: handler as CallHandler<Call, Session> });
  }

  /** Returns the connected sessions. The newest come first, since a restarted peer's older sessions are dead. */
  connected(): Session[] {
    return [...this.greeted].reverse();
  }

  isSelf({ instance }: Hello): boolean {
    return instance === this.identity.instance;
  }

  /** Connects to the first address that authenticates and passes `check`. */
  async connect(addresses: readonly Address[], label: string, check: (peer: Hello) => void): Promise<Session> {
    const { connect } = this.settings.timeouts;
    const attempts = addresses.map((address): Attempt => ({ address, aborter: new AbortController() }));
    const cancel = deadline(connect, () => {
      for (const { address, aborter } of attempts)
        aborter.abort(new FarbufError('TIMEOUT', `${formatAddress(address)} did not answer within ${connect} ms`));
    });
    const dialling = attempts.map(async (attempt) => {
      const [socket] = await dial(attempt.address, attempt.aborter.signal, CONTROL).catch((error) => {
        attempt.aborter.abort(error);
        throw error;
      });
      return { attempt, socket };
    });
    try {
      for await (const { attempt, socket } of bestFirst(dialling)) {
        const session = await this.introduce(socket, label, check).catch((error) => attempt.aborter.abort(error));
        if (!session) continue;
        for (const other of attempts) if (other !== attempt) other.aborter.abort();
        return session;
      }
    } finally {
      cancel();
    }
    throw failureOf(attempts, label);
  }

  /** Runs this end's part of a link's set-up. The other end must call `setUp` with the same id. */
  async setUp<T>(session: Session, work: (setup: Setup) => Promise<T>, id: string): Promise<T> {
    const setup = this.setupOf(session, id);
    try {
      return await setup.run(() => work(setup));
    } finally {
      session.setups.delete(id);
    }
  }

  close(why: FarbufError): void {
    this.closed = why;
    this.listener.close();
    this.keyring.close();
    for (const session of this.sessions) session.close(why);
  }

  private setupOf(session: Session, id: string): Setup {
    const { connect } = this.settings.timeouts;
    return getOrAdd(session.setups, id, () => new Setup(id, session, this.listener, connect));
  }

  private hello(): Hello {
    const { name, instance, host, bootSession, hostUnknown, user } = this.identity;
    return {
      name,
      instance,
      host,
      bootSession,
      hostUnknown,
      user,
      authority: this.authority,
      memories: this.memories.all().map(factsOf),
      transports: this.transports.map(({ name, capabilities, versions }) => ({
        name,
        bytesPerSecond: capabilities.bytesPerSecond,
        versions,
      })),
      missing: this.missing.map(({ name: transport, reason, fix }) => ({
        name: transport,
        reason: reason.slice(0, LONGEST_TEXT),
        fix: fix.slice(0, LONGEST_TEXT),
      })),
      streams: this.settings.streams,
      cores: availableParallelism(),
      dataVersion: DATA_VERSION,
      engineEncrypts: native().canEncrypt(),
      encrypt: this.settings.encrypt,
      peerTimeout: this.settings.timeouts.peer,
    };
  }

  private async introduce(socket: Socket, label: string, check: (peer: Hello) => void): Promise<Session> {
    const session = this.begin(await this.secure(socket, 'client'), 'client', label);
    // Create the heartbeat link's Setup now, since the peer's messages for it can arrive before the answer to `hello`.
    this.setupOf(session, HEARTBEAT);
    session.greet(await session.call(CALLS.hello, this.hello()), this.identity);
    check(session.peer);
    await this.startHeartbeat(session);
    return session;
  }

  private async secure(socket: Socket, role: 'client' | 'server'): Promise<TLSSocket> {
    const [key, ...others] = await this.keyring.current();
    if (socket.destroyed) throw new Error('the connection was closed');
    return secure(socket, role, key as Buffer, ...others).catch((error) => Promise.reject(this.keyring.explain(error)));
  }

  private async accept(socket: Socket): Promise<void> {
    const from = socket.remoteAddress;
    try {
      const session = this.begin(await this.secure(socket, 'server'), 'server');
      const closeIfSilent = () => session.peer || session.close(new FarbufError('TIMEOUT', 'it sent no greeting'));
      const cancelDeadline = deadline(this.settings.timeouts.connect, closeIfSilent);
      session.onLost(cancelDeadline);
    } catch (error) {
      if (hasCode(error, 'DENIED'))
        this.log.info(`refused ${from}, which does not have the cluster key`, { event: 'refused', address: from });
      throw error;
    }
  }

  private begin(socket: TLSSocket, role: 'client' | 'server', dialled?: string): Session {
    if (this.closed) throw this.closed;
    // Allow extra incoming sessions, so that a caller over the peer limit gets a LIMIT error rather than a reset.
    const lobby = role === 'server' ? LIMITS.unauthenticatedConnections : 0;
    if (this.sessions.size >= LIMITS.peers + lobby) throw tooManyPeers();
    const session = new Session(socket, role, dialled, this.settings, (...call) => this.dispatch(...call));
    this.sessions.add(session);
    session.onLost((why) => {
      this.sessions.delete(session);
      if (!this.greeted.delete(session) || this.closed || session.leaving) return;
      const { name: peer } = session.peer;
      this.log.info(`${peer} is gone: ${why.reason}`, { event: 'peer-lost', peer, code: why.code });
      this.events.emit('peerLost', { peer, error: why });
    });
    return session;
  }

  private dispatch(from: Session, name: string, args: unknown, served: ServedCall): unknown {
    const { call, handler } = this.handlers.get(name) ?? {};
    if (!call || !handler)
      throw new FarbufError('PROTOCOL', `it does not know the call "${name}"`, {
        fix: 'Upgrade farbuf there, or load the plugin that answers it',
      });
    const parsed = call.args.safeParse(args);
    if (!parsed.success)
      throw new FarbufError('PROTOCOL', `the arguments of "${name}" are malformed: ${messageOf(parsed.error)}`);
    if (!from.peer && call !== CALLS.hello && call !== CALLS.exchange)
      throw new FarbufError('PROTOCOL', `"${name}" came too early`);
    if (this.draining && call.startsWork)
      throw new FarbufError('UNAVAILABLE', 'it is shutting down', { fix: 'Try again when it is back' });
    return handler(parsed.data, from, served);
  }

  /** The engine sends heartbeats on their own connection, so a node with a blocked event loop does not seem dead. */
  private async startHeartbeat(session: Session): Promise<void> {
    const timeout = this.settings.timeouts.peer;
    const interval = Math.max(1, Math.ceil(Math.min(2000, timeout / 5, session.peer.peerTimeout / 5)));
    const listener = { closed: (why: FarbufError) => session.close(why) };
    const start = ([fd]: number[]) =>
      this.engine.openLink(listener, (link) => this.engine.native.openHeartbeat(link, fd as number, interval, timeout));
    this.greeted.add(session);
    const [peer, address] = [session.peer.name, session.remote.host];
    this.log.info(`${peer} is connected`, { event: 'peer-connected', peer, address });
    try {
      const connect = async (setup: Setup) => handOver(await setup.sockets(1), setup, start);
      const link = await this.setUp(session, connect, HEARTBEAT);
      session.onLost((why) => this.engine.closeLink(link, why.reason));
    } catch (error) {
      session.close(asFarbufError(error, 'PEER_LOST'));
      throw error;
    }
  }
}
