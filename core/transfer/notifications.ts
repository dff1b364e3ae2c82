import { Cancellation } from '../cancellation.js';
import { asFarbufError } from '../errors.js';
import { Engine } from '../native/engine.js';
import { encodeNotification } from '../peers/notification.js';
import type { Session } from '../peers/session.js';
import { inject, perNode } from '../injection.js';
import { Mover } from './mover.js';

/** Sends notifications. The links receive them. */
@perNode()
export class Notifications {
  constructor(
    @inject(Engine) private readonly engine: Engine,
    @inject(Mover) private readonly mover: Mover,
  ) {}

  /** Resolves once the peer has it. */
  async send(
    session: Session,
    name: string,
    data: Buffer,
    transport?: string,
    cancellation = new Cancellation(),
  ): Promise<void> {
    const message = encodeNotification(name, data);
    const link = await this.mover.requestLink(session, cancellation, transport);
    await this.engine
      .run({ link, start: (ticket) => this.engine.native.notify(link, ticket, message) }, cancellation)
      .catch((error) => {
        throw asFarbufError(error, 'INTERNAL', { peer: session.peer.name });
      });
  }
}
