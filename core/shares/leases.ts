import { Cancellation, type StopOptions } from '../cancellation.js';
import { FarbufError } from '../errors.js';
import { inject, perNode } from '../injection.js';
import { CALLS } from '../peers/calls.js';
import { Peers } from '../peers/peers.js';
import { Mover } from '../transfer/mover.js';
import type { RemoteShare } from './remote.js';
import { Shares } from './shares.js';

/** @internal Sends and handles the calls with which a peer asks a lease's owner to release or renew it. */
@perNode()
export class Leases {
  constructor(
    @inject(Peers) peers: Peers,
    @inject(Shares) shares: Shares,
    @inject(Mover) private readonly mover: Mover,
  ) {
    peers.handle(CALLS.release, ({ id }) => shares.release(id));
    peers.handle(CALLS.renew, ({ id }) => shares.renew(id));
  }

  async ask(what: 'release' | 'renew', share: RemoteShare, options: StopOptions): Promise<void> {
    const { id, name, ttl } = share.facts;
    const { peer } = share.session;
    if (ttl === undefined) {
      const fix = peer.dataVersion ? 'Share it with a ttl' : `Upgrade farbuf on ${peer.name}`;
      throw new FarbufError('INVALID', `cannot ${what} "${name}": only a share with a ttl is a lease`, { fix });
    }
    const ask = async (cancellation: Cancellation) =>
      (await this.mover.sessionOf(share, cancellation)).ask(CALLS[what], { id }, cancellation);
    await Cancellation.during(options, ask, 'the call');
  }
}
