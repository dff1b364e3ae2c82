import type { Settings } from '../config/settings.js';
import type { Json, Logger } from '../contracts/plugin.js';
import type { ResultOf } from '../contracts/service.js';
import type { KeptLocalKey, MemoryRange, Move, OneSidedLink, Placement, Registration } from '../contracts/transport.js';
import { Cancellation } from '../cancellation.js';
import { asFarbufError, FarbufError, hasCode } from '../errors.js';
import { inject, LOGGER, perNode, SETTINGS } from '../injection.js';
import { getOrAdd } from '../maps.js';
import type { Block } from '../memory/block.js';
import { ActiveUses } from '../memory/active-uses.js';
import { Regions } from '../memory/regions.js';
import type { LocalPlace, View } from '../memory/view.js';
import { native, type Layout } from '../native/bindings.js';
import { Engine, fenceFailure } from '../native/engine.js';
import { Links, type OpenLink } from '../peers/links.js';
import { CALLS } from '../peers/calls.js';
import { Peers } from '../peers/peers.js';
import type { RemoteShare } from '../shares/remote.js';
import { Shares, type LocalShare } from '../shares/shares.js';
import { allocationMs, answered, deadline, deferred, ignore } from '../waiting.js';
import type { Path } from './receipt.js';

type GrantResult = ResultOf<typeof CALLS.grant>;

interface Access {
  readonly key: Json;
  /** Where the share's bytes lie within the granted ranges. */
  readonly layout: Layout;
  readonly registration?: Registration;
  readonly flush?: boolean;
}

interface Outcome extends Pick<Path, 'registration' | 'placement'> {
  /** Set if the link broke but was fenced, so a retry is safe. Its code is PEER_LOST if another copy broke the link. */
  readonly fault?: FarbufError;
  /** Set if the engine has cached this copy's keys, so that the copy can get a route. */
  readonly kept?: boolean;
}

const spannedBytes = ({ place }: View) => (place as LocalPlace).blocks.reduce((sum, { size }) => sum + size, 0);

/** Gives a move's pieces as (start, length) pairs and as runs. Both forms are lazy, since a link needs only one. */
function piecesOf(ours: Layout, theirs: Layout): Pick<Move, 'local' | 'remote' | 'runs'> {
  let local: Float64Array | undefined;
  let remote: Float64Array | undefined;
  return {
    get local() {
      return (local ??= native().extents(ours));
    },
    get remote() {
      return (remote ??= native().extents(theirs));
    },
    runs: () => ({ local: native().runs(ours), remote: native().runs(theirs) }),
  };
}

/**
 * Runs copies on one-sided links, such as RDMA, and handles their keys, deadlines and fences. If the link has a
 * `poster`, only the first copy between a region and a share runs here. The engine runs the later ones.
 */
@perNode()
export class OneSided {
  private readonly received = new WeakMap<RemoteShare, { link: OpenLink; access: Promise<Access> }>();
  private readonly granted = new WeakMap<LocalShare, WeakMap<OpenLink, Promise<GrantResult>>>();

  constructor(
    @inject(Peers) peers: Peers,
    @inject(Links) links: Links,
    @inject(Shares) shares: Shares,
    @inject(Engine) private readonly engine: Engine,
    @inject(Regions) private readonly regions: Regions,
    @inject(SETTINGS) private readonly settings: Settings,
    @inject(LOGGER) private readonly log: Logger,
  ) {
    peers.handle(CALLS.grant, async ({ id, transport }, session, call) => {
      const offered = shares.withId(id);
      if (transport === undefined) return null;
      const link = await links.ready(session, transport);
      call.keepAlive(allocationMs(spannedBytes(offered.view)));
      if (!link?.oneSided || !link.uses.live) throw new FarbufError('CLOSED', `no ${transport} link is open`);
      const byLink = getOrAdd(this.granted, offered, () => new WeakMap());
      const grant = getOrAdd(byLink, link, () => this.grant(offered, link));
      grant.catch(() => byLink.get(link) === grant && byLink.delete(link));
      return grant;
    });
    peers.handle(CALLS.flush, ({ id }) => this.flush((shares.withId(id).view.place as LocalPlace).blocks));
  }

