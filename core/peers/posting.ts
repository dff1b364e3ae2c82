import type { NativeTable } from '../contracts/memory-provider.js';
import type { KeptKey, KeptLocalKey, Registration } from '../contracts/transport.js';
import { getOrAdd } from '../maps.js';
import type { Block } from '../memory/block.js';
import type { Layout, NativeOneSidedLink } from '../native/bindings.js';
import type { Engine, LinkListener } from '../native/engine.js';

interface Watch {
  words: BigUint64Array;
  withdraw(): Promise<void>;
  readonly endings: (() => void)[];
}

const sameWords = (a: BigUint64Array, b: BigUint64Array) =>
  a.length === b.length && a.every((word, at) => word === b[at]);

/**
 * Caches a one-sided link's RDMA keys in the engine, so that repeated copies need no JavaScript. Only links that have a
 * `poster` use this class.
 */
export class Posting {
  /** The engine's id for the link. */
  readonly number: number;
  private handle!: NativeOneSidedLink;
  /**
   * One entry per cached local key. The link calls the entry's `withdraw` before it invalidates the key, to remove the
   * key from the engine. The functions in `endings` unregister that callback.
   */
  private readonly watches = new Map<string, Watch>();
  private readonly firstRegistrations = new Map<string, string>();
  private closed = false;

  constructor(
    private readonly engine: Engine,
    poster: NativeTable,
    listener: LinkListener,
  ) {
    this.number = engine.openLink(listener, (link) => (this.handle = engine.native.openOneSidedLink(link, poster)));
  }

  /** Has the engine cache the RDMA key of a peer's share, if a route can use it. Returns whether it was cached. */
  keepRemoteKey(share: bigint, memory: string, layout: Layout, { words, registration }: KeptKey): boolean {
    // `noWindow` says why one particular lease could not use an RDMA memory window. Do not cache such a key: all copies
    // on a route report the same registration, so other shares' receipts would repeat that reason.
    if (this.closed || registration?.noWindow || !this.matchesFirst(`remote ${memory}`, registration)) return false;
    this.engine.native.keepRemoteKey(this.handle, share, layout, words);
    return true;
  }

  /** Has the engine cache the RDMA key of a local region, if a route can use it. Returns whether it was cached. */
  keepLocalKey({ native: region, memory }: Block, writes: boolean, key: KeptLocalKey): boolean {
    if (this.closed || !this.matchesFirst(`local ${memory.kind.name} ${writes}`, key.registration)) return false;
    const name = `${region.id} ${writes}`;
    const known = this.watches.get(name);
    if (known && sameWords(known.words, key.words)) return true;
    const withdraw = async () => {
      this.watches.delete(name);
      const [ticket, unused] = this.engine.expect();
      this.engine.native.withdrawLocalKey(this.handle, region.id, writes, ticket);
      await unused;
      for (const end of watch.endings) end();
    };
    let withdrawing: Promise<void> | undefined;
    const watch: Watch = known ?? { words: key.words, withdraw: () => (withdrawing ??= withdraw()), endings: [] };
    watch.words = key.words;
    this.engine.native.keepLocalKey(this.handle, region.id, writes, key.words);
    watch.endings.push(key.beforeEnd(watch.withdraw));
    this.watches.set(name, watch);
    return true;
  }

  notifyOn(link: number): void {
    this.engine.native.notifyOn(this.handle, link);
  }

  get unusedMs(): number {
    return this.engine.native.unusedMs(this.number);
  }

  /** Closes the link. Writes that were in flight count as fenced only if `stopPeer` succeeds. */
  close(reason: string, stopPeer: () => Promise<unknown>): void {
    this.closed = true;
    this.engine.closeLink(this.number, reason);
    const report = (stopped: boolean) => () => this.engine.native.reportPeer(this.handle, stopped);
    if (this.engine.native.hasMoves(this.handle)) void stopPeer().then(report(true), report(false));
  }

  /** Unregisters the keys' `withdraw` callbacks. Call it after the plugin closes the link, when no key is in use. */
  forgetKeys(): void {
    for (const { endings } of this.watches.values()) for (const end of endings) end();
    this.watches.clear();
  }

  /**
   * Whether `registration` equals the first one that was seen for `side`. All copies on a route report the same
   * registration in their receipts, so a copy with a different registration cannot use the route.
   */
  private matchesFirst(side: string, registration?: Registration): boolean {
    const described = JSON.stringify(registration ?? null);
    return getOrAdd(this.firstRegistrations, side, () => described) === described;
  }
}
