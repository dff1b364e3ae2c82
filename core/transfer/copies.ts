import type { Settings } from '../config/settings.js';
import type { GpuEvent } from '../contracts/gpu-driver.js';
import { Cancellation, isValidTimeout, type StopOptions } from '../cancellation.js';
import { asFarbufError, FarbufError } from '../errors.js';
import { inject, perNode, SETTINGS } from '../injection.js';
import { Memories } from '../memory/memories.js';
import { View, type ViewLike } from '../memory/view.js';
import { encodeNotification } from '../peers/notification.js';
import type { RemoteShare } from '../shares/remote.js';
import { allSettledOrThrow, within } from '../waiting.js';
import { checkCompress, checkCopy, checkUsable, fencedByDefault, totalSize } from './checks.js';
import { Mover } from './mover.js';
import { Notifications } from './notifications.js';
import { pairUp, stretchesOf } from './pairing.js';
import { LOCAL_PATH, type Moved, type Path, type PathOptions, type Receipt } from './receipt.js';
import { ThirdParty } from './third-party.js';

const CHECKSUM_BLOCK = 64 << 10; // must equal FARBUF_CHECKSUM_BLOCK in farbuf.h

export interface CopyOptions extends StopOptions, PathOptions {
  /** A message for the process that made the remote share. It is delivered once every byte is in place. */
  notify?: Uint8Array | string;
  /** An event that the copy waits for before it reads or writes any byte. */
  after?: GpuEvent;
  /** Compare checksums of the source and of the destination memory afterwards. */
  verify?: boolean;
}

/** Runs a copy from start to finish: validates it, waits for `after`, moves the bytes, verifies, and notifies. */
@perNode()
export class Copies {
  constructor(
    @inject(Mover) private readonly mover: Mover,
    @inject(ThirdParty) private readonly thirdParty: ThirdParty,
    @inject(Notifications) private readonly notifications: Notifications,
    @inject(Memories) private readonly memories: Memories,
    @inject(SETTINGS) private readonly settings: Settings,
  ) {}

  copy(from: ViewLike, to: ViewLike, options: CopyOptions): Promise<Receipt> {
    if (options?.signal !== undefined) {
      const { signal, cancellation: outer } = options;
      return Cancellation.during({ signal, cancellation: outer }, (cancellation) =>
        this.copy(from, to, { ...options, signal: undefined, cancellation }),
      );
    }
    try {
      checkCompress(options.compress);
      const [sources, destinations] = [stretchesOf(from), stretchesOf(to)];
      const planned = (changes?: CopyOptions) =>
        this.copyWithPlanning(sources, destinations, { ...options, ...changes });
      const routable = sources.length === 1 && destinations.length === 1 && suitsRoute(options);
      return (
        (routable && this.mover.onRoute(sources[0] as View, destinations[0] as View, options, planned)) || planned()
      );
    } catch (error) {
      return Promise.reject(error);
    }
  }

  private async copyWithPlanning(sources: View[], destinations: View[], options: CopyOptions): Promise<Receipt> {
    checkUsable([...sources, ...destinations], this.memories);
    checkCopy(sources, destinations);
    const pairs = pairUp(sources, destinations);
    const { notify } = options;
    const noticeFor = (share: RemoteShare) => ({ share, message: encodeNotification(share.facts.name, notify!) });
    const notices = notify === undefined ? [] : audienceOf(sources, destinations).map(noticeFor);

    return Cancellation.during(options, async (cancellation) => {
      try {
        cancellation.check();
        if (options.after) await this.wait(options.after, cancellation);
        for (const view of emptyRemotes(sources, destinations))
          await this.mover.checkShareExists(view, cancellation, options.transport);
        const [only] = pairs;
        const { saved = 0, ...path } =
          only && pairs.length === 1
            ? await this.move(...only, options, cancellation)
            : await this.moveAll(pairs, options, cancellation);
        const sending = { transport: options.transport ?? path.transport, endsCopy: true };
        for (const { share, message } of notices)
          await this.notifications.send(share.session, message, cancellation, sending);
        const bytes = totalSize(sources);
        return { bytes, wireBytes: bytes - saved, path };
      } catch (error) {
        throw fencedByDefault(asFarbufError(error, 'INTERNAL'));
      }
    });
  }

