import type { Settings } from '../config/settings.js';
import { FarbufError } from '../errors.js';
import { inject, perNode, SETTINGS } from '../injection.js';
import { Engine } from '../native/engine.js';
import { engineNumberOf, Links, type OpenLink } from './links.js';
import { Peers } from './peers.js';
import type { Session } from './session.js';
import { CALLS } from './calls.js';

/**
 * Closes links that were idle for `timeouts.idle`. Then closes each idle session that was opened only to run a copy for
 * another node. The end that dialled proposes each close, and the other end agrees only if it is idle too.
 */
@perNode()
export class IdleCloser {
  private readonly idleMs: number;
  private readonly timer: NodeJS.Timeout;

  constructor(
    @inject(SETTINGS) { timeouts }: Settings,
    @inject(Peers) private readonly peers: Peers,
    @inject(Links) private readonly links: Links,
    @inject(Engine) private readonly engine: Engine,
  ) {
    this.idleMs = timeouts.idle;
    this.timer = setInterval(() => this.sweep(), Math.max(50, this.idleMs / 4)).unref();
    peers.handle(CALLS.retireLink, ({ transport, id }, session) => {
      const link = links.of(session).find((it) => it.transport.name === transport && it.id === id);
      if (link && !this.isIdle(link)) return false;
      link?.close('it was idle');
      return true;
    });
    peers.handle(CALLS.leave, (_args, session) => (session.leaving = this.isSpent(session)));
  }

  close(): void {
    clearInterval(this.timer);
  }

  private sweep(): void {
    for (const session of this.peers.connected()) {
      if (session.role !== 'client' || session.leaving) continue;
      for (const link of this.links.of(session)) if (this.isIdle(link)) this.links.retire(link);
      if (this.isSpent(session)) void this.leave(session);
    }
  }

  /** A mapping link never counts as idle, since regions from `map()` depend on it. */
  private isIdle(link: OpenLink): boolean {
    const { transport, usage } = link;
    const number = engineNumberOf(link);
    if (transport.capabilities.maps || usage.moves > 0 || performance.now() - usage.at < this.idleMs) return false;
    return number === undefined || this.engine.native.unusedMs(number) >= this.idleMs;
  }

  private isSpent(session: Session): boolean {
    return !session.kept && performance.now() - session.usedAt >= this.idleMs && !this.links.any(session);
  }

  private async leave(session: Session): Promise<void> {
    session.leaving = true;
    session.leaving = await session.call(CALLS.leave, {}).catch(() => false);
    if (session.leaving) session.close(new FarbufError('PEER_LOST', 'the connection was idle'));
  }
}
