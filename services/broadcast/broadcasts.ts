import {
  asFarbufError,
  CALLS,
  Cancellation,
  copyMeta,
  FarbufError,
  ignore,
  nodesIn,
  parseShareUrl,
  View,
  within,
  type Json,
  type Path,
  type Service,
  type ServiceContext,
  type StopOptions,
  type ViewLike,
} from '../../core/index.js';
import type { Reader } from '../chunks.js';
import { Enrolment } from './enrolment.js';
import { Pipeline, type PipelineOptions } from './pipeline.js';
import type { Receiver } from './receiver.js';
import { relayCalls } from './relays.js';
import { Source } from './source.js';

export type BroadcastSource = ViewLike | Reader | readonly (View | Reader)[];

export interface BroadcastOptions extends StopOptions, PipelineOptions {
  /**
   * The kind of memory to use on every node. By default, an existing name stays in its current kind of memory, and a
   * new name goes in the kind given by the node's `memory` setting.
   */
  memory?: string;
  meta?: Json;
  inPlace?: boolean;
  /** Treats the name as a file's path. A broadcast to `a` then fails on any node that has a name such as `a/b`. */
  asFile?: boolean;
  /** Called for each node once it has every byte. If the callback throws, that node's copy is not committed. */
  beforeCommit?(node: string): void | Promise<void>;
  /** @internal Maps each node to an existing writable share to fill. No draft is then made, committed or discarded. */
  into?: ReadonlyMap<string, string>;
  /** @internal The total size of all concurrent broadcasts to these nodes. The chunk size is chosen from it. */
  totalBytes?: number;
  /** @internal False if the caller verifies the bytes itself. */
  verify?: boolean;
}

export interface Delivery {
  /** The receiving node, as the broadcast's URL names it. */
  readonly node: string;
  readonly memory: string;
  /** The node that sent this receiver its last chunk, and the path taken. Unset if the source was an empty list. */
  readonly from?: string;
  readonly path?: Path;
}

export interface BroadcastReceipt {
  readonly bytes: number;
  /** How many payload bytes the source itself sent. */
  readonly sentBySource: number;
  /** How many payload bytes all nodes together received, after compression. */
  readonly wireBytes: number;
  readonly delivered: readonly Delivery[];
  readonly failed: readonly { readonly node: string; readonly error: FarbufError }[];
  /** Nodes that needed no copy: duplicates and the source. Each node is in `delivered`, `failed` or this list. */
  readonly skipped: readonly { readonly node: string; readonly reason: string }[];
}

const isReader = (part: unknown): part is Reader => typeof (part as Reader | undefined)?.read === 'function';

function partsOf(from: BroadcastSource, { views }: ServiceContext): (View | Reader)[] {
  const given: unknown[] = Array.isArray(from) ? from : [from];
  if (!given.some(isReader)) return views.check(from as ViewLike);
  return given.flatMap((part): (View | Reader)[] => {
    if (!isReader(part)) return views.check(part as ViewLike);
    if (Number.isSafeInteger(part.size) && part.size >= 0) return [part];
    throw new FarbufError('INVALID', "a reader's size must be a number of bytes");
  });
}

export const broadcast: Service<Broadcasts> = { name: 'broadcast', setup: (ctx) => new Broadcasts(ctx) };

/** Copies one source to many nodes, under the same name on each. */
class Broadcasts {
  private stopped = false;

  constructor(private readonly ctx: ServiceContext) {
    relayCalls(ctx);
  }

  stop(): void {
    this.stopped = true;
  }

  async send(from: BroadcastSource, url: string, options: BroadcastOptions): Promise<BroadcastReceipt> {
    const { ctx } = this;
    const { node: authority, name } = parseShareUrl(url);
    const parts = partsOf(from, ctx);
    const { memory, meta, inPlace, asFile, transport, into, totalBytes, verify = true } = options;
    const draft = { name, memory, meta: copyMeta(meta), inPlace, asFile };
    return Cancellation.during(options, async (cancellation) => {
      const nodes = nodesIn(authority) ?? (await this.everyOther(cancellation));
      const source = new Source(parts, { nodes: nodes.length, totalBytes, verify, transport }, ctx, cancellation);
      const whole = await source.wholeShare();
      const enrolment = new Enrolment(nodes, { ...draft, size: source.size, into }, whole, ctx.peers, cancellation);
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
        // Stop any link probes that are still running.
        cancellation.stop(new FarbufError('ABORTED', 'the broadcast has ended'));
        await enrolment.searching.catch(ignore);
        if (!into) await this.discard(enrolment.everyDraft.filter((it) => !committed.has(it)));
        await source.close();
      }
      if (this.stopped) throw new FarbufError('CLOSED', 'the node was closed');
      const delivered = enrolment.receivers().filter((it) => committed.has(it));
      return {
        bytes: source.size,
        sentBySource: pipeline.sentBySource,
        wireBytes: pipeline.wireBytes,
        delivered: delivered.map((it) => ({ node: it.node, memory: it.draft.memory, from: it.from, path: it.path })),
        failed: enrolment.failures(),
        skipped: enrolment.skipped(),
      };
    });
  }

  private async everyOther(cancellation: Cancellation): Promise<string[]> {
    const { node } = this.ctx;
    const names = (await node.members({ cancellation })).map(({ name }) => name);
    const others = names.filter((name) => name.toLowerCase() !== node.name.toLowerCase());
    if (others.length > 0) return others;
    throw new FarbufError('NOT_FOUND', '* names no node', { fix: 'Add targets or a directory to the rc file' });
  }

  private async commit(receiver: Receiver, done: Set<Receiver>, options: BroadcastOptions, cancellation: Cancellation) {
    if (receiver.error) return;
    try {
      await options.beforeCommit?.(receiver.node);
      if (!options.into) await receiver.contact.call(CALLS.commit, { id: receiver.draft.id }, cancellation);
      done.add(receiver);
    } catch (error) {
      receiver.error = asFarbufError(error, 'INTERNAL');
    }
  }

  /** Discards the receivers' drafts. Waits at most `timeouts.fence`, since a node may be frozen. */
  private async discard(receivers: readonly Receiver[]): Promise<void> {
    const discarding = receivers.map(({ contact, draft }) =>
      contact.call(CALLS.discard, { id: draft.id }).catch(ignore),
    );
    await within<unknown>(this.ctx.settings.timeouts.fence, Promise.all(discarding), ignore);
  }
}
