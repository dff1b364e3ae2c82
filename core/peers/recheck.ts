import { randomUUID } from 'node:crypto';
import type { Settings } from '../config/settings.js';
import { Cancellation } from '../cancellation.js';
import { FarbufError } from '../errors.js';
import { Events } from '../events.js';
import { inject, perNode, SETTINGS } from '../injection.js';
import { Keyring } from './keyring.js';
import { Peers } from './peers.js';
import type { Session } from './session.js';
import { CALLS } from './calls.js';

/** When a cluster key is retired, disconnects each peer that cannot prove that it has one of the remaining keys. */
@perNode()
export class Recheck {
  constructor(
    @inject(Peers) private readonly peers: Peers,
    @inject(Keyring) private readonly keyring: Keyring,
    @inject(Events) events: Events,
    @inject(SETTINGS) private readonly settings: Settings,
  ) {
    // The HMAC covers the responder's role, so a peer cannot obtain the answer by sending our challenge back to us.
    peers.handle(CALLS.prove, ({ nonce }, session) => keyring.proofs(session.secret(`proof/${session.role}/${nonce}`)));
    events.on('keyRetired', () => {
      this.challengeAll();
      // Challenge again later, since a handshake that began with the old key may still be in progress.
      setTimeout(() => this.challengeAll(), 2 * settings.timeouts.connect).unref();
    });
  }

  private challengeAll(): void {
    for (const session of this.peers.connected()) {
      this.challenge(session).catch((cause) =>
        session.close(new FarbufError('DENIED', 'it has no cluster key that is still accepted', { cause })),
      );
    }
  }

  private async challenge(session: Session): Promise<void> {
    const nonce = randomUUID();
    const theirs = await Cancellation.during({ timeout: this.settings.timeouts.stall }, (cancellation) =>
      session.call(CALLS.prove, { nonce }, cancellation),
    );
    const role = session.role === 'client' ? 'server' : 'client';
    const expected = await this.keyring.proofs(session.secret(`proof/${role}/${nonce}`));
    if (!expected.some((proof) => theirs.includes(proof))) throw new Error('no proof matches');
  }
}
