import { EventEmitter } from 'node:events';
import type { DependencyContainer } from 'tsyringe';
import { Cancellation, type StopOptions } from './cancellation.js';
import { parseSize } from './config/size.js';
import type { Channel } from './contracts/gpu-driver.js';
import type { ForeignMemory, MemoryKind } from './contracts/memory-provider.js';
import { GPU_DRIVER, TRANSPORT, type Json } from './contracts/plugin.js';
import type { Service } from './contracts/service.js';
import type { TransportCapabilities } from './contracts/transport.js';
import { FarbufError } from './errors.js';
import { Events } from './events.js';
import { Gpu } from './gpu.js';
import { IDENTITY } from './injection.js';
import { closed, drain, shutDown } from './lifecycle.js';
import { Memories } from './memory/memories.js';
import type { Region } from './memory/region.js';
import { Regions } from './memory/regions.js';
import type { View, ViewLike } from './memory/view.js';
import { CALLS, type ShareFacts } from './peers/calls.js';
import { PeerFinder, type Member } from './peers/finder.js';
import type { Identity } from './peers/identity.js';
import { encodeNotification, type Notification } from './peers/notification.js';
import { Peers } from './peers/peers.js';
import { checkName, parseShareUrl, parseUrl } from './peers/url.js';
import { resolveEach, type PluginStatus } from './plugins/loader.js';
import { Services } from './services.js';
import { Leases } from './shares/leases.js';
import { copyMeta } from './shares/meta.js';
import { Draft, Remote, remoteShare } from './shares/remote.js';
import { Shares, type Share, type ShareEnded, type ShareOptions } from './shares/shares.js';
import { measureCeiling, type CeilingOptions } from './transfer/ceiling.js';
import { Channels } from './transfer/channels.js';
import { Copies, type CopyOptions } from './transfer/copies.js';
import { Mappings } from './transfer/mappings.js';
import { Mover } from './transfer/mover.js';
import { Notifications } from './transfer/notifications.js';
import type { Path, Receipt } from './transfer/receipt.js';
import { ThirdParty } from './transfer/third-party.js';
import type { Timing, TimingOptions } from './transfer/timing.js';
import { ignore } from './waiting.js';

export interface AllocOptions {
  /** The kind of memory to allocate. The default is the `memory` setting of the node that will own the memory. */
  memory?: string;
}

export interface Listing {
  readonly name: string;
  readonly size: number;
  readonly memory: string;
  readonly access: 'read' | 'write';
  /** Whether a peer created the share. Peers may replace or remove only such shares. */
  readonly removable: boolean;
  /** Set if a look-up would fail, because the share is being replaced in place or is `unreadable`. */
  readonly incomplete?: boolean;
  /** Why this entry of a store cannot be read, such as "is a link that leads out of the store". */
  readonly unreadable?: string;
}

export interface CreateOptions extends AllocOptions, StopOptions {
  meta?: Json;
  /** Free the old share before allocating the draft, to save memory. Readers get STALE until `commit()`. */
  inPlace?: boolean;
}

export interface PeerDescription {
  readonly name: string;
  readonly sameHost: boolean;
  readonly memories: readonly string[];
  /** The peer's kinds of memory whose device can be used by only one process at a time. */
  readonly exclusive: readonly string[];
  readonly transports: readonly string[];
  /** The versions of the vendor libraries that the peer's transports use. */
  readonly versions: Readonly<Record<string, string>>;
}

export interface TransportDescription extends TransportCapabilities {
  readonly name: string;
}

export interface NodeEvents {
  notify: [Notification];
  shareEnded: [ShareEnded];
  peerLost: [{ readonly peer: string; readonly error: FarbufError }];
}

/** A node with only the core's methods, and none from services. It keeps the process alive until it is closed. */
export class CoreNode extends EventEmitter<NodeEvents> {
  readonly name: string;
  /** The URL by which peers reach this node: `far://` followed by its name or address. */
  readonly url: string;
  readonly memories: readonly MemoryKind[];
  readonly transports: readonly TransportDescription[];
  readonly #container: DependencyContainer;
  readonly #copies: Copies;
  #closing?: Promise<void>;

