import { commonHandles } from '../memory/block.js';
import type { LocalMemory } from '../memory/memories.js';
import type { LocalPlace, View } from '../memory/view.js';
import { Links } from '../peers/links.js';
import { inject, perNode } from '../injection.js';
import type { RemoteShare } from '../shares/remote.js';
import type { PathRequest, Plan } from './planner.js';

// Short, so that a faster path which has come back is soon found.
const ROUTE_LIFE_MS = 100;

export interface Route extends Plan {
  readonly request: PathRequest;
  readonly memory: LocalMemory;
}

/** The route that the last copy with each share took, for the next copy that would be planned alike. */
@perNode()
export class Routes {
  private readonly last = new WeakMap<RemoteShare, Route & { readonly until: number }>();

  constructor(@inject(Links) private readonly links: Links) {}

  remember(share: RemoteShare, route: Route): void {
    this.last.set(share, { ...route, until: performance.now() + ROUTE_LIFE_MS });
  }

  forget(share: RemoteShare): void {
    this.last.delete(share);
  }

  recall(op: PathRequest['op'], local: View, remote: View, transport: string | undefined): Route | undefined {
    const route = this.last.get(remote.place as RemoteShare);
    if (!route) return undefined;
    const { request, link } = route;
    const place = local.place as LocalPlace;
    const alike =
      request.op === op &&
      request.transport === transport &&
      request.bytes === local.size &&
      request.pieces === Math.max(local.pieces, remote.pieces) &&
      route.memory === place.local &&
      (op === 'read' || request.handles === commonHandles(place.blocks));
    const usable = alike && !request.session.lost && this.links.current(request.session, link.transport.name) === link;
    return usable && performance.now() < route.until ? route : undefined;
  }
}
