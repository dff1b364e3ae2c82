import { FD_HANDLE } from '../contracts/plugin.js';
import type { Move, Transport } from '../contracts/transport.js';
import type { Cancellation, StopOptions } from '../cancellation.js';
import { asFarbufError, FarbufError, hasCode } from '../errors.js';
import { Events } from '../events.js';
import { inject, perNode } from '../injection.js';
import { commonHandles } from '../memory/block.js';
import { factsOf, Memories } from '../memory/memories.js';
import type { LocalPlace, View } from '../memory/view.js';
import { native, type Outcome } from '../native/bindings.js';
import { Engine, LOCAL } from '../native/engine.js';
import { PeerFinder } from '../peers/finder.js';
import { Links } from '../peers/links.js';
import { decodeNotification, encodeNotification } from '../peers/notification.js';
import type { Session } from '../peers/session.js';
import type { RemoteShare } from '../shares/remote.js';
import { blame, checkLive, fencedByDefault } from './checks.js';
import { bounces, localCosts } from './costs.js';
import { OneSided } from './one-sided.js';
import { Planner, type PathRequest } from './planner.js';
import { CODEC, LOCAL_PATH, type Moved, type Path, type PathOptions, type Receipt } from './receipt.js';
import { Routes } from './routes.js';

// A copy that uses a revoked key breaks a one-sided link, and so fails every other copy on that link. Those other
// copies are retried many times. The copy that broke the link is retried only once.
const MOST_FAULTS = 16;
const MOST_FAULTS_OF_ITS_OWN = 2;

const engineLinksOnly = ({ capabilities: { sort, maps } }: Transport) =>
  sort === 'direct' && !maps ? { reason: 'it carries only payload', fix: 'None is needed' } : undefined;

const encryptedLinksOnly = (transport: Transport) =>
  engineLinksOnly(transport) ??
  (transport.capabilities.encrypted ? undefined : { reason: 'it does not encrypt', fix: 'None is needed' });

const channelLinksOnly = ({ capabilities: { channels } }: Transport) =>
  channels
    ? undefined
    : { reason: 'kernels cannot post on it', fix: '"farbuf doctor" says what a transport for kernels needs' };

/** Copies one view to another, at least one of them local, with retries and fallback. It also computes checksums. */
@perNode()
export class Mover {
  constructor(
    @inject(Engine) private readonly engine: Engine,
    @inject(Planner) private readonly planner: Planner,
    @inject(Links) private readonly links: Links,
    @inject(Routes) private readonly routes: Routes,
    @inject(OneSided) private readonly oneSided: OneSided,
    @inject(PeerFinder) private readonly finder: PeerFinder,
    @inject(Memories) private readonly memories: Memories,
    @inject(Events) private readonly events: Events,
  ) {}

  move(from: View, to: View, options: PathOptions, cancellation: Cancellation): Promise<Moved> {
    if (!('local' in to.place)) return this.metered('write', from, to, options, cancellation);
    if (!('local' in from.place)) return this.metered('read', to, from, options, cancellation);
    return this.locally(from, to, options, cancellation);
  }

  /** Starts a copy with one native call, or returns undefined if it has no route. Calls `replan` if the route fails. */
  onRoute(
    from: View,
    to: View,
    options: PathOptions & StopOptions & { notify?: Uint8Array | string },
    replan: (changes: { notify?: Uint8Array; timeout?: number }) => Promise<Receipt>,
  ): Promise<Receipt> | undefined {
    const writes = 'local' in from.place;
    if (writes === 'local' in to.place) return undefined;
    const [local, remote] = writes ? [from, to] : [to, from];
    const { facts } = remote.place as RemoteShare;
    const { notify, timeout, cancellation } = options;
    if (cancellation?.reason || (writes && facts.access === 'read')) return undefined;
    checkLive(local.place);
    const notification = notify === undefined ? undefined : encodeNotification(facts.name, notify);
    const started = this.routes.start(writes, local, remote, options, notification, cancellation);
    if (!started) return undefined;

    const [{ request, link, number, path: planned }, ticket] = started;
    const bytes = local.size;
    const since = this.events.hasListeners('copied') ? performance.now() : undefined;
    const deadline = timeout && performance.now() + timeout;
    return new Promise((resolve, reject) => {
      const succeed = (outcome?: Outcome) => {
        const path = { ...planned, rejected: planned.rejected.map((it) => ({ ...it })) };
        if (outcome?.saved) path.codec = CODEC;
        if (outcome?.data.length)
          path.hostCopies = (outcome.data[0] as number) + bounces(request.source, request.destination);
        if (since) this.events.emit('copied', { op: request.op, bytes, path, milliseconds: performance.now() - since });
        resolve({ bytes, wireBytes: bytes - (outcome?.saved ?? 0), path });
      };
      const fail = (error: FarbufError) => {
        try {
          // The engine cannot tell why a one-sided copy was cut off, so do not mark the transport as failed.
          if (!(link.posting && error.code === 'NO_PATH' && error.fenced)) this.passOver(request, planned, error);
          const left = deadline && Math.max(1, Math.ceil(deadline - performance.now()));
          resolve(replan({ notify: notification && decodeNotification('', notification)?.data, timeout: left }));
        } catch (failure) {
          this.events.emit('copyFailed', failure as FarbufError);
          reject(failure);
        }
      };
      this.engine.await(ticket, number, bytes, { succeed, fail }, cancellation);
    });
  }

