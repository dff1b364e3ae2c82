import { randomUUID } from 'node:crypto';
import type { Duplex } from 'node:stream';
import type { Settings } from '../config/settings.js';
import { TRANSPORT, type Logger } from '../contracts/plugin.js';
import type { Link, LinkLimit, LinkSetup, OneSidedLink, Transport } from '../contracts/transport.js';
import { FarbufError, messageOf } from '../errors.js';
import { Events } from '../events.js';
import { inject, injectAll, LOGGER, perNode, SETTINGS } from '../injection.js';
import { getOrAdd } from '../maps.js';
import { ActiveUses } from '../memory/active-uses.js';
import { Memories } from '../memory/memories.js';
import { DATA_VERSION, type LinkCounters, type NotificationId } from '../native/bindings.js';
import { Engine } from '../native/engine.js';
import { allocationMs, ignore } from '../waiting.js';
import { handOver, isPlainSocket } from './descriptors.js';
import type { Setup } from './link-setup.js';
import { decodeNotification } from './notification.js';
import { Peers } from './peers.js';
import { Posting } from './posting.js';
import type { Session } from './session.js';
import { CALLS } from './calls.js';

// After a session ends, its links stay open this long, so that answers in flight can still arrive.
const CLOSING_GRACE_MS = 250;
// A peer may have to pin a whole share to answer `askLink`, so the call's timeout allows for pinning this many bytes.
const LARGEST_SHARE_BYTES = 2 ** 40;

export interface OpenLink {
  readonly id: string;
  readonly transport: Transport;
  readonly session: Session;
  /** The engine's id for the link. Unset for a one-sided link, which uses `posting.number` instead. */
  readonly number?: number;
  readonly oneSided?: OneSidedLink;
  readonly posting?: Posting;
  /** On a mapping link, the kind of memory whose provider opens the peer's IPC handles. */
  readonly memory?: string;
  /** Whether the link's bytes pass through JavaScript, which costs a host copy at each end. */
  readonly pumped: boolean;
  /** `at`: when the link was last requested. `moves`: the number of moves in flight. `movedAt`: when one last ended. */
  readonly usage: { at: number; moves: number; movedAt?: number };
  /** Whatever must be stopped when the link closes, such as the peer's grants. */
  readonly uses: ActiveUses;
  close(reason: string): void;
}

/** Returns the engine's id for a link of any type, or undefined if all the link's copies run in TypeScript. */
export const engineNumberOf = (link: OpenLink): number | undefined => link.number ?? link.posting?.number;

interface Slot {
  opening?: Promise<OpenLink>;
  open?: OpenLink;
  broken?: string;
  /** The latest link's measured speed. It is kept after the link closes, to avoid reopening a slow link to measure. */
  limit?: LinkLimit;
  wantedFor?: LinkSetup['wantedFor'];
  /** Set while the peer is asked whether the link may close. New users of the link wait for the answer. */
  retiring?: Promise<void>;
}

function streamsOf(link: Link): readonly Duplex[] {
  if (link.type === 'message') return link.shortcut ? [link.socket, link.shortcut] : [link.socket];
  return link.type === 'stream' ? link.streams : link.type === 'mapping' ? link.sockets : [];
}

/** Manages each session's links. A transport's link is opened on first use, and reopened after it breaks. */
@perNode()
export class Links {
  /** Called with each notification that a link accepted but the peer did not confirm. */
  onUndelivered?: (link: OpenLink, message: Buffer, id: NotificationId) => void;
  private readonly slots = new WeakMap<Session, Map<string, Slot>>();
  private readonly peerNumbers = new WeakMap<Session, number>();
  private lastPeerNumber = 0;
  private readonly all = new Set<OpenLink>();
  private readonly servedByClosed = new Map<string, LinkCounters>();
  private readonly closing = new Set<Promise<void>>();

