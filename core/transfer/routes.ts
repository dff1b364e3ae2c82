import type { Cancellation } from '../cancellation.js';
import { Events } from '../events.js';
import { inject, perNode } from '../injection.js';
import { getOrAdd } from '../maps.js';
import type { View } from '../memory/view.js';
import { SIZES } from '../native/bindings.js';
import { Engine, LOCAL } from '../native/engine.js';
import { engineNumberOf, Links } from '../peers/links.js';
import type { Session } from '../peers/session.js';
import type { RemoteShare } from '../shares/remote.js';
import { bounces } from './costs.js';
import type { PathRequest, Plan } from './planner.js';
import { CODEC, type PathOptions } from './receipt.js';

/** Past this many routes, the oldest is dropped. Only a transport that needs a route per copy size gets this far. */
const MOST_ROUTES = 4096;

/** A plan that the engine keeps. */
export interface Route extends Plan {
  readonly id: number;
  readonly request: PathRequest;
  /** The engine's id for the link. */
  readonly number: number;
  /** Mirrors the engine's look-up key, so that a new plan for the same class of copies replaces this route. */
  readonly key: string;
  readonly description: string;
  readonly expires: number;
}

/** Stores plans in the engine as routes, and removes a peer's routes when its links change. */
@perNode()
export class Routes {
  private readonly byId = new Map<number, Route>();
  private readonly bySession = new WeakMap<object, { routes: Map<string, Route>; farSides: Map<string, number> }>();
  private lastId = 0;

  constructor(
    @inject(Engine) private readonly engine: Engine,
    @inject(Links) private readonly links: Links,
    @inject(Events) events: Events,
  ) {
    events.on('pathsChanged', (session) => this.endAll(session));
  }

  add(plan: Plan, request: PathRequest, local: View, remote: View): void {
    const { link, path, sizes, lifeMs } = plan;
    const { session, op, zeroCopy = false, transport } = request;
    const share = remote.place as RemoteShare;
    const isCurrent =
      !session.lost && share.session === session && this.links.current(session, path.transport) === link;
    const number = engineNumberOf(link);
    if (!isCurrent || number === undefined) return;
    const description = JSON.stringify({
      path,
      bounces: bounces(request.source, request.destination),
      peer: session.peer.name,
      codec: CODEC,
    });
    const key = this.keyOf(plan, request, share);
    const { routes } = this.of(session);
    const known = routes.get(key);
    if (known?.link === link && known.description === description && performance.now() < known.expires) return;
    if (known) this.end(known.id);
    const id = ++this.lastId;
    const kept = { id, link: number, sizes, lifeMs, description };
    const [writes, farSide] = [op === 'write', this.farSideOf(share)];
    this.engine.native.addRoute(share.id, remote.layout, local.layout, writes, zeroCopy, farSide, transport, kept);
    const expires = performance.now() + lifeMs;
    // Store a clone of the path, since the program may modify the path in its receipt.
    const route = { ...plan, path: structuredClone(path), id, request, number, key, description, expires };
    this.byId.set(id, route);
    routes.set(key, route);
    if (this.byId.size > MOST_ROUTES) this.end(this.byId.keys().next().value as number);
  }

  /** Starts a copy if it has a route. The caller must then pass the ticket to `Engine.await`. */
  start(
    writes: boolean,
    local: View,
    remote: View,
    options: PathOptions & { timeout?: number },
    notification: Buffer | undefined,
    cancellation: Cancellation | undefined,
  ): [route: Route, ticket: number] | undefined {
    const share = remote.place as RemoteShare;
    const { transport, zeroCopy, timeout } = options;
    this.engine.describeCompression(options);
    const ticket = this.engine.describeWork(LOCAL, cancellation, timeout);
    const id = this.engine.native.transferOnRoute(
      share.id,
      remote.layout,
      local.layout,
      writes,
      Boolean(zeroCopy),
      this.farSideOf(share),
      transport,
      notification,
    );
    return id === 0 ? undefined : [this.byId.get(id) as Route, ticket];
  }

  /** Returns an id for the share's session, kind of memory and handle types. Shares with equal ids can reuse routes. */
  farSideOf(share: RemoteShare): number {
    const { session, facts } = share;
    if (share.farSide?.session === session) return share.farSide.id;
    const id = getOrAdd(this.of(session).farSides, JSON.stringify([facts.memory, facts.handles]), () => ++this.lastId);
    share.farSide = { session, id };
    return id;
  }

  private keyOf({ sizes }: Plan, request: PathRequest, share: RemoteShare): string {
    const { op, source, destination, handles, zeroCopy, transport, bytes, pieces } = request;
    const size = sizes === SIZES.exact ? [bytes, pieces] : [bytes, pieces].map((it) => Math.floor(Math.log2(it)));
    const ends = [this.farSideOf(share), op, source.name, destination.name, handles];
    return JSON.stringify([ends, zeroCopy, transport, sizes, sizes === SIZES.any || size]);
  }

  private of(session: Session) {
    let known = this.bySession.get(session);
    if (known) return known;
    this.bySession.set(session, (known = { routes: new Map(), farSides: new Map() }));
    session.onLost(() => this.endAll(session));
    return known;
  }

  private endAll(session: object): void {
    for (const { id } of this.bySession.get(session)?.routes.values() ?? []) this.end(id);
  }

  private end(id: number): void {
    const { request, key } = this.byId.get(id) as Route;
    this.bySession.get(request.session)?.routes.delete(key);
    this.byId.delete(id);
    this.engine.native.removeRoute(id);
  }
}