  /** Runs a write that GPU kernels perform. `launch` starts the kernels, and after that the write is never retried. */
  lend(from: View, to: View, launch: Move['launch'], cancellation: Cancellation): Promise<Path> {
    return this.withPeer('write', from, to, {}, cancellation, launch);
  }

  async sessionOf(share: Pick<RemoteShare, 'session'>, cancellation: Cancellation): Promise<Session> {
    const { session } = share;
    if (!session.lost) return session;
    try {
      share.session = await cancellation.race(this.finder.findInstance(session.peer.instance, session.authorities));
      share.session.kept ||= session.kept;
      return share.session;
    } catch (error) {
      throw cancellation.reason ?? (hasCode(error, 'STALE') ? error : session.lost);
    }
  }

  /**
   * Picks a link for checksums and notifications, and returns its id in the engine. One-sided links never qualify. Uses
   * `transport`'s link if it is open, or else the fastest link. If `transport` encrypts, so does the chosen link.
   */
  async requestLink(session: Session, cancellation: Cancellation, transport?: string): Promise<number> {
    const host = factsOf(this.memories.get('host'));
    const open = transport === undefined ? undefined : this.links.current(session, transport)?.number;
    if (open !== undefined) return open;
    const request: PathRequest = {
      session,
      op: 'write',
      source: host,
      handles: [FD_HANDLE],
      destination: host,
      bytes: 0,
      pieces: 0,
      only: this.planner.encrypts(transport) ? encryptedLinksOnly : engineLinksOnly,
    };
    return (await this.planner.plan(request, cancellation)).link.number as number;
  }

  async checksums(view: View, cancellation: Cancellation, transport?: string): Promise<Buffer> {
    if (view.size > 0) return this.askForChecksums(view, cancellation, transport);
    if (!('local' in view.place)) await this.checkShareExists(view, cancellation, transport);
    return Buffer.alloc(0);
  }

  private async askForChecksums(
    { place, layout }: View,
    cancellation: Cancellation,
    transport?: string,
  ): Promise<Buffer> {
    const { native: engine } = this.engine;
    const link =
      'local' in place
        ? LOCAL
        : await this.requestLink(await this.sessionOf(place, cancellation), cancellation, transport);
    const start = () => ('local' in place ? engine.checksum(layout) : engine.checksumRemote(place.id, layout));
    const summing = this.engine.run({ link, start }, cancellation);
    return (await ('local' in place ? summing : summing.catch(blame(place.session))))?.data ?? Buffer.alloc(0);
  }

  /** Checks that an empty view's share still exists. Copying the view would not notice, since no bytes move. */
  async checkShareExists(view: View, cancellation: Cancellation, transport?: string): Promise<void> {
    // Asks for the checksums of zero bytes. An older peer refuses that as INVALID, but only after it finds the share.
    await this.askForChecksums(view, cancellation, transport).catch((error) => {
      if (!hasCode(error, 'INVALID')) throw error;
    });
  }

  private async locally(
    from: View,
    to: View,
    { transport, zeroCopy }: PathOptions,
    cancellation: Cancellation,
  ): Promise<Path> {
    const [source, destination] = [(from.place as LocalPlace).local, (to.place as LocalPlace).local];
    const staged = native().isStaged(source.handle, destination.handle);
    const costs = localCosts(factsOf(source), factsOf(destination), staged);
    if (transport !== undefined && transport !== 'local') {
      throw new FarbufError('NO_PATH', `both views are in one process, so ${transport} cannot be used`, {
        fix: 'Leave out the transport option',
      });
    }
    if (zeroCopy && costs.hostCopies > 0) {
      throw new FarbufError('NO_PATH', `${from.memory} to ${to.memory} passes through a host buffer`, {
        fix: 'Leave out zeroCopy',
      });
    }
    const start = () => this.engine.native.copy(from.layout, to.layout);
    if (from.size > 0) await this.engine.run({ link: LOCAL, bytes: from.size, start }, cancellation);
    return { ...LOCAL_PATH, ...costs, rejected: [] };
  }

