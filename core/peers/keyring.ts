import { createHmac } from 'node:crypto';
import { unwatchFile, watchFile, type Stats } from 'node:fs';
import { existingKeys, FETCH_KEY, fingerprintOf } from '../config/key.js';
import type { Settings } from '../config/settings.js';
import type { Logger } from '../contracts/plugin.js';
import { asFarbufError, FarbufError, hasCode, messageOf } from '../errors.js';
import { Events } from '../events.js';
import { IDENTITY, inject, LOGGER, perNode, SETTINGS } from '../injection.js';
import type { Identity } from './identity.js';

const WATCH_INTERVAL_MS = 2000;
const WATCHED = ['ino', 'mtimeMs', 'size', 'mode', 'uid', 'gid'] as const;

/** This node's keys, reloaded when the key file changes. The node connects with the first key, and accepts them all. */
@perNode()
export class Keyring {
  private keys: readonly Buffer[];
  private reading?: Promise<readonly Buffer[]>;
  private complaint?: string;
  /** False while the node uses a temporary key because no cluster key is stored. */
  private hasKey: boolean;
  // Reloads the keys when the file changes. ctime is ignored, since loading the keys may run a chown that changes it.
  private readonly changed = (now: Stats, before: Stats) => {
    if (WATCHED.some((field) => now[field] !== before[field])) void this.current();
  };

  constructor(
    @inject(SETTINGS) private readonly settings: Settings,
    @inject(IDENTITY) { key }: Identity,
    @inject(Events) private readonly events: Events,
    @inject(LOGGER) private readonly log: Logger,
  ) {
    this.keys = [key];
    this.hasKey = settings.listen !== false;
    if (settings.key) return;
    watchFile(settings.keyFile, { interval: WATCH_INTERVAL_MS, persistent: false }, this.changed);
  }

  /** Rereads the key file and returns its keys. If the file is missing or malformed, returns the previous keys. */
  current(): Promise<readonly Buffer[]> {
    return (this.reading ??= this.read().finally(() => (this.reading = undefined)));
  }

  /** Returns an HMAC of the challenge under each of this node's keys. */
  async proofs(challenge: Buffer): Promise<string[]> {
    return (await this.current()).map((key) => createHmac('sha256', key).update(challenge).digest('base64'));
  }

  /**
   * Adds advice to the error when a peer refuses our key. It never advises replacing a stored key, since other
   * nodes may be using that key.
   */
  explain(error: unknown): unknown {
    if (!hasCode(error, 'DENIED')) return error;
    if (!this.hasKey)
      return new FarbufError('DENIED', 'both ends need the same cluster key, and this machine has none yet', {
        fix: `Fetch it from there: ${FETCH_KEY}`,
        cause: error.cause,
      });
    const fix = this.settings.key
      ? 'Put its key in FARBUF_KEY or the "key" option. "farbuf key show" prints it there'
      : `To use its key in this shell: export FARBUF_KEY=$(ssh OTHER farbuf key show). To store it here: ${FETCH_KEY}`;
    return asFarbufError(error, 'DENIED', { fix });
  }

  close(): void {
    unwatchFile(this.settings.keyFile, this.changed);
  }

  private async read(): Promise<readonly Buffer[]> {
    const before = this.keys;
    try {
      const found = await existingKeys(this.settings);
      if (found) [this.keys, this.hasKey] = [found, true];
      this.complaint = undefined;
    } catch (error) {
      if (this.complaint !== messageOf(error)) this.log.warn(`${messageOf(error)}. The keys stay as they were`);
      this.complaint = messageOf(error);
    }
    if (!Buffer.concat(before).equals(Buffer.concat(this.keys)))
      this.log.info(`the keys' fingerprints are now ${this.keys.map(fingerprintOf).join(', ')}`, { event: 'keys' });
    if (before.some((old) => !this.keys.some((key) => key.equals(old)))) this.events.emit('keyRetired', undefined);
    return this.keys;
  }
}
