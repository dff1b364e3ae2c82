import type { DependencyContainer } from 'tsyringe';
import { Cancellation } from './cancellation.js';
import { fingerprintOf } from './config/key.js';
import type { MemoryKind } from './contracts/memory-provider.js';
import type { Json } from './contracts/plugin.js';
import { DirectoryCache } from './directory/cache.js';
import { IDENTITY } from './injection.js';
import { Memories } from './memory/memories.js';
import type { LinkCounters } from './native/bindings.js';
import { Engine } from './native/engine.js';
import { CALLS } from './peers/calls.js';
import type { Identity } from './peers/identity.js';
import { Keyring } from './peers/keyring.js';
import { Links } from './peers/links.js';
import { Peers } from './peers/peers.js';
import { PeerAllocations } from './shares/peer-allocations.js';

/** A read-only view of the node's state, for services. Nothing is cached. */
export class NodeState {
  readonly #container: DependencyContainer;

  /** @internal */
  constructor(
    container: DependencyContainer,
    /** Returns the result of each service's `status` hook, by service name. */
    readonly services: () => Record<string, Json>,
  ) {
    this.#container = container;
  }

  /** `instance` changes whenever the node restarts. `host` is the same for all nodes under one running kernel. */
  get identity(): Pick<Identity, 'name' | 'instance' | 'host'> {
    const { name, instance, host } = this.#container.resolve<Identity>(IDENTITY);
    return { name, instance, host };
  }

  /** The node parts of the URLs at which peers can dial this node. Empty if the node does not listen. */
  get authorities(): string[] {
    const { listener, authority } = this.#container.resolve(Peers);
    return listener.server.listening ? [authority] : [];
  }

  get draining(): boolean {
    return this.#container.resolve(Peers).draining;
  }

  get peers(): number {
    return this.#container.resolve(Peers).connected().length;
  }

  get links(): number {
    return this.#container.resolve(Links).everyOpen().length;
  }

  /** Whether a copy that this node started is running, or a peer has an uncommitted draft on this node. */
  get busy(): boolean {
    return this.#container.resolve(PeerAllocations).hasDrafts() || this.#container.resolve(Engine).native.isBusy();
  }

  /** The directory's number of entries and whether it is reachable. Undefined if the node uses no directory. */
  get directory(): { entries: number; up: boolean } | undefined {
    const cache = this.#container.resolve(DirectoryCache);
    return cache.enabled ? { entries: cache.size, up: !cache.trouble } : undefined;
  }

  /** Looks up a kind of memory. Fails with NOT_FOUND if this node lacks it. */
  memory(name: string): MemoryKind {
    return this.#container.resolve(Memories).get(name).kind;
  }

  /** Counts the reads and writes that the engine has served for peers since the node opened, by transport. */
  served(): Map<string, LinkCounters> {
    return this.#container.resolve(Links).served();
  }

  /**
   * Whether bytes moved on a one-sided link in the last `ms` milliseconds. This node cannot see its peers' RDMA reads
   * and writes, so it asks each peer. A peer that does not answer within `2 * ms` is assumed to be moving bytes.
   */
  async movedOneSided(ms: number): Promise<boolean> {
    const links = this.#container.resolve(Links);
    const sessions = new Set(links.everyOpen().flatMap(({ oneSided, session }) => (oneSided ? session : [])));
    const asking = [...sessions].map(async (session) => {
      const ask = (cancellation: Cancellation) => session.ask(CALLS.lastMove, null, cancellation);
      const theirs = await Cancellation.during({ timeout: 2 * ms }, ask).catch(() => 0);
      return [theirs, links.msSinceMove(session)].some((ago) => ago !== null && ago < ms);
    });
    return (await Promise.all(asking)).includes(true);
  }

  /** The fingerprints of this node's keys. The key in use comes first. */
  async keys(): Promise<string[]> {
    return (await this.#container.resolve(Keyring).current()).map(fingerprintOf);
  }

  /** Reports the free space in each kind of memory, and the count and total size of the named shares. */
  inventory(): ReturnType<PeerAllocations['inventory']> {
    return this.#container.resolve(PeerAllocations).inventory();
  }
}