  constructor(
    @inject(Peers) private readonly peers: Peers,
    @inject(Engine) private readonly engine: Engine,
    @inject(Events) private readonly events: Events,
    @inject(Memories) private readonly memories: Memories,
    @inject(SETTINGS) private readonly settings: Settings,
    @inject(LOGGER) private readonly log: Logger,
    @injectAll(TRANSPORT.name) private readonly transports: Transport[],
  ) {
    const { timeouts } = settings;
    peers.handle(CALLS.openLink, async ({ transport, id }, session, call) => {
      call.keepAlive(timeouts.connect);
      this.current(session, transport)?.close('the peer replaced the link');
      await this.begin(session, this.transport(transport), id);
    });
    peers.handle(CALLS.dropLink, async ({ transport, id }, session) => {
      const current = this.current(session, transport);
      if (current?.id === id) current.close('a transfer of the peer failed');
      await Promise.all(this.closing);
    });
    peers.handle(CALLS.askLink, async ({ transport, id, question }, session, call) => {
      call.keepAlive(allocationMs(LARGEST_SHARE_BYTES));
      const link = await this.ready(session, transport);
      if (link?.id !== id || !link.oneSided?.answer) throw new FarbufError('CLOSED', `no ${transport} link is open`);
      return link.oneSided.answer(question);
    });
    peers.handle(CALLS.lastMove, (_args, session) => this.msSinceMove(session));
    peers.handle(CALLS.wantLink, async ({ transport, broken }, session, call) => {
      call.keepAlive(timeouts.connect);
      const current = this.current(session, transport);
      if (current && current.id === broken) current.close('the peer lost the link');
      await this.open(session, this.transport(transport));
    });
  }

  current(session: Session, transport: string): OpenLink | undefined {
    const slot = this.slots.get(session)?.get(transport);
    if (!slot?.open || slot.retiring) return undefined;
    slot.open.usage.at = performance.now();
    return slot.open;
  }

  limitOf(session: Session, transport: string): LinkLimit | undefined {
    return this.slots.get(session)?.get(transport)?.limit;
  }

  of(session: Session): OpenLink[] {
    return [...(this.slots.get(session)?.values() ?? [])].flatMap(({ open }) => open ?? []);
  }

  /** Milliseconds since this node's last one-sided copy on the session: 0 during a copy, null if it has made none. */
  msSinceMove(session: Session): number | null {
    const times = this.of(session).flatMap(({ usage: { moves, movedAt }, posting }) => {
      if (moves > 0) return 0;
      return movedAt === undefined ? [] : Math.min(performance.now() - movedAt, posting?.unusedMs ?? Infinity);
    });
    return times.length > 0 ? Math.min(...times) : null;
  }

  everyOpen(): OpenLink[] {
    return [...this.all];
  }

  /** Counts the reads and writes that the engine has served for peers since the node opened, by transport. */
  served(): Map<string, LinkCounters> {
    const totals = structuredClone(this.servedByClosed);
    for (const link of this.all) this.count(link, totals);
    return totals;
  }

  any(session: Session): boolean {
    return [...(this.slots.get(session)?.values() ?? [])].some(({ open, opening }) => open ?? opening);
  }

  /** Closes an idle link, if the peer agrees. */
  retire(link: OpenLink): void {
    const slot = this.slot(link.session, link.transport.name);
    this.events.emit('pathsChanged', link.session);
    slot.retiring ??= link.session
      .call(CALLS.retireLink, { transport: link.transport.name, id: link.id })
      .catch(() => false)
      .then((agreed) => {
        slot.retiring = undefined;
        if (agreed) link.close('it was idle');
        else link.usage.at = performance.now();
      });
  }

  /** Returns the transport's link, if there is one. Waits if this end is still opening it. */
  async ready(session: Session, transport: string): Promise<OpenLink | undefined> {
    const slot = this.slots.get(session)?.get(transport);
    return this.current(session, transport) ?? slot?.open ?? slot?.opening;
  }

  async open(session: Session, transport: Transport, wantedFor?: LinkSetup['wantedFor']): Promise<OpenLink> {
    const slot = this.slot(session, transport.name);
    if (slot.retiring) await slot.retiring;
    const known = this.current(session, transport.name) ?? slot.opening;
    if (known) return known;
    slot.wantedFor = wantedFor;
    if (session.role === 'client') return this.begin(session, transport, randomUUID());
    await session.call(CALLS.wantLink, { transport: transport.name, broken: slot.broken });
    const link = await this.ready(session, transport.name);
    if (!link) throw new FarbufError('PEER_LOST', 'the link closed as soon as it had opened');
    return link;
  }

  async close(): Promise<void> {
    for (const link of this.all) link.close('the node was closed');
    await Promise.all(this.closing);
  }

  private count({ number, transport }: OpenLink, totals: Map<string, LinkCounters>, closing = false): void {
    if (number === undefined) return;
    const total = totals.get(transport.name) ?? { bytesRead: 0, bytesWritten: 0, failures: 0, inProgress: 0 };
    const { bytesRead, bytesWritten, failures, inProgress } = this.engine.native.counters(number);
    total.bytesRead += bytesRead;
    total.bytesWritten += bytesWritten;
    total.failures += failures;
    total[closing ? 'failures' : 'inProgress'] += inProgress;
    totals.set(transport.name, total);
  }

