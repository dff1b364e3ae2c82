import { createHash } from 'node:crypto';
import type { Settings } from '../config/settings.js';
import type { Cancellation } from '../cancellation.js';
import type { ArgsOf, ResultOf } from '../contracts/service.js';
import { asFarbufError, FarbufError, messageOf } from '../errors.js';
import { IDENTITY, inject, perNode, SETTINGS } from '../injection.js';
import { ActiveUses } from '../memory/active-uses.js';
import { View } from '../memory/view.js';
import { native } from '../native/bindings.js';
import { PeerFinder } from '../peers/finder.js';
import type { Identity } from '../peers/identity.js';
import { CALLS, repeat as repeatSchema, type ShareFacts } from '../peers/calls.js';
import { Peers } from '../peers/peers.js';
import { remoteShare, type RemoteShare } from '../shares/remote.js';
import { Shares } from '../shares/shares.js';
import { checkCopy } from './checks.js';
import { Mover } from './mover.js';
import { pathFromPeer, type Moved, type Path, type PathOptions } from './receipt.js';
import { timeCopies, type Timing, type TimingOptions } from './timing.js';

export const encodeSelection = (view: View) => native().encode(view.layout).toString('base64');

export const rangeSelection = (offset: number, length: number) =>
  native().encode(native().range(offset, length)).toString('base64');

/** Drops `meta` and `parts`, since a peer that copies to or from the share on our behalf does not need them. */
export const strippedFacts = (facts: ShareFacts): ShareFacts => ({ ...facts, meta: undefined, parts: undefined });

export const digestOf = (checksums: Buffer) => createHash('sha256').update(checksums).digest('base64');

function select(base: View, selection: string): View {
  const layout = native().select(base.layout, native().decode(Buffer.from(selection, 'base64')));
  return new View(base.place, layout, native().size(layout));
}

/** Copies between two peers. One of the peers runs the copy, so the bytes never pass through this node. */
@perNode()
export class ThirdParty {
  constructor(
    @inject(Peers) peers: Peers,
    @inject(Shares) private readonly shares: Shares,
    @inject(Mover) private readonly mover: Mover,
    @inject(PeerFinder) private readonly finder: PeerFinder,
    @inject(IDENTITY) private readonly identity: Identity,
    @inject(SETTINGS) private readonly settings: Settings,
  ) {
    peers.handle(CALLS.copy, ({ stall, ...args }, _session, call) => {
      call.stallMs = stall;
      call.keepAlive(Infinity);
      return this.serve(args, call);
    });
  }

  /** Asks the destination's node to read. If that node cannot reach the source, asks the source's node to write. */
  async move(
    from: View,
    to: View,
    { transport, zeroCopy, compress }: PathOptions,
    cancellation: Cancellation,
  ): Promise<Moved> {
    const failures: string[] = [];
    for (const [op, own, other] of [
      ['read', to, from],
      ['write', from, to],
    ] as const) {
      const { session, result } = await this.ask(op, own, other, { transport, zeroCopy, compress }, cancellation);
      if ('path' in result) return pathFromPeer(result.path, session.peer);
      failures.push(`${session.peer.name}: ${result.unreachable}`);
    }
    const lost = (from.place as RemoteShare).session.lost ?? (to.place as RemoteShare).session.lost;
    if (lost) throw lost;
    throw new FarbufError('NO_PATH', `neither node can reach the other (${failures.join('; ')})`, {
      fix: 'Name one of them by an address that the other can reach',
    });
  }

  /** Asks the source's node to write repeatedly and report the times. */
  async time(from: View, to: View, options: TimingOptions, cancellation: Cancellation): Promise<Timing> {
    const { milliseconds, depth = 1, transport, zeroCopy } = options;
    if (!(from instanceof View && to instanceof View) || 'local' in from.place || 'local' in to.place)
      throw new FarbufError('INVALID', "time() takes two views of peers' shares");
    if (!repeatSchema.safeParse({ milliseconds, depth }).success)
      throw new FarbufError('INVALID', 'milliseconds must be from 0 to 60000, and depth from 1 to 64');
    checkCopy([from], [to]);
    const repeat = { milliseconds, depth };
    const { session, result } = await this.ask('write', from, to, { transport, zeroCopy, repeat }, cancellation);
    const peer = session.peer.name;
    if (!('path' in result)) throw new FarbufError('NO_PATH', result.unreachable, { peer });
    if (!result.timing)
      throw new FarbufError('PROTOCOL', 'it cannot time copies', { peer, fix: 'Upgrade farbuf there' });
    return { ...result.timing, path: pathFromPeer(result.path, session.peer) };
  }

  private async ask(
    op: 'read' | 'write',
    own: View,
    other: View,
    options: Partial<ArgsOf<typeof CALLS.copy>>,
    cancellation: Cancellation,
  ) {
    const [ownShare, otherShare] = [own.place as RemoteShare, other.place as RemoteShare];
    const session = await this.mover.sessionOf(ownShare, cancellation);
    const args: ArgsOf<typeof CALLS.copy> = {
      op,
      own: { id: ownShare.facts.id, selection: encodeSelection(own) },
      other: {
        share: strippedFacts(otherShare.facts),
        selection: encodeSelection(other),
        instance: otherShare.session.peer.instance,
        authorities: await this.finder.withAddresses(otherShare.session.authorities),
      },
      stall: this.settings.timeouts.stall,
      ...options,
    };
    const result = await session.call(CALLS.copy, args, cancellation).catch((error: FarbufError) => {
      throw asFarbufError(cancellation.reason ?? error, 'INTERNAL', {
        peer: error.peer,
        fenced: error.fenced ?? false,
      });
    });
    return { session, result };
  }

  private async serve(
    { op, own, other, digest, repeat, ...options }: ArgsOf<typeof CALLS.copy>,
    cancellation: Cancellation,
  ): Promise<ResultOf<typeof CALLS.copy>> {
    const offered = [this.shares.withId(own.id)];
    let otherView: View;
    if (other.instance === this.identity.instance) {
      const second = this.shares.withId(other.share.id);
      offered.push(second);
      otherView = second.view;
    } else {
      try {
        const session = await cancellation.race(this.finder.findInstance(other.instance, other.authorities));
        otherView = new View(remoteShare(session, other.share), native().range(0, other.share.size), other.share.size);
      } catch (error) {
        cancellation.check();
        return { unreachable: messageOf(error) };
      }
    }
    if (offered[op === 'read' ? 0 : 1]?.facts.access === 'read')
      throw new FarbufError('DENIED', 'the share is read-only');
    const [mine, theirs] = [select(this.shares.withId(own.id).view, own.selection), select(otherView, other.selection)];
    const [from, to] = op === 'read' ? [theirs, mine] : [mine, theirs];
    checkCopy([from], [to]);
    const move = () => this.mover.move(from, to, options, cancellation);
    const { path, ...timing } = await ActiveUses.during<Timing | { path: Path }>(
      offered.map(({ uses }) => uses),
      cancellation,
      async () => (repeat ? timeCopies(move, repeat.milliseconds, repeat.depth) : { path: await move() }),
    );
    return {
      path: { ...path, rejected: [...path.rejected] },
      timing: 'copies' in timing ? timing : undefined,
      digest: digest ? digestOf(await this.mover.checksums(mine, cancellation)) : undefined,
    };
  }
}
