// Sends a broadcast's chunks down a tree of nodes. A node fetches each chunk as soon as its parent has verified it.
import {
  asFarbufError,
  CALLS,
  Cancellation,
  FarbufError,
  getOrAdd,
  pathFromPeer,
  hasCode,
  ignore,
  isFailure,
  within,
  type Path,
  type ResultOf,
} from '../../core/index.js';
import type { Chunk } from '../chunks.js';
import { Receiver } from './receiver.js';
import type { Source } from './source.js';
import { growTree, type LinkQuality } from './tree.js';

/** Chunks in flight to each node: enough to hide the round trip of each request. */
const WINDOW = 4;
const MOST_LINK_FAILURES = 3;
/**
 * If a receiver has not connected to its sender after this long, the sender also tries to connect to the receiver. A
 * firewall may allow only that direction.
 */
const REVERSE_AFTER_MS = 2000;

type Sender = Source | Receiver;

interface FailedFetch {
  readonly from: Sender;
  readonly to: Receiver;
  readonly error: FarbufError;
}

export interface PipelineOptions {
  readonly transport?: string;
  readonly compress?: 'auto' | boolean;
  onProgress?(bytes: number): void;
}

function pathIn(result: ResultOf<typeof CALLS.copy>, to: Receiver): Path {
  if ('path' in result) {
    const { saved: _, ...path } = pathFromPeer(result.path, to.contact.peer);
    return path;
  }
  throw new FarbufError('NO_PATH', result.unreachable, { peer: to.contact.peer.name });
}

export class Pipeline {
  /** How many payload bytes the nodes fetched from the source itself, and not from each other. */
  sentBySource = 0;
  /** How many payload bytes all nodes together fetched, after compression. */
  wireBytes = 0;
  private readonly links = new Map<Receiver, Map<Sender, Promise<LinkQuality | undefined>>>();

  constructor(
    private readonly source: Source,
    private readonly options: PipelineOptions,
    private readonly cancellation: Cancellation,
  ) {}

  /** Runs until each receiver has every chunk or has failed. After any failure, the tree is planned again. */
  async fill(receivers: readonly Receiver[], afterRound: () => void): Promise<void> {
    const { source, cancellation } = this;
    while (true) {
      const live = receivers.filter(({ error }) => !error);
      const wanting = live.filter(({ has }) => has.size < source.chunks.length);
      if (wanting.length === 0) return;
      const roots = [source, ...live.filter((receiver) => !wanting.includes(receiver))];
      // With fewer chunks than nodes, a chain would sit mostly idle, so use a binary tree.
      const fanOut = source.chunks.length < wanting.length ? 2 : 1;
      const probeLink = (from: Sender, to: Sender) => this.probeLink(from, to as Receiver);
      const parents = await cancellation.race(growTree<Sender>(roots, wanting, probeLink, fanOut));
      const broken = await this.round(parents as Map<Receiver, Sender>);
      cancellation.check();
      await source.check();
      if (broken.length > 0) await this.findCauses(broken);
      else await Promise.all(wanting.filter((it) => !parents.has(it)).map((it) => this.failUnreachable(it)));
      afterRound();
    }
  }

  /**
   * Fetches chunks along one tree. The first failure stops new fetches. This method then waits for the running fetches,
   * so that none is still running when the caller tries a new tree.
   */
  private async round(parents: ReadonlyMap<Receiver, Sender>): Promise<FailedFetch[]> {
    const round = new Cancellation();
    const broken: FailedFetch[] = [];
    const forget = this.cancellation.onStop((reason) => round.stop(reason));
    const feed = ([to, from]: [Receiver, Sender]) => {
      const missing = this.source.chunks.filter((chunk) => !to.has.has(chunk)).values();
      return Array.from({ length: WINDOW }, async () => {
        for (const chunk of missing) {
          if (from instanceof Receiver) await round.race(from.arrivalOf(chunk)).catch(ignore);
          if (round.reason) return;
          await this.move(chunk, from, to).catch((thrown) => {
            const error = asFarbufError(thrown, 'INTERNAL');
            broken.push({ from, to, error });
            round.stop(error);
          });
        }
      });
    };
    await Promise.all([...parents].flatMap(feed));
    forget();
    return broken;
  }

