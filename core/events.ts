import type { Logger } from './contracts/plugin.js';
import type { PeerConnection } from './contracts/service.js';
import { messageOf, type FarbufError } from './errors.js';
import { inject, LOGGER, perNode } from './injection.js';
import type { Share, ShareEnded } from './shares/shares.js';
import type { Notification } from './peers/notification.js';
import type { Path } from './transfer/receipt.js';

export interface CoreEvents {
  notify: Notification;
  peerLost: { readonly peer: string; readonly error: FarbufError };
  /** A share from `node.share()` has ended, for any reason, and is fenced. */
  shareFenced: Share;
  /** A lease was released by its reader or has expired, and is fenced. */
  shareEnded: ShareEnded;
  /** A link to this peer opened, closed or failed, so the routes to the peer may be out of date. */
  pathsChanged: PeerConnection;
  /** A copy that this node started, to or from a peer, has succeeded. */
  copied: { readonly op: 'read' | 'write'; readonly bytes: number; readonly path: Path; readonly milliseconds: number };
  copyFailed: FarbufError;
  /** A cluster key is no longer accepted. */
  keyRetired: undefined;
}

/** Delivers the core's events to listeners. If a listener throws, the error is logged and the others still run. */
@perNode()
export class Events {
  private readonly listeners = new Map<keyof CoreEvents, Set<(detail: never) => void>>();

  constructor(@inject(LOGGER) private readonly log: Logger) {}

  on<E extends keyof CoreEvents>(event: E, listener: (detail: CoreEvents[E]) => void): () => void {
    const listeners = this.listeners.get(event) ?? new Set();
    this.listeners.set(event, listeners.add(listener));
    return () => listeners.delete(listener);
  }

  hasListeners(event: keyof CoreEvents): boolean {
    return Boolean(this.listeners.get(event)?.size);
  }

  emit<E extends keyof CoreEvents>(event: E, detail: CoreEvents[E]): void {
    for (const listener of this.listeners.get(event) ?? []) {
      try {
        listener(detail as never);
      } catch (error) {
        this.log.error(`a listener for "${event}" failed: ${messageOf(error)}`);
      }
    }
  }
}
