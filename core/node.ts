import { EventEmitter } from 'node:events';
import type { DependencyContainer } from 'tsyringe';
import {
  Broadcasts,
  type BroadcastOptions,
  type BroadcastReceipt,
  type BroadcastSource,
} from './broadcast/broadcasts.js';
import { Relays } from './broadcast/relays.js';
import { parseSize } from './config/size.js';
import type { Channel } from './contracts/gpu-driver.js';
import type { ForeignMemory, MemoryKind } from './contracts/memory-provider.js';
import { GPU_DRIVER, MEMORY_PROVIDER, TRANSPORT, type Json } from './contracts/plugin.js';
import { Cancellation, type StopOptions } from './cancellation.js';
import { DirectoryCache } from './directory/cache.js';
import { asFarbufError, FarbufError } from './errors.js';
import { Gpu } from './gpu.js';
import { Memories } from './memory/memories.js';
import type { Region } from './memory/region.js';
import { Regions } from './memory/regions.js';
import type { View, ViewLike } from './memory/view.js';
import { openTensors, type Tensors } from './models/tensors.js';
import { Engine } from './native/engine.js';
import { Drain } from './operating/drain.js';
import type { MetricsServer } from './operating/metrics.js';
import { PeerFinder, type Member } from './peers/finder.js';
import { IdleCloser } from './peers/idle.js';
import type { Identity } from './peers/identity.js';
import { Links } from './peers/links.js';
import type { Args, Method, Result, ShareFacts } from './peers/calls.js';
import { Peers } from './peers/peers.js';
import { Recheck } from './peers/recheck.js';
import type { Session } from './peers/session.js';
import { checkName, parseShareUrl, parseUrl } from './peers/url.js';
import { resolveEach, type PluginStatus } from './plugins/loader.js';
import { PeerAllocations } from './shares/peer-allocations.js';
import { copyMeta } from './shares/meta.js';
import { Draft, Remote, remoteShare } from './shares/remote.js';
import { Shares, type Share, type ShareOptions } from './shares/shares.js';
import { Statuses, type Diagnosis, type NodeStatus } from './survey/status.js';
import { Surveys, type Survey, type SurveyRoute } from './survey/surveys.js';
import { readUsage, type Usage } from './survey/usage.js';
import { IDENTITY, METRICS } from './tokens.js';
import { Ceiling, type CeilingOptions } from './transfer/ceiling.js';
import { Channels } from './transfer/channels.js';
import { Copies, type CopyOptions } from './transfer/copies.js';
import { Mappings } from './transfer/mappings.js';
import { Mover } from './transfer/mover.js';
import { notificationBytes, Notifications, type Notification } from './transfer/notifications.js';
import type { Path, Receipt } from './transfer/receipt.js';
import { ThirdParty } from './transfer/third-party.js';
import type { Timing, TimingOptions } from './transfer/timing.js';
import { ignore } from './waiting.js';

export interface AllocOptions {
  /** A kind of memory; by default the `memory` setting of the node that allocates. */
  memory?: string;
}

export interface Listing {
  readonly name: string;
  readonly size: number;
  readonly memory: string;
  readonly access: 'read' | 'write';
  /** Whether a peer created it, so that peers may replace or remove it. */
  readonly removable: boolean;
  /** A look-up fails: it is being replaced in place, or it is `unreadable`. */
  readonly incomplete?: boolean;
  /** Why this thing in a store cannot be read, such as "is a link that leads out of the store". */
  readonly unreadable?: string;
}

export interface CreateOptions extends AllocOptions, StopOptions {
  meta?: Json;
  /** Free what has the name now, so that there need not be room for both. Readers get STALE until the commit. */
  inPlace?: boolean;
}

export interface PeerDescription {
  readonly name: string;
  readonly sameHost: boolean;
  readonly memories: readonly string[];
  /** Those of its memories whose use claims a device. */
  readonly exclusive: readonly string[];
  readonly transports: readonly string[];
  /** Of the vendors' software behind its transports. */
  readonly versions: Readonly<Record<string, string>>;
}

export interface NodeEvents {
  notify: [Notification];
  peerLost: [{ readonly peer: string; readonly error: FarbufError }];
}