  private transport(name: string): Transport {
    const found = this.transports.find((transport) => transport.name === name);
    if (!found) throw new FarbufError('NO_PATH', `it has no transport "${name}"`);
    return found;
  }

  private slot(session: Session, transport: string): Slot {
    const slots = getOrAdd(this.slots, session, () => new Map());
    return getOrAdd(slots, transport, () => ({}));
  }

  private begin(session: Session, transport: Transport, id: string): Promise<OpenLink> {
    const slot = this.slot(session, transport.name);
    const work = async (setup: Setup) => {
      setup.transport = transport.name;
      setup.wantedFor = slot.wantedFor;
      if (session.role === 'client')
        session.call(CALLS.openLink, { transport: transport.name, id }).catch((error) => setup.abort(error));
      const link = await transport.connect(setup);
      slot.limit = link.type === 'message' ? link.limit : undefined;
      try {
        return (slot.open = await this.activate(link, setup, session, transport));
      } catch (error) {
        await link.close?.();
        throw error;
      }
    };
    const opening = this.peers.setUp(session, work, id).finally(() => {
      if (slot.opening === opening) slot.opening = undefined;
    });
    return (slot.opening = opening);
  }

  private async activate(link: Link, setup: Setup, session: Session, transport: Transport): Promise<OpenLink> {
    const { native } = this.engine;
    const { id } = setup;
    const listener = {
      notified: (message: Buffer) => {
        const notification = decodeNotification(session.peer.name, message);
        if (notification) this.events.emit('notify', notification);
      },
      undelivered: (message: Buffer, sent: NotificationId) => this.onUndelivered?.(open, message, sent),
      closed: (why: FarbufError) => {
        if (posting && this.all.has(open))
          this.log.info(`the ${transport.name} link to ${session.peer.name} broke: ${why.reason}`);
        open.close(why.reason);
      },
    };
    const streams = streamsOf(link);
    const memory = link.type === 'mapping' ? link.memory : undefined;
    const pumped = !streams.every(isPlainSocket);
    const options = {
      peer: getOrAdd(this.peerNumbers, session, () => ++this.lastPeerNumber),
      version: Math.min(DATA_VERSION, session.peer.dataVersion ?? 1),
      pumped,
      loopback: session.loopback,
      compresses: this.settings.compress !== false,
    };
    const register = (start: (number: number) => void) => this.engine.openLink(listener, start);
    const openInEngine = async (fds: number[]) => {
      if (setup.engineKeys) {
        const { pipes, connected } = native.encrypt(fds, setup.engineKeys, setup.role === 'client', setup.timeoutMs);
        await connected;
        setup.signal.throwIfAborted();
        return register((it) => native.openEncryptedLink(it, pipes, options));
      }
      if (link.type === 'stream') return register((it) => native.openStreamLink(it, fds, options));
      if (link.type === 'message') return register((it) => native.openMessageLink(it, fds, link.queues, options));
      if (link.type !== 'mapping') return undefined;
      const opener = this.memories.get(memory ?? 'host');
      const siblings = this.memories.all().flatMap((it) => (it.provider === opener.provider ? [it.handle] : []));
      return register((it) => native.openMappingLink(it, fds, opener.handle, options, siblings));
    };
    const number = await handOver(streams, setup, openInEngine);

    const oneSided = link.type === 'one-sided' ? link : undefined;
    const posting = oneSided?.poster && new Posting(this.engine, oneSided.poster, listener);
    const uses = new ActiveUses();
    const close = (reason: string) => {
      if (!this.all.delete(open)) return;
      const slot = this.slot(session, transport.name);
      if (slot.open === open) Object.assign(slot, { open: undefined, broken: id });
      this.events.emit('pathsChanged', session);
      this.count(open, this.servedByClosed, true);
      if (number !== undefined) this.engine.closeLink(number, reason);
      posting?.close(reason, () => session.call(CALLS.dropLink, { transport: transport.name, id }));
      for (const stream of streams) stream.destroy();
      const closing = uses
        .releaseAll(reason)
        .catch(ignore)
        .then(() => link.close?.())
        .then(() => posting?.forgetKeys())
        .catch((error) => this.log.warn(`closing a ${transport.name} link failed: ${messageOf(error)}`))
        .finally(() => this.closing.delete(closing));
      this.closing.add(closing);
      forget();
    };
    const usage = { at: performance.now(), moves: 0 };
    const open: OpenLink = { id, transport, session, number, oneSided, posting, memory, pumped, usage, uses, close };
    this.all.add(open);
    this.events.emit('pathsChanged', session);
    const forget = session.onLost((why) => setTimeout(close, CLOSING_GRACE_MS, why.reason).unref());
    return open;
  }
}
