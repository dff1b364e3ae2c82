import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { Cancellation } from '../cancellation.js';
import type { Settings } from '../config/settings.js';
import type { Logger } from '../contracts/plugin.js';
import { hasCode, messageOf } from '../errors.js';
import { inject, LOGGER, perNode, SETTINGS } from '../injection.js';
import type { NotificationId } from '../native/bindings.js';
import { Engine } from '../native/engine.js';
import { Links, type OpenLink } from '../peers/links.js';
import type { Session } from '../peers/session.js';
import { blame } from './checks.js';
import { Mover } from './mover.js';

const RESEND_PAUSE_MS = 100;

interface SendOptions {
  readonly transport?: string;
  /** If set, `send` does not wait for the peer's confirmation. An unconfirmed notification is sent again. */
  readonly endsCopy?: boolean;
  readonly resent?: NotificationId;
}

/** Sends notifications, and resends those that a broken link lost. `Links` handles receiving. */
@perNode()
export class Notifications {
  /** Keeps each link's resends in order. A peer drops a notification if it has already received a newer one. */
  private readonly resending = new WeakMap<OpenLink, Promise<void>>();

  constructor(
    @inject(Engine) private readonly engine: Engine,
    @inject(Mover) private readonly mover: Mover,
    @inject(Links) private readonly links: Links,
    @inject(SETTINGS) private readonly settings: Settings,
    @inject(LOGGER) private readonly log: Logger,
  ) {
    links.onUndelivered = (link, message, id) => {
      const earlier = this.resending.get(link) ?? Promise.resolve();
      const until = performance.now() + settings.timeouts.stall;
      const resent = earlier.then(() => this.resend(link, message, id, until));
      this.resending.set(link, resent);
    };
  }

  /** Sends a notification. By default, resolves once the peer has received it. */
  async send(session: Session, message: Buffer, cancellation: Cancellation, options: SendOptions = {}): Promise<void> {
    const link = await this.mover.requestLink(session, cancellation, options.transport);
    if (options.endsCopy && options.transport) this.links.current(session, options.transport)?.posting?.notifyOn(link);
    if (!options.resent) await this.afterOtherLinks(session, link, cancellation);
    const start = () => this.engine.native.notify(message, options.endsCopy ?? false, options.resent);
    await this.engine.run({ link, start }, cancellation).catch(blame(session));
  }

  /** Waits until the peer confirms all notifications sent on other links, so that a new one cannot overtake them. */
  private async afterOtherLinks(session: Session, link: number, cancellation: Cancellation): Promise<void> {
    const countsOf = (number: number) => this.engine.native.notificationCounts(number);
    const others = this.links
      .of(session)
      .flatMap(({ number }) => number ?? [])
      .filter((number) => number !== link);
    const started = performance.now();
    for (const [number, [due = 0]] of others.map((it) => [it, countsOf(it)] as const)) {
      for (let [sent = 0, answered = 0] = countsOf(number); sent > 0 && answered < due;) {
        // Poll without a timer for the first millisecond, since a confirmation usually arrives sooner than that.
        await cancellation.race(performance.now() - started < 1 ? nextTurn() : sleep(1));
        [sent = 0, answered = 0] = countsOf(number);
      }
    }
  }

  private async resend(link: OpenLink, message: Buffer, resent: NotificationId, until: number): Promise<void> {
    const peer = { session: link.session };
    const attempt = async (cancellation: Cancellation) =>
      this.send(await this.mover.sessionOf(peer, cancellation), message, cancellation, {
        transport: link.transport.name,
        resent,
      });
    while (!this.engine.isClosing) {
      try {
        return await Cancellation.during({ timeout: this.settings.timeouts.stall }, attempt);
      } catch (error) {
        // Without an id (origin 0), the peer cannot detect a duplicate. In that case, resend only after a refusal.
        const mayRepeat = resent.origin === 0n ? hasCode(error, 'LIMIT') : !hasCode(error, 'STALE');
        if (!mayRepeat || performance.now() > until)
          return this.log.warn(`${link.session.peer.name} did not confirm a notification: ${messageOf(error)}`);
        await sleep(RESEND_PAUSE_MS, undefined, { ref: false });
      }
    }
  }
}