/** This process's place in the cluster. It keeps the process alive until it is closed. */
export class FarbufNode extends EventEmitter<NodeEvents> {
  readonly name: string;
  /** `far://` and how peers reach this node. */
  readonly url: string;
  readonly memories: readonly MemoryKind[];
  /** `host:port` of its Prometheus metrics, if they are on. */
  readonly metricsAddress?: string;
  readonly #container: DependencyContainer;
  readonly #copies: Copies;
  #closing?: Promise<void>;

  /** @internal */
  constructor(
    container: DependencyContainer,
    readonly plugins: readonly PluginStatus[],
    /** `host:port`, unless the node does not listen. */
    readonly address: string | undefined,
  ) {
    super();
    this.#container = container;
    this.#copies = container.resolve(Copies);
    container.resolve(PeerAllocations);
    container.resolve(IdleCloser);
    container.registerInstance(Surveys, new Surveys(container));
    container.resolve(Relays);
    container.resolve(Recheck);
    this.metricsAddress = metricsOf(container)?.address;
    const peers = container.resolve(Peers);
    this.name = container.resolve<Identity>(IDENTITY).name;
    this.url = `far://${peers.authority}`;
    this.memories = container
      .resolve(Memories)
      .all()
      .map(({ kind }) => kind);
    // Deferred, so that a listener which throws cannot keep other events from being delivered.
    peers.onLost = ({ peer }, error) => queueMicrotask(() => this.emit('peerLost', { peer: peer.name, error }));
    container.resolve(Notifications).onNotification = (notification) =>
      queueMicrotask(() => this.emit('notify', notification));
  }

  /** Zeroed memory. `size` is a number of bytes or text such as `1GiB`. */
  async alloc(size: number | string, { memory }: AllocOptions = {}): Promise<Region> {
    return this.#use(Regions).allocate(parseSize(size), memory);
  }

  /** A region that aliases the array's own memory. */
  wrap(array: ArrayBufferView): Region {
    return this.#use(Regions).wrap(array);
  }

  /** A region over memory that another process or API allocated. */
  async adopt(foreign: ForeignMemory, { memory }: AllocOptions = {}): Promise<Region> {
    return this.#use(Regions).adopt(foreign, memory);
  }

  async share(view: ViewLike, options: ShareOptions = {}): Promise<Share> {
    return this.#use(Shares).share(view, options);
  }