  /** @internal */
  constructor(
    container: DependencyContainer,
    readonly plugins: readonly PluginStatus[],
    /** The `host:port` that the node listens on, or undefined if it does not listen. */
    readonly address: string | undefined,
  ) {
    super();
    this.#container = container;
    this.#copies = container.resolve(Copies);
    this.name = container.resolve<Identity>(IDENTITY).name;
    this.url = `far://${container.resolve(Peers).authority}`;
    this.memories = container
      .resolve(Memories)
      .all()
      .map(({ kind }) => kind);
    this.transports = resolveEach(container, TRANSPORT).map(({ name, capabilities }) => ({ ...capabilities, name }));
    // Emit in a microtask, so that an error thrown by a listener becomes an uncaught exception instead of a log line.
    const events = container.resolve(Events);
    events.on('peerLost', (lost) => queueMicrotask(() => this.emit('peerLost', lost)));
    events.on('shareEnded', (ended) => queueMicrotask(() => this.emit('shareEnded', ended)));
    events.on('notify', (notification) => queueMicrotask(() => this.emit('notify', notification)));
  }

  /** Returns this node's instance of a service, which is what the service's `setup` returned. */
  service<Instance extends object>(service: Service<Instance>): Instance {
    return this.#use(Services).get(service);
  }

  /** Allocates zeroed memory. `size` is a number of bytes, or text such as `1GiB`. */
  async alloc(size: number | string, { memory }: AllocOptions = {}): Promise<Region> {
    return this.#use(Regions).allocate(parseSize(size), memory);
  }

  /** Returns a region over the array's own memory, without copying. */
  wrap(array: ArrayBufferView): Region {
    return this.#use(Regions).wrap(array);
  }

