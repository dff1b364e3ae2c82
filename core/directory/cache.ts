import { randomInt } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { formatAddress, parseAddress } from '../config/address.js';
import { NODE_NAME, type Address } from '../config/settings.js';
import type { Directory, DirectoryConnection, DirectoryEntry } from '../contracts/directory.js';
import { DIRECTORY, type Logger } from '../contracts/plugin.js';
import { asFarbufError, FarbufError, hasCode, orUndefined } from '../errors.js';
import { inject, injectAll, LOGGER, perNode } from '../injection.js';
import { LIMITS } from '../limits.js';
import { deferred, ignore, within } from '../waiting.js';

const FIRST_RETRY_MS = 250;
const LONGEST_RETRY_MS = 5000;
/** The timeout for optional steps: asking the server for an uncached name, and removing this node's entry on exit. */
const BRIEF_MS = 2000;

/** Caches the directory and publishes this node's entry. The cache keeps answering while the directory is down. */
@perNode()
export class DirectoryCache {
  /** The latest connection error, set while the cache may be out of date. */
  trouble?: FarbufError;
  /**
   * Entries by name. If an entry is missing from the directory after a reconnect, it is kept for one more TTL, since
   * its node may register again. `until` is the time when such an entry expires.
   */
  private readonly entries = new Map<string, { readonly addresses: readonly Address[]; until?: number }>();
  private readonly stopped = new AbortController();
  private readonly directory?: Directory;
  private own?: DirectoryEntry;
  private connection?: DirectoryConnection;
  private firstTry?: Promise<void>;
  private listed = false;

  constructor(
    @injectAll(DIRECTORY.name, { isOptional: true }) directories: Directory[],
    @inject(LOGGER) private readonly log: Logger,
  ) {
    if (directories.length > 1)
      throw new FarbufError('CONFIG', 'a node can use only one directory', {
        fix: 'Set "directory" to false, or take a plugin off the list',
      });
    [this.directory] = directories;
  }

  get enabled(): boolean {
    return this.directory !== undefined;
  }

  /** Registers this node, and does so again whenever its entry is lost. Fails only if a retry cannot help. */
  async join(name: string, addresses: readonly Address[]): Promise<void> {
    this.own = { name: name.toLowerCase(), addresses: addresses.map(formatAddress) };
    const wasStarted = this.firstTry !== undefined;
    await this.start();
    if (wasStarted && this.connection) await this.claim(this.connection).catch(() => this.connection?.close());
    if (hasCode(this.trouble, 'CONFIG', 'DENIED')) throw this.trouble;
  }

  async leave(): Promise<void> {
    if (!this.own) return;
    this.own = undefined;
    if (this.connection) await within(BRIEF_MS, this.connection.release().catch(ignore), ignore);
  }

  async addressesOf(given: string): Promise<readonly Address[] | undefined> {
    await this.start();
    const name = given.toLowerCase();
    // The watch may not have reported a node that just joined, so ask the server.
    if (!this.current().has(name) && this.connection && !this.trouble) {
      const found = await within(BRIEF_MS, this.connection.get(name).catch(ignore), ignore);
      if (found) return parseEntry(name, found);
    }
    return this.entries.get(name)?.addresses;
  }

  /** Lists every node in the directory. Fails if a directory is configured but has never been read. */
  async all(): Promise<{ name: string; addresses: readonly Address[] }[]> {
    await this.start();
    if (this.trouble && !this.listed) throw this.trouble;
    return [...this.current()].map(([name, { addresses }]) => ({ name, addresses }));
  }

  get size(): number {
    return this.current().size;
  }

  async close(): Promise<void> {
    this.stopped.abort();
    await this.leave();
    this.connection?.close();
  }

  private current(): typeof this.entries {
    for (const [name, { until = Infinity }] of this.entries)
      if (!this.trouble && until < performance.now()) this.entries.delete(name);
    return this.entries;
  }

  /** Starts connecting on the first call. Resolves once a server has answered, or every server has failed. */
  private async start(): Promise<void> {
    if (!this.directory) return;
    const tried = deferred();
    if (!this.firstTry) this.stayConnected(this.directory, tried.resolve).then(tried.resolve, tried.reject);
    await (this.firstTry ??= tried.promise);
  }

  private async stayConnected(directory: Directory, tried: () => void): Promise<void> {
    const { servers } = directory;
    const { signal } = this.stopped;
    let failures = 0;
    let warned = false;
    for (let turn = randomInt(servers.length); !signal.aborted; turn++) {
      const server = servers[turn % servers.length] as string;
      try {
        const connection = await directory.connect(server);
        if (signal.aborted) return connection.close();
        this.connection = connection;
        await this.synchronise(connection, directory.entryTtlMs);
        this.log[warned ? 'warn' : 'info'](`using the directory at ${server}${warned ? ' again' : ''}`, {
          event: 'directory-up',
        });
        [this.trouble, failures, warned] = [undefined, 0, false];
        tried();
        await connection.broken;
      } catch (error) {
        this.trouble = asFarbufError(error, 'UNAVAILABLE');
      }
      if (signal.aborted) return;
      this.connection?.close();
      this.connection = undefined;
      const rounds = ++failures / servers.length;
      if (!Number.isInteger(rounds)) continue;
      if (!warned && this.own)
        this.log.warn(`${this.trouble?.reason}. Copies go on, and it is tried again`, { event: 'directory-down' });
      warned = Boolean(this.own);
      tried();
      // Add jitter, so that the nodes do not all reconnect at once.
      const pause = Math.min(FIRST_RETRY_MS * 2 ** rounds, LONGEST_RETRY_MS) * (0.5 + Math.random() / 2);
      await sleep(pause, undefined, { signal }).catch(ignore);
    }
  }

  private async synchronise(connection: DirectoryConnection, entryTtlMs: number): Promise<void> {
    await connection.watch({
      listed: (entries) => {
        for (const entry of this.entries.values()) entry.until = performance.now() + entryTtlMs;
        for (const { name, addresses } of entries) this.record(name, addresses);
        this.listed = true;
      },
      changed: (name, addresses) => {
        this.record(name, addresses);
        if (!addresses && name === this.own?.name) this.claim(connection).catch(() => connection.close());
      },
    });
    await this.claim(connection);
  }

  private async claim(connection: DirectoryConnection): Promise<void> {
    const { own } = this;
    if (own && !(await connection.claim(own)))
      this.log.warn(`the directory has another node named ${own.name}, and this one takes the name when that is gone`);
  }

  private record(name: string, given: readonly string[] | undefined): void {
    const addresses = given && parseEntry(name, given);
    if (addresses) this.entries.set(name, { addresses });
    else this.entries.delete(name);
    if (given && !addresses) this.log.info(`the directory's entry "${name.slice(0, 80)}" is not one that farbuf reads`);
  }
}

function parseEntry(name: string, addresses: readonly string[]): Address[] | undefined {
  if (!NODE_NAME.test(name) || addresses.length === 0 || addresses.length > LIMITS.addresses) return undefined;
  return orUndefined(() => addresses.map((address) => parseAddress(address)));
}
