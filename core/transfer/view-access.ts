import type { Cancellation } from '../cancellation.js';
import type { PeerConnection } from '../contracts/service.js';
import { Events } from '../events.js';
import { inject, perNode } from '../injection.js';
import { Memories } from '../memory/memories.js';
import type { View, ViewLike } from '../memory/view.js';
import { Engine, LOCAL } from '../native/engine.js';
import { CALLS, type ShareFacts } from '../peers/calls.js';
import { Shares } from '../shares/shares.js';
import { checkDestinations, checkUsable } from './checks.js';
import { DirectCopies } from './direct.js';
import { Mover } from './mover.js';
import { stretchesOf } from './pairing.js';
import { Routes } from './routes.js';
import { digestOf, encodeSelection, rangeSelection, strippedFacts } from './third-party.js';

/** A view that other nodes can read. To have a node read it, send that node the `copy` call (`CALLS.copy`). */
export interface ExposedView {
  readonly share: ShareFacts;
  /** The connection to the peer that owns the memory. Undefined if this node owns it. */
  readonly owner?: PeerConnection;
  /** Whether the view is the whole of a peer's share. */
  readonly whole: boolean;
  /** Encodes a range of the view as the `selection` argument of the `copy` call. */
  select(offset: number, length: number): string;
  /** Fails if the share has ended. */
  check(): Promise<void>;
  close(): Promise<void>;
}

/** Operations on views that services need, beyond the node's public methods. */
@perNode()
export class ViewAccess {
  constructor(
    @inject(Mover) private readonly mover: Mover,
    @inject(Shares) private readonly shares: Shares,
    @inject(Memories) private readonly memories: Memories,
    @inject(Engine) private readonly engine: Engine,
    @inject(Routes) private readonly routes: Routes,
    @inject(Events) private readonly events: Events,
  ) {}

  /**
   * Lets code in this process start copies without going through JavaScript. Such copies emit no `copied` event, so
   * this returns undefined if anything, such as metrics, listens for that event.
   */
  openDirectCopies(): DirectCopies | undefined {
    if (this.events.hasListeners('copied')) return undefined;
    this.engine.describeWork(LOCAL);
    return new DirectCopies(this.engine.native.openDirectCopies(), this.routes);
  }

  /** Validates views as a copy would, except for comparing sizes. Returns the source, with adjacent views joined. */
  check(from: ViewLike, to: ViewLike = []): View[] {
    const sources = stretchesOf(from);
    checkUsable(sources, this.memories);
    checkDestinations(stretchesOf(to), sources);
    return sources;
  }

  /** Returns one CRC32C for each 64 KiB of the view. The node that owns the memory computes them. */
  checksums(view: View, cancellation: Cancellation): Promise<Buffer> {
    return this.mover.checksums(view, cancellation);
  }

  /** Hashes a view's checksums, as the `copy` call does. The checksums travel encrypted if `transport` encrypts. */
  async digest(view: View, cancellation: Cancellation, transport?: string): Promise<string> {
    return digestOf(await this.mover.checksums(view, cancellation, transport));
  }

  async expose(view: View, cancellation: Cancellation): Promise<ExposedView> {
    const { place } = view;
    if ('local' in place) {
      const { facts, uses, revoke } = this.shares.offer(view, {}, false);
      return { share: facts, whole: false, select: rangeSelection, check: async () => uses.check(), close: revoke };
    }
    const owner = await this.mover.sessionOf(place, cancellation);
    return {
      share: strippedFacts(place.facts),
      owner,
      whole: view.size === place.facts.size && view.pieces <= 1,
      select: (offset, length) => encodeSelection(view.slice(offset, length)),
      check: async () => void (await owner.call(CALLS.grant, { id: place.facts.id }, cancellation)),
      close: async () => {},
    };
  }
}
