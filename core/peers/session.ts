import { availableParallelism } from 'node:os';
import type { TLSSocket } from 'node:tls';
import type { Settings } from '../config/settings.js';
import type { ArgsOf, Call, PeerConnection, ResultOf } from '../contracts/service.js';
import type { Cancellation } from '../cancellation.js';
import { asFarbufError, type FarbufError } from '../errors.js';
import { ignore } from '../waiting.js';
import { RpcConnection } from '../rpc/connection.js';
import type { ServedCall } from '../rpc/serving.js';
import type { Setup } from './link-setup.js';
import type { ConnectionToken } from './listener.js';
import { isSameHost, type Machine } from './identity.js';
import type { Hello } from './calls.js';

/** One authenticated connection to a peer. Its links and drafts end with it. */
export class Session implements PeerConnection {
  /** The peer's description of itself. The handshake sets it before the session is listed as connected. */
  peer!: Hello;
  sameHost = false;
  lost?: FarbufError;
  /** Set once the application has used the session. An idle session then stays open, so that `peerLost` can fire. */
  kept = false;
  usedAt = performance.now();
  /** Set while the session is being closed for idleness, which does not count as losing the peer. */
  leaving = false;
  /** The links that are being set up, by id. */
  readonly setups = new Map<string, Setup>();
  readonly remote: { readonly host: string; readonly port: number };
  /** Whether the connection stays within this machine, and so uses no NIC. */
  readonly loopback: boolean;
  private readonly rpc: RpcConnection;
  private readonly lossListeners = new Set<(why: FarbufError) => void>();

  constructor(
    private readonly socket: TLSSocket,
    readonly role: 'client' | 'server',
    /** The authority that this node dialled. Undefined if the peer dialled. */
    readonly dialled: string | undefined,
    private readonly settings: Settings,
    dispatch: (session: Session, name: string, args: unknown, call: ServedCall) => unknown,
  ) {
    this.remote = { host: socket.remoteAddress ?? '', port: socket.remotePort ?? 0 };
    this.loopback = socket.remoteAddress === socket.localAddress || /^(::ffff:)?127\./.test(this.remote.host);
    this.rpc = new RpcConnection(
      socket,
      settings.timeouts,
      (...call) => dispatch(this, ...call),
      (why) => this.close(why),
    );
    this.rpc.peerName = dialled;
  }

  get authorities(): string[] {
    return [...new Set([this.dialled ?? this.peer.authority, this.peer.authority])];
  }

  /** The smaller of the two ends' `streams` settings. If neither is set, it is derived from their CPU core counts. */
  get streams(): number {
    const asked = Math.min(this.settings.streams ?? Infinity, this.peer.streams ?? Infinity);
    const cores = Math.min(availableParallelism(), this.peer.cores);
    return asked < Infinity ? asked : Math.max(2, Math.min(8, this.sameHost ? cores >> 1 : cores));
  }

  greet(peer: Hello, ours: Machine): void {
    this.peer = peer;
    this.sameHost = isSameHost(ours, peer, this.loopback);
    this.rpc.peerName = peer.name;
  }

  call<C extends Call>(call: C, args: ArgsOf<C>, cancellation?: Cancellation): Promise<ResultOf<C>> {
    return this.rpc.call(call, args, cancellation);
  }

  /**
   * Makes a call that fails as soon as it is cancelled, with no fence, so the call must not read or write a region. If
   * the peer completes the call anyway, `undo` is called with the result.
   */
  async ask<C extends Call>(
    call: C,
    args: ArgsOf<C>,
    cancellation: Cancellation,
    undo?: (result: ResultOf<C>) => void,
  ): Promise<ResultOf<C>> {
    const calling = this.rpc.call(call, args, cancellation, undo);
    try {
      return await cancellation.race(calling);
    } catch (error) {
      if (error !== cancellation.reason) throw error;
      calling.then(undo, ignore);
      throw asFarbufError(error, 'ABORTED', { peer: this.peer.name });
    }
  }

  /** Derives a 32-byte secret for `label` from the TLS session. Only the two ends can compute it. */
  secret(label: string): Buffer {
    if (this.lost) throw this.lost;
    return this.socket.exportKeyingMaterial(32, 'EXPORTER-farbuf', Buffer.from(label));
  }

  connectionToken(label: string): ConnectionToken {
    return { token: this.secret(`token/${label}`), answer: this.secret(`answer/${label}`) };
  }

  /** Calls `listener` when the connection ends, or now if it has. Returns a function that removes the listener. */
  onLost(listener: (why: FarbufError) => void): () => void {
    if (this.lost) listener(this.lost);
    else this.lossListeners.add(listener);
    return () => this.lossListeners.delete(listener);
  }

  close(why: FarbufError): void {
    if (this.lost) return;
    this.lost = asFarbufError(why, 'PEER_LOST', { peer: this.rpc.peerName });
    this.rpc.close(this.lost);
    for (const listener of this.lossListeners) listener(this.lost);
    this.lossListeners.clear();
  }
}