  lookup(url: string): Promise<Remote>;
  lookup(url: string, options?: StopOptions): Promise<Remote>;
  async lookup(url: string, options: StopOptions = {}): Promise<Remote> {
    const { node, name } = parseShareUrl(url);
    return this.#withPeer(node, options, async (session, cancellation) => {
      // A link opens now, while the peer is answering, so that copies need nothing of its event loop.
      const linking = this.#use(Mover).requestLink(session, cancellation).catch(ignore);
      const [facts] = await Promise.all([session.ask('lookup', { name }, cancellation), linking]);
      return new Remote(remoteShare(session, facts));
    });
  }

  /** The tensors of a safetensors share, of the shards that an index names, or of the folder that holds either. */
  tensors(url: string): Promise<Tensors>;
  tensors(url: string, options?: StopOptions): Promise<Tensors>;
  async tensors(url: string, options: StopOptions = {}): Promise<Tensors> {
    return openTensors(this, url, options);
  }

  /** Resolves when every byte is in the destination. Each view may be local or remote. */
  copy(from: ViewLike, to: ViewLike, options: CopyOptions = {}): Promise<Receipt> {
    return this.#closing ? Promise.reject(closed()) : this.#copies.copy(from, to, options);
  }

  /** @internal */
  static polls(node: FarbufNode): boolean {
    return node.#container.resolve(Engine).polls;
  }

  /**
   * Makes `far://a,b,c/NAME` on each node, or with `*` on every other one. They pass the bytes on to each other, and
   * each is verified. A node that fails does not stop the rest: see the receipt's `failed`.
   */
  async broadcast(from: BroadcastSource, url: string, options: BroadcastOptions = {}): Promise<BroadcastReceipt> {
    const receipt = await this.#use(Broadcasts).send(from, url, options);
    if (this.#closing) throw closed();
    return receipt;
  }

  /**
   * Lets kernels write from a local view to a remote one by themselves. `launch` passes them the channel as an
   * argument before it returns. Resolves when they have ended and all that they sent is in place.
   */
  async channel(from: View, to: View, launch: (channel: Channel) => unknown, options: StopOptions = {}): Promise<Path> {
    return this.#use(Channels).lend(from, to, launch, options);
  }

  /** Whether two views hold the same bytes, by the checksums of `verify`. No payload moves. */
  async equal(a: ViewLike, b: ViewLike, options: StopOptions & { transport?: string } = {}): Promise<boolean> {
    return this.#use(Copies).equal(a, b, options);
  }

  /** A share's memory as a local region, on one host. It outlives the name until it is freed. */
  async map(url: string, options: StopOptions = {}): Promise<Region> {
    const map = async (cancellation: Cancellation) =>
      this.#use(Mappings).map(await this.lookup(url, { cancellation }), cancellation);
    return Cancellation.during(options, map, 'the call');
  }

  /** Allocates on a peer. The name appears at `commit()`. */
  async create(
    url: string,
    size: number | string,
    { memory, meta, inPlace, ...options }: CreateOptions = {},
  ): Promise<Draft> {
    const { node, name } = parseShareUrl(url);
    const args = { name, size: parseSize(size), memory, meta: copyMeta(meta), inPlace };
    return this.#withPeer(node, options, async (session, cancellation) => {
      const discard = ({ id }: ShareFacts) => void session.call('discard', { id }).catch(ignore);
      return new Draft(remoteShare(session, await session.ask('create', args, cancellation, discard)));
    });
  }

  /** How many more bytes peers may create on a node, and in which kind of memory. */
  async room(
    peer: string,
    { memory, ...options }: AllocOptions & StopOptions = {},
  ): Promise<{ memory: string; bytes: number }> {
    return this.#ask(authorityOf(peer), 'room', { memory }, options);
  }

  /** A node's named shares; with a name in the URL, those that begin with it. */
  async list(url: string, options: StopOptions = {}): Promise<Listing[]> {
    const { node, name: prefix } = parseUrl(url);
    if (prefix) checkName(prefix);
    return this.#ask(node, 'list', { prefix }, options);
  }

  async remove(url: string, options: StopOptions = {}): Promise<void> {
    const { node, name } = parseShareUrl(url);
    await this.#ask(node, 'remove', { name }, options);
  }

  /** Sends a message without a copy. `peer` is a name, an address or a URL. */
  async notify(peer: string, data: Uint8Array | string, options: StopOptions = {}): Promise<void> {
    const bytes = notificationBytes(data);
    await this.#withPeer(authorityOf(peer), options, (session, cancellation) =>
      this.#use(Notifications).send(session, '', bytes, undefined, cancellation),
    );
  }

  /** The cluster's nodes: the rc file's targets, and those in the directory. None is contacted. */
  async members(options: StopOptions = {}): Promise<Member[]> {
    return Cancellation.during(
      options,
      (cancellation) => cancellation.race(this.#use(PeerFinder).members()),
      'the call',
    );
  }

  /** Connects to a peer and says what it has. */
  async describe(peer: string, options: StopOptions = {}): Promise<PeerDescription> {
    const {
      peer: { name, memories, transports },
      sameHost,
    } = await this.#withPeer(authorityOf(peer), options, async (session) => session);
    const exclusive = memories.filter((it) => it.exclusive).map((it) => it.name);
    return {
      name,
      sameHost,
      memories: memories.map((it) => it.name),
      exclusive,
      transports: transports.map((it) => it.name),
      versions: Object.fromEntries(transports.flatMap((it) => Object.entries(it.versions ?? {}))),
    };
  }

  /** What this node or a peer is and holds: its version, GPUs, memory, shares and connections. */
  async status(peer?: string, options: StopOptions = {}): Promise<NodeStatus> {
    if (peer === undefined) return this.#use(Statuses).take();
    return this.#ask(authorityOf(peer), 'status', null, options);
  }

  /** What doctor's checks find on a peer that runs `farbuf serve`. */
  async diagnose(peer: string, options: StopOptions = {}): Promise<Diagnosis[]> {
    return this.#ask(authorityOf(peer), 'diagnose', null, options);
  }

  /** Times writes from one peer's share to another's, on the node that writes. */
  async time(from: View, to: View, options: TimingOptions): Promise<Timing> {
    return Cancellation.during(options, (cancellation) => this.#use(ThirdParty).time(from, to, options, cancellation));
  }

  /** What this node or a peer runs on; with a route, also the ports that it would use. */
  async survey({
    peer,
    route,
    ...options
  }: { peer?: string; route?: SurveyRoute } & StopOptions = {}): Promise<Survey> {
    if (peer === undefined) return this.#use(Surveys).take(route);
    return this.#ask(authorityOf(peer), 'survey', { route }, options);
  }

  /** How much CPU time this process or a peer's has used. */
  async usage(peer?: string, options: StopOptions = {}): Promise<Usage> {
    if (peer === undefined) return readUsage();
    return this.#ask(authorityOf(peer), 'usage', null, options);
  }

  gpu(kind: string): Gpu {
    const { name } = this.#use(Memories).get(kind).kind;
    for (const driver of resolveEach(this.#container, GPU_DRIVER)) {
      const device = driver.devices().find((it) => it.kind === name);
      if (device) return new Gpu(device, driver, this.#use(Regions));
    }
    throw new FarbufError('NOT_FOUND', `no GPU driver runs kernels on ${name} memory`);
  }

  /**
   * Bytes per second from one local view to another without farbuf's protocol, by the means that a transport
   * uses: bare sockets, memcpy, one device copy or one gather kernel. Null where that cannot be measured here.
   */
  async ceiling(from: View, to: View, options: CeilingOptions): Promise<number | null> {
    return this.#use(Ceiling).measure(from, to, options);
  }

  /**
   * Leaves the directory, refuses peers' new look-ups and creations, and waits up to `timeouts.drain` for copies to
   * finish. Says whether they did. Call `close()` next.
   */
  async drain(): Promise<boolean> {
    return this.#use(Drain).run(() => this.#closing !== undefined);
  }

  /** Stops all copies, revokes all shares and frees all regions. */
  close(): Promise<void> {
    return (this.#closing ??= shutDown(this.#container));
  }

  /** Connects to a peer and runs `work`, both under the caller's timeout and signal. */
  #withPeer<T>(
    peer: string,
    options: StopOptions,
    work: (session: Session, cancellation: Cancellation) => Promise<T>,
  ): Promise<T> {
    const run = async (cancellation: Cancellation) => {
      try {
        cancellation.check();
        return await work(await cancellation.race(this.#use(PeerFinder).find(peer)), cancellation);
      } catch (error) {
        throw error === cancellation.reason ? asFarbufError(error, 'ABORTED', { peer }) : error;
      }
    };
    return Cancellation.during(options, run, 'the call');
  }

  #ask<M extends Method>(peer: string, method: M, args: Args<M>, options: StopOptions): Promise<Result<M>> {
    return this.#withPeer(peer, options, (session, cancellation) => session.ask(method, args, cancellation));
  }

  #use<T>(perNode: new (...dependencies: never[]) => T): T {
    if (this.#closing) throw closed();
    return this.#container.resolve<T>(perNode as never);
  }
}

function metricsOf(container: DependencyContainer): MetricsServer | undefined {
  return container.resolve<{ server?: MetricsServer }>(METRICS).server;
}

function closed(): FarbufError {
  return new FarbufError('CLOSED', 'the node was closed');
}

function authorityOf(peer: string): string {
  return parseUrl(String(peer).includes('://') ? peer : `far://${peer}`).node;
}

/** @internal Regions go first, while the links can still ask peers to unmap them. */
export async function shutDown(container: DependencyContainer): Promise<void> {
  metricsOf(container)?.close();
  const engine = container.resolve(Engine);
  engine.stopWork(closed());
  await container.resolve(DirectoryCache).close();
  container.resolve(IdleCloser).close();
  container.resolve(PeerAllocations).close();
  await container.resolve(Regions).close();
  container.resolve(Peers).close(closed());
  await container.resolve(Links).close();
  await engine.close();
  const parts = [TRANSPORT, GPU_DRIVER, MEMORY_PROVIDER].flatMap((token) =>
    resolveEach<{ close?(): void | Promise<void> }>(container, token),
  );
  for (const part of parts) await part.close?.();
}