  private metered(
    op: 'read' | 'write',
    local: View,
    remote: View,
    options: PathOptions,
    cancellation: Cancellation,
  ): Promise<Moved> {
    const start = performance.now();
    const moving = this.withPeer(op, local, remote, options, cancellation);
    if (local.size > 0)
      moving.then(
        (path) => this.events.emit('copied', { op, bytes: local.size, path, milliseconds: performance.now() - start }),
        (error) => this.events.emit('copyFailed', asFarbufError(error, 'INTERNAL')),
      );
    return moving;
  }

  private async withPeer(
    op: 'read' | 'write',
    local: View,
    remote: View,
    { transport, zeroCopy, compress }: PathOptions,
    cancellation: Cancellation,
    launch?: Move['launch'],
  ): Promise<Moved> {
    const share = remote.place as RemoteShare;
    const place = local.place as LocalPlace;
    const session = share.session.lost ? await this.sessionOf(share, cancellation) : share.session;
    const ours = factsOf(place.local);
    const writing = op === 'write';
    let request: PathRequest = {
      session,
      op,
      source: writing ? ours : share.kind,
      handles: writing ? commonHandles(place.blocks) : share.facts.handles,
      destination: writing ? share.kind : ours,
      bytes: local.size,
      pieces: Math.max(local.pieces, remote.pieces),
      transport,
      zeroCopy: Boolean(zeroCopy),
      only: launch && channelLinksOnly,
    };
    let launched = false;
    const launchOnce: Move['launch'] =
      launch &&
      ((channel) => {
        launched = true;
        launch(channel);
      });
    let [faults, faultsOfItsOwn] = [0, 0];
    while (true) {
      const plan = await this.planner.plan(request, cancellation);
      const { link, path } = plan;
      if (local.size === 0) return path;
      try {
        if (link.oneSided) {
          const { fault, kept, ...more } = await this.oneSided.move(link, op, local, remote, cancellation, launchOnce);
          if (kept) this.routes.add({ ...plan, path: { ...path, ...more } }, request, local, remote);
          if (!fault) return { ...path, ...more };
          if (launched) throw fault;
          if (fault.code !== 'PEER_LOST') faultsOfItsOwn++;
          if (++faults < MOST_FAULTS && faultsOfItsOwn < MOST_FAULTS_OF_ITS_OWN) continue;
          if (transport !== undefined) throw fault;
          this.planner.reportFailure(request, path.transport, fault);
          continue;
        }
        // Store no route for a `zeroCopy` copy on a message link: a later copy with other pieces might need staging.
        if (!(zeroCopy && link.transport.capabilities.sort === 'message'))
          this.routes.add(plan, request, local, remote);
        const start = () => {
          this.engine.describeCompression({ compress, zeroCopy });
          this.engine.native.transfer(share.id, remote.layout, local.layout, writing, Boolean(zeroCopy));
        };
        const outcome = await this.engine.run({ link: link.number as number, bytes: local.size, start }, cancellation);
        const moved = outcome?.saved ? { ...path, codec: CODEC, saved: outcome.saved } : path;
        // Only a message link reports how often it staged the data, since that depends on the pieces at both ends.
        const staged = outcome?.data[0];
        if (staged === undefined) return moved;
        const hostCopies = staged + bounces(request.source, request.destination);
        if (!zeroCopy || hostCopies === 0) return { ...moved, hostCopies };
        request = { ...request, wouldStage: [...(request.wouldStage ?? []), path.transport] };
      } catch (error) {
        if (launch) throw asFarbufError(error, 'INTERNAL', { peer: session.peer.name });
        this.passOver(request, path, error);
      }
    }
  }

  /**
   * Marks the transport as failed, so that the next one is tried. This applies only to a fenced NO_PATH error, on a
   * copy that did not ask for a specific transport. In any other case, rethrows the error.
   */
  private passOver(request: PathRequest, path: Path, error: unknown): void {
    if (!hasCode(error, 'NO_PATH') || error.fenced === false || request.transport !== undefined)
      throw fencedByDefault(asFarbufError(error, 'INTERNAL', { peer: request.session.peer.name }));
    this.planner.reportFailure(request, path.transport, error);
  }
}
