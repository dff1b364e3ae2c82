import { setTimeout as sleep } from 'node:timers/promises';
import type { Settings } from '../config/settings.js';
import type { Logger } from '../contracts/plugin.js';
import { Cancellation } from '../cancellation.js';
import { DirectoryCache } from '../directory/cache.js';
import { Engine } from '../native/engine.js';
import { Links } from '../peers/links.js';
import { Peers } from '../peers/peers.js';
import { inject, perNode } from '../injection.js';
import { PeerAllocations } from '../shares/peer-allocations.js';
import { LOGGER, SETTINGS } from '../tokens.js';

const POLL_MS = 50;
/** A peer that reads in chunks is between two of them for less than this. */
const QUIET_MS = 1000;

/** Stops new work from coming, and waits for what has begun. */
@perNode()
export class Drain {
  constructor(
    @inject(Peers) private readonly peers: Peers,
    @inject(Links) private readonly links: Links,
    @inject(Engine) private readonly engine: Engine,
    @inject(PeerAllocations) private readonly allocations: PeerAllocations,
    @inject(DirectoryCache) private readonly directory: DirectoryCache,
    @inject(SETTINGS) private readonly settings: Settings,
    @inject(LOGGER) private readonly log: Logger,
  ) {}

  async run(isClosed: () => boolean): Promise<boolean> {
    const { drain } = this.settings.timeouts;
    const start = performance.now();
    this.peers.draining = true;
    this.log.info('draining', { event: 'draining' });
    await this.directory.leave();
    let [moved, lastActive] = [-1, start];
    while (!isClosed()) {
      const now = performance.now();
      const tallies = [...this.links.served().values()];
      const total = tallies.reduce((sum, { bytesRead, bytesWritten }) => sum + bytesRead + bytesWritten, 0);
      const busy = this.isBusy() || tallies.some(({ inProgress }) => inProgress > 0) || (await this.movesOneSided());
      if (busy || total !== moved) [moved, lastActive] = [total, now];
      if (!busy && (now - lastActive >= QUIET_MS || this.peers.connected().length === 0)) return true;
      if (now - start >= drain) {
        this.log.warn(`peers may still be copying after ${drain} ms of draining`, { event: 'drain-timeout' });
        break;
      }
      await sleep(POLL_MS);
    }
    return false;
  }

  private isBusy(): boolean {
    return this.allocations.hasDrafts() || this.engine.isBusy();
  }

  /** An owner cannot see what a peer does with a one-sided link, so it asks. No answer counts as busy. */
  private async movesOneSided(): Promise<boolean> {
    const sessions = new Set(this.links.everyOpen().flatMap(({ oneSided, session }) => (oneSided ? session : [])));
    const asking = [...sessions].map(async (session) => {
      const theirs = await Cancellation.during({ timeout: QUIET_MS }, (cancellation) =>
        session.ask('lastMove', null, cancellation),
      ).catch(() => 0);
      return [theirs, this.links.msSinceMove(session)].some((ms) => ms !== null && ms < QUIET_MS / 2);
    });
    return (await Promise.all(asking)).includes(true);
  }
}