  /** Returns a region over memory that another process or API allocated. */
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
    return this.#use(PeerFinder).withPeer(node, options, async (session, cancellation) => {
      // Open a link now. Opening needs the peer's event loop, which may be blocked by the time of the first copy.
      const linking = this.#use(Mover).requestLink(session, cancellation).catch(ignore);
      const [facts] = await Promise.all([session.ask(CALLS.lookup, { name }, cancellation), linking]);
      return new Remote(remoteShare(session, facts), this.#container.resolve(Leases));
    });
  }

  /** Resolves when every byte is in the destination. Each view may be local or remote. */
  copy(from: ViewLike, to: ViewLike, options: CopyOptions = {}): Promise<Receipt> {
    return this.#closing ? Promise.reject(closed()) : this.#copies.copy(from, to, options);
  }

  /**
   * Lets GPU kernels write directly from a local view to a remote view. `launch` must launch the kernels, with the
   * channel as an argument, before it returns. Resolves when the kernels have ended and their writes have landed.
   */
  async channel(from: View, to: View, launch: (channel: Channel) => unknown, options: StopOptions = {}): Promise<Path> {
    return this.#use(Channels).lend(from, to, launch, options);
  }

  /** Whether two views contain the same bytes. It compares checksums, as `verify` does, and transfers no payload. */
  async equal(a: ViewLike, b: ViewLike, options: StopOptions & { transport?: string } = {}): Promise<boolean> {
    return this.#use(Copies).equal(a, b, options);
  }

  /**
   * Maps a peer's share as a local region. The peer must be on this host. The region stays valid until it is freed,
   * even if the share's name is removed.
   */
  async map(url: string, options: StopOptions = {}): Promise<Region> {
    const map = async (cancellation: Cancellation) =>
      this.#use(Mappings).map(await this.lookup(url, { cancellation }), cancellation);
    return Cancellation.during(options, map, 'the call');
  }

  /** Allocates a draft on a peer. Other nodes can look up its name only after `commit()`. */
  async create(
    url: string,
    size: number | string,
    { memory, meta, inPlace, ...options }: CreateOptions = {},
  ): Promise<Draft> {
    const { node, name } = parseShareUrl(url);
    const args = { name, size: parseSize(size), memory, meta: copyMeta(meta), inPlace };
    return this.#use(PeerFinder).withPeer(node, options, async (session, cancellation) => {
      const discard = ({ id }: ShareFacts) => void session.call(CALLS.discard, { id }).catch(ignore);
      const facts = await session.ask(CALLS.create, args, cancellation, discard);
      return new Draft(remoteShare(session, facts), this.#container.resolve(Leases));
    });
  }

  /** Asks a node how many more bytes peers may allocate on it. The result also names the kind of memory. */
  async room(
    peer: string,
    { memory, ...options }: AllocOptions & StopOptions = {},
  ): Promise<{ memory: string; bytes: number }> {
    return this.#use(PeerFinder).ask(peer, CALLS.room, { memory }, options);
  }

  /** Lists a node's named shares. If the URL includes a name, lists only the shares whose names begin with it. */
  async list(url: string, options: StopOptions = {}): Promise<Listing[]> {
    const { node, name: prefix } = parseUrl(url);
    if (prefix) checkName(prefix);
    return this.#use(PeerFinder).ask(node, CALLS.list, { prefix }, options);
  }

  async remove(url: string, options: StopOptions = {}): Promise<void> {
    const { node, name } = parseShareUrl(url);
    await this.#use(PeerFinder).ask(node, CALLS.remove, { name }, options);
  }

  /** Sends a notification that is not tied to a copy. `peer` is a name, an address or a URL. */
  async notify(peer: string, data: Uint8Array | string, options: StopOptions = {}): Promise<void> {
    const message = encodeNotification('', data);
    await this.#use(PeerFinder).withPeer(peer, options, (session, cancellation) =>
      this.#use(Notifications).send(session, message, cancellation),
    );
  }

  /** Lists the rc file's targets and the nodes in the directory, without contacting any of those nodes. */
  async members(options: StopOptions = {}): Promise<Member[]> {
    const members = (cancellation: Cancellation) => cancellation.race(this.#use(PeerFinder).members());
    return Cancellation.during(options, members, 'the call');
  }

  /** Connects to a peer and reports its kinds of memory and its transports. */
  async describe(peer: string, options: StopOptions = {}): Promise<PeerDescription> {
    const session = await this.#use(PeerFinder).withPeer(peer, options, async (found) => found);
    const { name, memories, transports } = session.peer;
    return {
      name,
      sameHost: session.sameHost,
      memories: memories.map((it) => it.name),
      exclusive: memories.filter((it) => it.exclusive).map((it) => it.name),
      transports: transports.map((it) => it.name),
      versions: Object.fromEntries(transports.flatMap((it) => Object.entries(it.versions ?? {}))),
    };
  }

  /** Benchmarks writes from one peer's share to another peer's share. The source's node runs and times them. */
  async time(from: View, to: View, options: TimingOptions): Promise<Timing> {
    return Cancellation.during(options, (cancellation) => this.#use(ThirdParty).time(from, to, options, cancellation));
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
   * Measures a transport's upper limit in bytes per second. It copies between two local views without farbuf's
   * protocol, using bare sockets, memcpy or a device copy. Returns null if the limit cannot be measured.
   */
  async ceiling(from: View, to: View, options: CeilingOptions): Promise<number | null> {
    if (this.#closing) throw closed();
    const transport = this.transports.find(({ name }) => name === options.transport);
    return measureCeiling(from, to, options, transport);
  }

  /**
   * Leaves the directory, refuses peers' new look-ups and allocations, and waits up to `timeouts.drain` for copies to
   * finish. Returns whether they all finished. Call `close()` next.
   */
  async drain(): Promise<boolean> {
    if (this.#closing) throw closed();
    return drain(this.#container);
  }

  /** Stops all copies, revokes all shares and frees all regions. */
  close(): Promise<void> {
    return (this.#closing ??= shutDown(this.#container));
  }

  #use<T>(part: new (...dependencies: never[]) => T): T {
    if (this.#closing) throw closed();
    return this.#container.resolve<T>(part as never);
  }
}