  /** Compares two views by checksum. If `options.transport` encrypts, the checksums are sent encrypted. */
  async equal(a: ViewLike, b: ViewLike, options: StopOptions & { transport?: string }): Promise<boolean> {
    const [left, right] = [stretchesOf(a), stretchesOf(b)];
    checkUsable([...left, ...right], this.memories);
    const { transport } = options;
    return Cancellation.during(options, async (cancellation) => {
      cancellation.check();
      for (const view of emptyRemotes(left, right)) await this.mover.checkShareExists(view, cancellation, transport);
      if (totalSize(left) !== totalSize(right)) return false;
      for (const pair of pairUp(left, right).filter(([view]) => view.size > 0)) {
        const [ours, theirs] = await allSettledOrThrow(
          pair.map((view) => this.mover.checksums(view, cancellation, transport)),
        );
        if (!ours?.equals(theirs as Buffer)) return false;
      }
      return true;
    });
  }

  private async wait(event: GpuEvent, cancellation: Cancellation): Promise<void> {
    if (typeof event.wait !== 'function')
      throw new FarbufError('INVALID', '"after" must be an event from node.gpu(kind).event()');
    const { stall } = this.settings.timeouts;
    await within(stall, cancellation.race(event.wait()), () => {
      throw new FarbufError('TIMEOUT', `the GPU did not reach the event within ${stall} ms`);
    });
  }

  private async move(from: View, to: View, options: CopyOptions, cancellation: Cancellation): Promise<Moved> {
    const mover = 'local' in from.place || 'local' in to.place ? this.mover : this.thirdParty;
    const path = await mover.move(from, to, options, cancellation);
    if (options.verify && from.size > 0) await this.verify(from, to, path, cancellation);
    return path;
  }

  /**
   * Copies all pairs concurrently, and returns the largest pair's path. If one copy fails, the others are stopped, and
   * the error is thrown after they have ended.
   */
  private async moveAll(pairs: [View, View][], options: CopyOptions, cancellation: Cancellation): Promise<Moved> {
    let fenced = true;
    const moving = pairs
      .toSorted(([a], [b]) => b.size - a.size)
      .map(([from, to]) =>
        this.move(from, to, options, cancellation).catch((error) => {
          const failure = asFarbufError(error, 'INTERNAL');
          fenced &&= failure.fenced !== false;
          cancellation.stop(failure);
          return undefined;
        }),
      );
    const paths = await Promise.all(moving);
    if (paths.includes(undefined)) throw asFarbufError(cancellation.reason, 'INTERNAL', { fenced });
    const saved = paths.reduce((sum, path) => sum + (path?.saved ?? 0), 0);
    const codec = paths.find((path) => path?.codec)?.codec ?? null;
    return { ...(paths[0] ?? { ...LOCAL_PATH, hostCopies: 0, pcieCrossings: 0, rejected: [] }), codec, saved };
  }

  private async verify(from: View, to: View, { transport }: Path, cancellation: Cancellation): Promise<void> {
    const [sent, landed] = await Promise.all([
      this.mover.checksums(from, cancellation, transport),
      this.mover.checksums(to, cancellation, transport),
    ]);
    if (sent.equals(landed)) return;
    const firstDifference = sent.findIndex((byte, index) => byte !== landed[index]);
    const block = Math.max(0, firstDifference) >> 2;
    throw new FarbufError(
      'CHECKSUM',
      `the destination differs from the source in the block at byte ${block * CHECKSUM_BLOCK}`,
      { fix: 'Check that nothing else writes to either during the copy' },
    );
  }
}

function emptyRemotes(a: readonly View[], b: readonly View[]): View[] {
  return [...a, ...b].filter(({ size, place }) => size === 0 && !('local' in place));
}

/** Whether these options allow a stored route. Invalid ones do not, so that the ordinary checks reject them. */
function suitsRoute({ after, verify, timeout, transport }: CopyOptions): boolean {
  const transportIsValid = transport === undefined || (typeof transport === 'string' && transport !== '');
  return !after && !verify && isValidTimeout(timeout) && transportIsValid;
}

/** Returns one share per peer to notify. The peers are the destinations' owners, or else the sources' owners. */
function audienceOf(sources: View[], destinations: View[]): RemoteShare[] {
  for (const views of [destinations, sources]) {
    const byPeer = new Map<string, RemoteShare>();
    for (const { place } of views.toReversed()) if (!('local' in place)) byPeer.set(place.session.peer.instance, place);
    if (byPeer.size > 0) return [...byPeer.values()];
  }
  throw new FarbufError('INVALID', 'both views are local, so there is no peer to notify');
}