  async move(
    link: OpenLink,
    op: 'read' | 'write',
    local: View,
    remote: View,
    cancellation: Cancellation,
    launch?: Move['launch'],
  ): Promise<Outcome> {
    const share = remote.place as RemoteShare;
    let access: Access;
    try {
      access = await cancellation.race(this.access(link, share));
    } catch (error) {
      if (cancellation.reason || link.session.lost || (link.uses.live && !hasCode(error, 'CLOSED'))) throw error;
      return this.recover(asFarbufError(error, 'PEER_LOST'), link, share, op, cancellation);
    }
    const { blocks } = local.place as LocalPlace;
    const { ranges, selection, owners } = this.spanned(local);
    const theirSelection = native().select(access.layout, remote.layout);
    cancellation.check();
    // A separate cancellation, so that a closing link stops only this attempt and the copy can be retried.
    const attempt = new Cancellation();
    const forget = cancellation.onStop((reason) => attempt.stop(reason));
    const { posting } = link;
    const { key, layout } = access;
    let theirs = access.registration;
    let placed: { placement?: Placement } = {};
    const report: Move['report'] = ({ remote: registration, placement }) => {
      theirs = registration ?? theirs;
      if (placement) placed = { placement };
    };
    const needsFlush = op === 'read' ? blocks.some(({ allocation }) => allocation.flush) : access.flush;
    let kept = false;
    const keep: Move['keep'] = (words, localKeys) => {
      if (!posting || needsFlush) return;
      kept =
        posting.keepRemoteKey(share.id, share.kind.name, layout, { words, registration: theirs }) &&
        owners.every((block, index) => posting.keepLocalKey(block, op === 'write', localKeys[index] as KeptLocalKey));
    };
    const given = { op, ranges, share: { id: share.facts.id, memory: share.kind.name }, key, launch, report, keep };
    const move = async (signal: AbortSignal, progress: () => void) => {
      const request = Object.assign(piecesOf(selection, theirSelection), given, { signal, progress });
      link.usage.moves++;
      try {
        return await (link.oneSided as OneSidedLink).move(request);
      } finally {
        link.usage.moves--;
        link.usage.movedAt = performance.now();
      }
    };
    const stall = Math.min(this.settings.timeouts.stall, cancellation.stallMs ?? Infinity);
    const stalled = (reason: FarbufError) => cancellation.stop(reason);
    let ours: Registration | void;
    try {
      ours = await ActiveUses.during(
        blocks.map((block) => block.uses),
        cancellation,
        () => ActiveUses.during([link.uses], attempt, () => this.supervise(attempt, stall, stalled, move)),
      );
    } catch (error) {
      for (const { uses } of blocks)
        if (!uses.live) cancellation.stop(new FarbufError('STALE', 'the region was freed'));
      return await this.recover(asFarbufError(error, 'DEVICE'), link, share, op, cancellation);
    } finally {
      forget();
    }
    if (op === 'read') await this.flush(blocks);
    else if (access.flush) await link.session.call(CALLS.flush, { id: share.facts.id }, cancellation);

    if (!ours || !theirs) return { kept, ...placed };
    const registration = op === 'read' ? { source: theirs, destination: ours } : { source: ours, destination: theirs };
    return { kept, ...placed, registration };
  }

  /** Flushes the regions' devices. Allocations of one device may share a flush function, which is called only once. */
  private async flush(blocks: readonly Block[]): Promise<void> {
    for (const flushDevice of new Set(blocks.map(({ allocation }) => allocation.flush)))
      if (flushDevice) await answered(this.settings.timeouts.stall, flushDevice(), "the device's flush");
  }

  private async supervise<T>(
    cancellation: Cancellation,
    stall: number,
    stalled: (reason: FarbufError) => void,
    move: (signal: AbortSignal, progress: () => void) => Promise<T>,
  ): Promise<T> {
    cancellation.check();
    const { fence } = this.settings.timeouts;
    const aborter = new AbortController();
    const unfenced = deferred<never>();
    const watch = () =>
      deadline(stall, () => stalled(new FarbufError('TIMEOUT', `the copy made no progress for ${stall} ms`)));
    let cancelWatch: (() => void) | undefined = watch();
    const progress = () => {
      cancelWatch?.();
      cancelWatch &&= watch();
    };
    let cancelFence: (() => void) | undefined;
    const forget = cancellation.onStop((reason) => {
      cancelFence = deadline(fence, () => unfenced.reject(fenceFailure(reason)));
      aborter.abort(reason);
    });
    try {
      return await Promise.race([move(aborter.signal, progress), unfenced.promise]);
    } finally {
      cancelWatch();
      cancelWatch = undefined;
      cancelFence?.();
      forget();
    }
  }

