import type { Json } from '../contracts/plugin.js';
import { Cancellation, type StopOptions } from '../cancellation.js';
import { FarbufError } from '../errors.js';
import { View } from '../memory/view.js';
import { native } from '../native/bindings.js';
import { CALLS, type MemoryFacts, type ShareFacts } from '../peers/calls.js';
import type { Session } from '../peers/session.js';
import type { Leases } from './leases.js';

/** @internal The state behind a `Remote`. It becomes stale when the peer restarts. */
export interface RemoteShare {
  readonly id: bigint;
  readonly facts: ShareFacts;
  readonly kind: MemoryFacts;
  /** The session with the share's owner. It is replaced after a reconnect. */
  session: Session;
  /** Caches the result of `Routes.farSideOf`, which is valid only for the recorded session. */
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

/** A view of the whole of a peer's share, as `lookup` returns it. */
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

  /** Restarts a lease's `ttl`. Fails with STALE if the lease has ended. */
  renew(options: StopOptions = {}): Promise<void> {
    return this.#leases.ask('renew', this.place as RemoteShare, options);
  }

  /** The separate views or layers that the owner shared together. A share of a single view has one part. */
  get parts(): readonly View[] {
    let end = 0;
    return (this.#parts ??= (this.#sizes ?? [this.size]).map((size) => this.slice((end += size) - size, size)));
  }
}

/** Memory allocated on a peer. The peer frees it if this node disconnects before `commit()`. */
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
