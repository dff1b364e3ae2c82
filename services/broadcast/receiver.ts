import {
  CALLS,
  deferred,
  getOrAdd,
  rangeSelection,
  strippedFacts,
  type ArgsOf,
  type Cancellation,
  type Deferred,
  type FarbufError,
  type Path,
  type ShareFacts,
} from '../../core/index.js';
import type { Chunk } from '../chunks.js';
import type { Contact } from './relays.js';
import type { Location } from './source.js';

type FetchOptions = Pick<ArgsOf<typeof CALLS.copy>, 'transport' | 'compress' | 'digest'>;

/** One receiving node of a broadcast: its draft, and the chunks that have arrived there and been verified. */
export class Receiver {
  /** Set once the broadcast has given up on this node. */
  error?: FarbufError;
  /** The errors from testing links to this node and from copying chunks over them, oldest first. */
  readonly linkErrors: FarbufError[] = [];
  /** How many links to this node failed while both of their ends were alive. */
  linkFailures = 0;
  from?: string;
  path?: Path;
  readonly has = new Set<Chunk>();
  private readonly awaited = new Map<Chunk, Deferred<void>>();

  constructor(
    /** The node, as the broadcast's URL names it. */
    readonly node: string,
    readonly contact: Contact,
    readonly draft: ShareFacts,
  ) {}

  locate(position: number, length: number): Location {
    const { peer, authorities } = this.contact;
    const selection = rangeSelection(position, length);
    return { share: strippedFacts(this.draft), selection, instance: peer.instance, authorities };
  }

  fetch(position: number, length: number, other: Location, options: FetchOptions, cancellation: Cancellation) {
    const own = { id: this.draft.id, selection: rangeSelection(position, length) };
    return this.contact.call(CALLS.copy, { op: 'read', own, other, ...options }, cancellation);
  }

  async arrivalOf(chunk: Chunk): Promise<void> {
    if (!this.has.has(chunk)) await getOrAdd(this.awaited, chunk, deferred).promise;
  }

  arrived(chunk: Chunk): void {
    this.has.add(chunk);
    this.awaited.get(chunk)?.resolve();
    this.awaited.delete(chunk);
  }
}
