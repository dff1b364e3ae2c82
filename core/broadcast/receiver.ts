import type { Cancellation } from '../cancellation.js';
import type { FarbufError } from '../errors.js';
import type { Args, Result, ShareFacts } from '../peers/calls.js';
import type { Path } from '../transfer/receipt.js';
import { rangeSelection, strippedFacts } from '../transfer/third-party.js';
import { deferred, type Deferred } from '../waiting.js';
import type { Contact } from './relays.js';
import type { Chunk, Location } from './source.js';

/** One node's draft in a broadcast, and the chunks that are known to be right in it. */
export class Receiver {
  /** Why it was passed over. */
  error?: FarbufError;
  /** What went wrong on its links, the latest last. */
  readonly troubles: FarbufError[] = [];
  /** Links to it that failed while both ends were alive. */
  strikes = 0;
  from?: string;
  path?: Path;
  readonly has = new Set<Chunk>();
  private readonly awaited = new Map<Chunk, Deferred<void>>();

  constructor(
    /** As the caller named it. */
    readonly node: string,
    readonly contact: Contact,
    readonly draft: ShareFacts,
  ) {}

  locate(position: number, length: number): Location {
    const { peer, authorities } = this.contact;
    const selection = rangeSelection(position, length);
    return { share: strippedFacts(this.draft), selection, instance: peer.instance, authorities };
  }

  fetch(position: number, length: number, other: Location, transport: string | undefined, cancellation: Cancellation) {
    const own = { id: this.draft.id, selection: rangeSelection(position, length) };
    const args: Args<'copy'> = { op: 'read', own, other, transport, digest: length > 0 };
    return this.contact.call('copy', args, cancellation) as Promise<Result<'copy'>>;
  }

  async arrivalOf(chunk: Chunk): Promise<void> {
    if (this.has.has(chunk)) return;
    const arrival = this.awaited.get(chunk) ?? deferred();
    this.awaited.set(chunk, arrival);
    await arrival.promise;
  }

  arrived(chunk: Chunk): void {
    this.has.add(chunk);
    this.awaited.get(chunk)?.resolve();
    this.awaited.delete(chunk);
  }
}
