import type { Settings } from '../config/settings.js';
import type { Json } from '../contracts/plugin.js';
import { Cancellation, type StopOptions } from '../cancellation.js';
import { asFarbufError, FarbufError } from '../errors.js';
import { Memories } from '../memory/memories.js';
import { Regions } from '../memory/regions.js';
import { View, type ViewLike } from '../memory/view.js';
import { native } from '../native/bindings.js';
import { PeerFinder } from '../peers/finder.js';
import type { Identity } from '../peers/identity.js';
import type { Args } from '../peers/calls.js';
import { Peers } from '../peers/peers.js';
import { nodesIn, parseShareUrl } from '../peers/url.js';
import { inject, perNode } from '../injection.js';
import type { RemoteShare } from '../shares/remote.js';
import { Shares } from '../shares/shares.js';
import { IDENTITY, SETTINGS } from '../tokens.js';
import { Mover } from '../transfer/mover.js';
import { stretchesOf } from '../transfer/pairing.js';
import type { Path } from '../transfer/receipt.js';
import { ignore, within } from '../waiting.js';
import { Enrolment } from './enrolment.js';
import { Pipeline, type PipelineOptions } from './pipeline.js';
import type { Receiver } from './receiver.js';
import { Relays } from './relays.js';
import { Source, type Reader } from './source.js';

export type BroadcastSource = ViewLike | Reader | readonly (View | Reader)[];

export interface BroadcastOptions extends StopOptions, PipelineOptions {
  /** The kind of memory at every node; by default the kind that the name has there, or else its `memory` setting. */
  memory?: string;
  meta?: Json;
  inPlace?: boolean;
  /** Fail a node where the name is new and is the folder of other names. */
  asFile?: boolean;
  /** Runs for each node that has every byte. If it throws, that node's name does not change. */
  beforeCommit?(node: string): void | Promise<void>;
}

export interface Delivery {
  /** As the URL names it. */
  readonly node: string;
  readonly memory: string;
  /** The node that it got its last bytes from, and how. Neither is set for an empty list of parts. */
  readonly from?: string;
  readonly path?: Path;
}

export interface BroadcastReceipt {
  readonly bytes: number;
  /** The payload that left the source. */
  readonly sentBySource: number;
  readonly delivered: readonly Delivery[];
  readonly failed: readonly { readonly node: string; readonly error: FarbufError }[];
  /** Nodes that needed no delivery: one that was named twice, or the source itself. Every node is in one list. */
  readonly skipped: readonly { readonly node: string; readonly reason: string }[];
}

const isReader = (part: unknown): part is Reader => typeof (part as Reader | undefined)?.read === 'function';

function partsOf(from: BroadcastSource): (View | Reader)[] {
  const given: unknown[] = Array.isArray(from) ? from : [from];
  if (!given.some(isReader)) return stretchesOf(from as ViewLike);
  return given.flatMap((part): (View | Reader)[] => {
    if (!isReader(part)) return stretchesOf(part as ViewLike);
    if (Number.isSafeInteger(part.size) && part.size >= 0) return [part];
    throw new FarbufError('INVALID', "a reader's size must be a number of bytes");
  });
}

function wholeShareIn([only, ...others]: readonly (View | Reader)[]): RemoteShare | undefined {
  if (!(only instanceof View) || others.length > 0 || 'local' in only.place) return undefined;
  return only.size === only.place.facts.size && native().pieces(only.layout) <= 1 ? only.place : undefined;
}

/** One source to a name on many nodes, from start to finish. */
@perNode()
export class Broadcasts {
  constructor(
    @inject(Peers) private readonly peers: Peers,
    @inject(PeerFinder) private readonly finder: PeerFinder,
    @inject(Relays) private readonly relays: Relays,
    @inject(Shares) private readonly shares: Shares,
    @inject(Regions) private readonly regions: Regions,
    @inject(Memories) private readonly memories: Memories,
    @inject(Mover) private readonly mover: Mover,
    @inject(IDENTITY) private readonly identity: Identity,
    @inject(SETTINGS) private readonly settings: Settings,
  ) {}

