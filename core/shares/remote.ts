import type { Json } from '../contracts/plugin.js';
import { Cancellation, type StopOptions } from '../cancellation.js';
import { FarbufError } from '../errors.js';
import { View } from '../memory/view.js';
import { native } from '../native/bindings.js';
import { CALLS, type MemoryFacts, type ShareFacts } from '../peers/calls.js';
import type { Session } from '../peers/session.js';
import type { Leases } from './leases.js';

/** @internal A peer's share. It is valid only for that run of the peer. */
export interface RemoteShare {
  readonly id: bigint;
  readonly facts: ShareFacts;
  readonly kind: MemoryFacts;
  /** Replaced when the same run of the peer is reached again. */
  session: Session;
  /** Caches the id that routes use for this share's memory. It is valid only while the share has the same session. */
  farSide?: { readonly session: Session; readonly id: number };
}

/** @internal */
export function remoteShare(session: Session, facts: ShareFacts): RemoteShare {
  const kind = session.peer.memories.find(({ name }) => name === facts.memory);
  if (!kind)
    throw new FarbufError('PROTOCOL', 'it offers memory of a kind that it never announced', {
      peer: session.peer.name,
    });
  return { id: BigInt(`0x${facts.id}`), facts, kind, session };
}

/** A peer's share. */
export class Remote extends View {
  readonly name: string;
  readonly peer: string;
  readonly access: 'read' | 'write';
  readonly meta?: Json;
  #parts?: readonly View[];
  readonly #sizes?: readonly number[];
  readonly #leases: Leases;

  /** @internal */
  constructor(share: RemoteShare, leases: Leases) {
    const { name, size, access, meta, parts } = share.facts;
    super(share, native().range(0, size), size);
    this.name = name;
    this.peer = share.session.peer.name;
    this.access = access;
    this.meta = meta;
    this.#sizes = parts;
    this.#leases = leases;
  }

  /** Ends a lease, and resolves once its owner has fenced it. Does nothing if the lease has already ended. */
  release(options: StopOptions = {}): Promise<void> {
    return this.#leases.ask('release', this.place as RemoteShare, options);
  }

  /** Starts a lease's `ttl` again. Fails with STALE if it has ended. */
  renew(options: StopOptions = {}): Promise<void> {
    return this.#leases.ask('renew', this.place as RemoteShare, options);
  }

  /** One view for each element of a shared array, or for each layer. Any other share has a single part. */
  get parts(): readonly View[] {
    let end = 0;
    return (this.#parts ??= (this.#sizes ?? [this.size]).map((size) => this.slice((end += size) - size, size)));
  }
}

/** Memory allocated on a peer. It is freed if this node goes away before `commit()`. */
export class Draft extends Remote {
  /** Publishes the draft under its name, replacing any share of that name that a peer created earlier. */
  commit(options: StopOptions = {}): Promise<void> {
    return this.#finish('commit', options);
  }

  discard(options: StopOptions = {}): Promise<void> {
    return this.#finish('discard', options);
  }

  async #finish(method: 'commit' | 'discard', options: StopOptions): Promise<void> {
    const { session, facts } = this.place as RemoteShare;
    const ask = (cancellation: Cancellation) => session.ask(CALLS[method], { id: facts.id }, cancellation);
    await Cancellation.during(options, ask, `the ${method}`);
  }
}
