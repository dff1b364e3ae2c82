import { Cancellation } from '../cancellation.js';
import { asFarbufError, FarbufError } from '../errors.js';
import { LIMITS } from '../limits.js';
import { Engine } from '../native/engine.js';
import { Links } from '../peers/links.js';
import type { Session } from '../peers/session.js';
import { inject, perNode } from '../injection.js';
import { Mover } from './mover.js';

export interface Notification {
  readonly peer: string;
  /** The share that was copied to or from; undefined for `node.notify()`. */
  readonly name?: string;
  readonly data: Buffer;
}

/** Takes the bytes now, so that the caller may reuse its array. */
export function notificationBytes(data: Uint8Array | string): Buffer {
  if (typeof data !== 'string' && !(data instanceof Uint8Array))
    throw new FarbufError('INVALID', 'a notification is a Uint8Array or a string');
  if (Buffer.byteLength(data) <= LIMITS.notificationBytes) return Buffer.from(data);
  throw new FarbufError('LIMIT', `a notification holds at most ${LIMITS.notificationBytes} bytes`, {
    fix: 'Copy larger data to a share',
  });
}

/** On the wire: a u16 length, the share's name, then the program's bytes. */
@perNode()
export class Notifications {
  onNotification?: (notification: Notification) => void;

  constructor(
    @inject(Links) links: Links,
    @inject(Engine) private readonly engine: Engine,
    @inject(Mover) private readonly mover: Mover,
  ) {
    links.onMessage = (session, message) => {
      if (message.length < 2) return;
      const end = 2 + message.readUInt16LE();
      this.onNotification?.({
        peer: session.peer.name,
        name: message.toString('utf8', 2, end) || undefined,
        data: message.subarray(end),
      });
    };
  }

  /** Resolves once the peer has it. */
  async send(
    session: Session,
    name: string,
    data: Buffer,
    transport?: string,
    cancellation = new Cancellation(),
  ): Promise<void> {
    const message = Buffer.concat([Buffer.alloc(2), Buffer.from(name), data]);
    message.writeUInt16LE(Buffer.byteLength(name));
    const link = await this.mover.requestLink(session, cancellation, transport);
    await this.engine
      .run({ link, start: (ticket) => this.engine.native.notify(link, ticket, message) }, cancellation)
      .catch((error) => {
        throw asFarbufError(error, 'INTERNAL', { peer: session.peer.name });
      });
  }
}