  async send(from: BroadcastSource, url: string, options: BroadcastOptions): Promise<BroadcastReceipt> {
    const { node: authority, name } = parseShareUrl(url);
    const parts = partsOf(from);
    for (const part of parts) {
      if (!(part instanceof View) || !('local' in part.place)) continue;
      this.memories.checkOwn(part.place.local);
      for (const block of part.place.blocks) block.uses.check();
    }
    return Cancellation.during(options, async (cancellation) => {
      const nodes = nodesIn(authority) ?? (await cancellation.race(this.everyOther()));
      const source = new Source(parts, nodes.length, { ...this.tools(), self: await this.self() }, cancellation);
      const { memory, meta, inPlace, asFile } = options;
      const draft: Args<'create'> = { name, size: source.size, memory, meta, inPlace, asFile };
      const enrolment = new Enrolment(nodes, draft, wholeShareIn(parts), this.finder, this.relays, cancellation);
      const pipeline = new Pipeline(source, options, cancellation);
      const committed = new Set<Receiver>();
      try {
        await enrolment.begin();
        do {
          await pipeline.fill(enrolment.receivers(), () => enrolment.lookAgain());
          await enrolment.searching;
        } while (enrolment.receivers().some(({ error, has }) => !error && has.size < source.chunks.length));
        await source.check();
        await Promise.all(enrolment.receivers().map((it) => this.commit(it, committed, options, cancellation)));
        cancellation.check();
      } catch (error) {
        throw cancellation.reason ?? error;
      } finally {
        // Links that are still being tried are of no use now.
        cancellation.stop(new FarbufError('ABORTED', 'the broadcast has ended'));
        await enrolment.searching.catch(ignore);
        await this.discard(enrolment.everyDraft.filter((it) => !committed.has(it)));
        await source.close();
      }
      const delivered = enrolment.receivers().filter((it) => committed.has(it));
      return {
        bytes: source.size,
        sentBySource: pipeline.sentBySource,
        delivered: delivered.map((it) => ({ node: it.node, memory: it.draft.memory, from: it.from, path: it.path })),
        failed: enrolment.failures(),
        skipped: enrolment.skipped(),
      };
    });
  }

  private tools() {
    const { shares, regions, mover, relays } = this;
    return { shares, regions, mover, relays };
  }

  private async self() {
    const { name, instance } = this.identity;
    const { listener, authority } = this.peers;
    return {
      name,
      instance,
      authorities: listener.server.listening ? await this.finder.withAddresses([authority]) : [],
    };
  }

  private async everyOther(): Promise<string[]> {
    const own = this.identity.name.toLowerCase();
    const others = (await this.finder.members()).map(({ name }) => name).filter((it) => it.toLowerCase() !== own);
    if (others.length > 0) return others;
    throw new FarbufError('NOT_FOUND', '* names no node', { fix: 'Add targets or a directory to the rc file' });
  }

  private async commit(receiver: Receiver, done: Set<Receiver>, options: BroadcastOptions, cancellation: Cancellation) {
    if (receiver.error) return;
    try {
      await options.beforeCommit?.(receiver.node);
      await receiver.contact.call('commit', { id: receiver.draft.id }, cancellation);
      done.add(receiver);
    } catch (error) {
      receiver.error = asFarbufError(error, 'INTERNAL');
    }
  }

  /** Does not wait long for a node that may be frozen. */
  private async discard(receivers: readonly Receiver[]): Promise<void> {
    const discarding = receivers.map(({ contact, draft }) => contact.call('discard', { id: draft.id }).catch(ignore));
    await within<unknown>(this.settings.timeouts.fence, Promise.all(discarding), ignore);
  }
}
