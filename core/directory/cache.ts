import { randomInt } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { formatAddress } from '../config/address.js';
import type { Address, DirectorySettings, Settings } from '../config/settings.js';
import type { Logger } from '../contracts/plugin.js';
import { hasCode, type FarbufError } from '../errors.js';
import { inject, perNode } from '../injection.js';
import { LOGGER, SETTINGS } from '../tokens.js';
import { deferred, ignore, within } from '../waiting.js';
import { decodeEntry, encodeEntry } from './entry.js';
import type { EtcdConnection, Pair } from './etcd.js';

const FIRST_RETRY_MS = 250;
const LONGEST_RETRY_MS = 5000;
/** For what is only a courtesy: a second look for a name, and leaving before the lease runs out. */
const BRIEF_MS = 2000;

/** This node's copy of the directory, and its own entry there. The copy keeps serving while etcd is away. */
@perNode()
export class DirectoryCache {
  /** Why the copy may be out of date. */
  trouble?: FarbufError;
  /** One that a new listing lacks stays for a lease, since its node may not have found etcd again yet. */
  private readonly entries = new Map<string, { readonly addresses: readonly Address[]; until?: number }>();
  private readonly stopped = new AbortController();
  private readonly directory?: DirectorySettings;
  private readonly folder: string;
  private own?: { readonly name: string; readonly value: string };
  private connection?: EtcdConnection;
  private firstTry?: Promise<void>;
  private listed = false;

  constructor(
    @inject(SETTINGS) private readonly settings: Settings,
    @inject(LOGGER) private readonly log: Logger,
  ) {
    this.directory = settings.directory;
    this.folder = `${this.directory?.prefix}/v1/nodes/`;
  }

  /** Enters this node, now and whenever etcd has forgotten it. Only a fault that waiting cannot mend is an error. */
  async join(name: string, addresses: readonly Address[]): Promise<void> {
    this.own = { name: name.toLowerCase(), value: encodeEntry(addresses) };
    await this.start();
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
    // A node that has only just joined may be ahead of the watch.
    if (!this.current().has(name) && this.connection && !this.trouble) {
      const pair = await within(BRIEF_MS, this.connection.get(this.folder + name).catch(ignore), ignore);
      if (pair) return decodeEntry(name, pair[1]);
    }
    return this.entries.get(name)?.addresses;
  }

  /** Fails if there is a directory and it has never been read. */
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

  /** Resolves once an endpoint has answered, or each has failed. */
  private async start(): Promise<void> {
    if (!this.directory) return;
    const tried = deferred();
    if (!this.firstTry) this.stayConnected(this.directory, tried.resolve).then(tried.resolve, tried.reject);
    await (this.firstTry ??= tried.promise);
  }

  private async stayConnected(directory: DirectorySettings, tried: () => void): Promise<void> {
    const { EtcdConnection, explain, readCredentials } = await import('./etcd.js');
    const { endpoints } = directory;
    const { signal } = this.stopped;
    let failures = 0;
    let warned = false;
    for (let turn = randomInt(endpoints.length); !signal.aborted; turn++) {
      const endpoint = endpoints[turn % endpoints.length] as Address;
      try {
        const credentials = await readCredentials(directory);
        if (signal.aborted) return;
        const connection = new EtcdConnection(endpoint, credentials, this.settings.timeouts.connect);
        this.connection = connection;
        await this.synchronise(connection, directory);
        this.log[warned ? 'warn' : 'info'](
          `using the directory at ${formatAddress(endpoint)}${warned ? ' again' : ''}`,
          { event: 'directory-up' },
        );
        [this.trouble, failures, warned] = [undefined, 0, false];
        tried();
        await connection.broken;
      } catch (error) {
        this.trouble = explain(error, endpoint);
      }
      if (signal.aborted) return;
      this.connection?.close();
      this.connection = undefined;
      const rounds = ++failures / endpoints.length;
      if (!Number.isInteger(rounds)) continue;
      if (!warned && this.own)
        this.log.warn(`${this.trouble?.reason}. Copies go on, and it is tried again`, { event: 'directory-down' });
      warned = Boolean(this.own);
      tried();
      // At random within the interval, or every node would come back at once.
      const pause = Math.min(FIRST_RETRY_MS * 2 ** rounds, LONGEST_RETRY_MS) * (0.5 + Math.random() / 2);
      await sleep(pause, undefined, { signal }).catch(ignore);
    }
  }

  private async synchronise(connection: EtcdConnection, { leaseMs }: DirectorySettings): Promise<void> {
    const claim = async () => {
      const { own } = this;
      if (own && !(await connection.claim(this.folder + own.name, own.value, leaseMs)))
        this.log.warn(
          `the directory has another node named ${own.name}, and this one takes the name when that is gone`,
        );
    };
    const onListing = (all: Pair[]) => {
      for (const entry of this.entries.values()) entry.until = performance.now() + leaseMs;
      for (const pair of all) this.record(pair);
      this.listed = true;
    };
    const onChange = ([key, value]: Pair) => {
      this.record([key, value]);
      if (!value && key === this.folder + this.own?.name) claim().catch(() => connection.close());
    };
    await connection.follow(this.folder, onListing, onChange);
    await claim();
  }

  private record([key, value]: Pair): void {
    const name = key.slice(this.folder.length);
    const addresses = decodeEntry(name, value);
    if (addresses) this.entries.set(name, { addresses });
    else this.entries.delete(name);
    if (value && !addresses) this.log.info(`the directory's entry "${name.slice(0, 80)}" is not one that farbuf reads`);
  }
}