  /** Drops the link at both ends after a failed move. This fences the move, so that a retry is safe. */
  private async recover(
    error: FarbufError,
    link: OpenLink,
    share: RemoteShare,
    op: 'read' | 'write',
    cancellation: Cancellation,
  ): Promise<Outcome> {
    const { session, transport, id } = link;
    if (error.code === 'FENCE_FAILED' || (error.code === 'NO_PATH' && link.uses.live)) throw error;
    if (cancellation.reason && error.fenced) throw asFarbufError(cancellation.reason, 'ABORTED', { fenced: true });
    const blameless = !link.uses.live || hasCode(error, 'PEER_LOST', 'CLOSED');
    link.close('a transfer failed');

    // Send dropLink even if the copy was cancelled. The call then waits at most `timeouts.fence` for the answer.
    const asking = new Cancellation();
    const dropping = session.call(CALLS.dropLink, { transport: transport.name, id }, asking);
    const forget = cancellation.onStop((reason) => asking.stop(reason));
    if (cancellation.reason) asking.stop(cancellation.reason);
    const unconfirmed = await dropping.then(ignore, (why: unknown) => why).finally(forget);
    const fenced = op === 'read' || !unconfirmed;
    const ended = cancellation.reason ?? session.lost ?? unconfirmed;
    if (ended) throw asFarbufError(ended, 'PEER_LOST', { fenced });

    // A revoked key looks like any other fault, so ask the owner whether the share still exists.
    await session.call(CALLS.grant, { id: share.facts.id }, cancellation);
    const { reason, fix } = error;
    if (!blameless)
      this.log.warn(`the ${transport.name} link to ${session.peer.name} broke: ${reason}${fix ? `. ${fix}` : ''}`);
    return { fault: new FarbufError(blameless ? 'PEER_LOST' : 'DEVICE', reason, { fix, fenced }) };
  }

  private access(link: OpenLink, share: RemoteShare): Promise<Access> {
    const known = this.received.get(share);
    if (known?.link === link) return known.access;
    const access = link.session
      .call(CALLS.grant, { id: share.facts.id, transport: link.transport.name })
      .then((grant) => {
        if (!grant) throw new FarbufError('PROTOCOL', 'it granted no key');
        return { ...grant, layout: native().decode(Buffer.from(grant.selection, 'base64')) };
      });
    this.received.set(share, { link, access });
    access.catch(() => this.received.delete(share));
    return access;
  }

  private async grant(offered: LocalShare, link: OpenLink): Promise<GrantResult> {
    offered.uses.check();
    const { ranges, selection } = this.spanned(offered.view);
    const { id, access, ttl } = offered.facts;
    const share = {
      id,
      lease: ttl !== undefined,
      pieces: offered.view.pieces,
      extents: () => native().extents(selection),
    };
    const granting = (async () => (link.oneSided as OneSidedLink).grant(ranges, access, share))();
    let revoking: Promise<void> | undefined;
    const revoke = (): Promise<void> =>
      (revoking ??= granting.then((grant) => grant.revoke(), ignore).then(() => drops.forEach((drop) => drop())));
    const drops: (() => unknown)[] = [offered.uses.add(revoke), link.uses.add(revoke)];
    try {
      const { key, registration, table } = await granting;
      if (table && !revoking) {
        const added = this.engine.native.addGrant(BigInt(`0x${id}`), table);
        drops.push(() => this.engine.native.endGrant(added));
      }
      const needsFlush = ranges.some(({ allocation }) => allocation.flush);
      return { key, registration, flush: needsFlush, selection: native().encode(selection).toString('base64') };
    } catch (error) {
      await revoke();
      throw asFarbufError(error, 'NO_PATH');
    }
  }

  private spanned(view: View): { ranges: MemoryRange[]; selection: Layout; owners: Block[] } {
    const { ranges: triples, selection } = native().spanned(view.layout);
    const owners = Array.from({ length: triples.length / 3 }, (_, index) =>
      this.regions.block(triples[index * 3] as number),
    );
    const ranges = owners.map(({ memory, allocation, size, uses }, index) => {
      const [, offset = 0, length = 0] = triples.subarray(index * 3);
      const beforeFree: MemoryRange['beforeFree'] = (release) => uses.add(release);
      return { memory: memory.kind, allocation, offset, length, size, beforeFree };
    });
    return { ranges, selection, owners };
  }
}