  private async move(chunk: Chunk, from: Sender, to: Receiver): Promise<void> {
    const { position, length } = chunk;
    const { transport, compress } = this.options;
    const digest = length > 0 && this.source.digests !== undefined;
    const fetch = (location: ReturnType<Receiver['locate']>) =>
      to.fetch(position, length, location, { transport, compress, digest }, this.cancellation);
    const result = await (from instanceof Receiver
      ? fetch(from.locate(position, length))
      : this.source.lend(chunk, fetch));
    to.path = pathIn(result, to);
    to.from = from instanceof Receiver ? from.node : await from.name();
    this.wireBytes += length - (('path' in result && result.path.saved) || 0);
    if (from === this.source) this.sentBySource += length;
    if (digest && (!('digest' in result) || result.digest !== this.source.digests?.get(chunk)))
      throw new FarbufError('CHECKSUM', `its ${length} bytes at ${position} differ from the source`, {
        peer: to.contact.peer.name,
        fix: 'Check that nothing else writes to the source during the copy',
      });
    to.arrived(chunk);
    this.options.onProgress?.(length);
  }

  /** Blames each failed fetch on its link, unless the node at either end is gone or has lost its draft. */
  private async findCauses(broken: readonly FailedFetch[]): Promise<void> {
    for (const { to, error } of broken) {
      const unanswered = hasCode(error, 'TIMEOUT') && error.fenced === undefined;
      if (unanswered || error.fenced === false) to.error ??= error; // drop the receiver: bytes may still land in it
    }
    const ends = new Set(broken.flatMap(({ from, to }) => (from instanceof Receiver ? [from, to] : [to])));
    await Promise.all([...ends].map((end) => this.ask(end)));
    for (const { from, to, error } of new Map(broken.toReversed().map((it) => [it.to, it])).values()) {
      if (to.error || (from instanceof Receiver && from.error)) continue;
      this.links.get(to)?.set(from, Promise.resolve(undefined));
      to.linkErrors.push(error);
      if (++to.linkFailures >= MOST_LINK_FAILURES) to.error = error;
    }
  }

  private async ask(receiver: Receiver): Promise<void> {
    if (receiver.error) return;
    await receiver.contact.call(CALLS.grant, { id: receiver.draft.id }, this.cancellation).catch((error) => {
      receiver.error = asFarbufError(error, 'PEER_LOST');
    });
  }

  private async failUnreachable(receiver: Receiver): Promise<void> {
    await this.ask(receiver);
    const { linkErrors, contact } = receiver;
    receiver.error ??=
      linkErrors.find((error) => !hasCode(error, 'NO_PATH')) ??
      new FarbufError('NO_PATH', `no node that has the bytes has a link to it (${linkErrors[0]?.reason})`, {
        peer: contact.peer.name,
        fix: linkErrors[0]?.fix ?? 'Give it an address that another of the nodes can reach',
      });
  }

  private probeLink(from: Sender, to: Receiver): Promise<LinkQuality | undefined> {
    const known = getOrAdd(this.links, to, () => new Map());
    return getOrAdd(known, from, () =>
      this.probe(from, to).then(
        ({ transport, rejected }) => ({
          bytesPerSecond: to.contact.peer.transports.find(({ name }) => name === transport)?.bytesPerSecond ?? Infinity,
          fellBack: rejected.some(isFailure),
        }),
        (error) => void to.linkErrors.push(asFarbufError(error, 'NO_PATH')),
      ),
    );
  }

  /** Makes an empty copy, to open the link that the chunks would take and learn its path. */
  private async probe(from: Sender, to: Receiver): Promise<Path> {
    const { transport } = this.options;
    const start = from instanceof Receiver ? from.locate(0, 0) : await from.start();
    const fetch = async () => pathIn(await to.fetch(0, 0, start, { transport, digest: false }, this.cancellation), to);
    const forward = fetch();
    const early = await within(REVERSE_AFTER_MS, forward.catch(ignore), ignore);
    const sender = from instanceof Receiver ? from.contact : await from.owner();
    if (early || !sender) return forward;

    const own = { id: start.share.id, selection: start.selection };
    const reverse = sender
      .call(CALLS.copy, { op: 'write', own, other: to.locate(0, 0), transport }, this.cancellation)
      .then((result) => pathIn(result, to))
      .then(fetch);
    return Promise.any([forward, reverse]).catch(() => forward);
  }
}
