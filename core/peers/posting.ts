import type { NativeTable } from '../contracts/memory-provider.js';
import type { KeptKey, KeptLocalKey, Registration } from '../contracts/transport.js';
import type { Block } from '../memory/block.js';
import type { Layout, NativeOneSidedLink } from '../native/bindings.js';
import type { Engine, LinkListener } from '../native/engine.js';

/** The engine's end of a one-sided link that has a poster. Once it has a copy's keys, the copy needs no JavaScript. */
export class Posting {
  /** The engine's number for the link. */
  readonly number: number;
  private handle!: NativeOneSidedLink;
  /** For each local key that the engine has, the function that stops watching for its end. */
  private readonly watches = new Map<string, () => void>();
  private readonly firstRegistrations = new Map<string, string>();
  private closed = false;

  constructor(
    private readonly engine: Engine,
    poster: NativeTable,
    listener: LinkListener,
  ) {
    this.number = engine.openLink(listener, (link) => (this.handle = engine.native.openOneSidedLink(link, poster)));
  }

  /** Returns whether the key was kept. */
  keepRemoteKey(share: bigint, memory: string, layout: Layout, { words, registration }: KeptKey): boolean {
    if (this.closed || !this.matchesFirst(`remote ${memory}`, registration)) return false;
    this.engine.native.keepRemoteKey(this.handle, share, layout, words);
    return true;
  }

  /** Returns whether the key was kept. */
  keepLocalKey({ native: region, memory }: Block, writes: boolean, key: KeptLocalKey): boolean {
    if (this.closed || !this.matchesFirst(`local ${memory.kind.name} ${writes}`, key.registration)) return false;
    const name = `${region.id} ${writes}`;
    if (this.watches.has(name)) return true;
    const withdraw = async () => {
      this.watches.delete(name);
      const [ticket, unused] = this.engine.expect();
      this.engine.native.withdrawLocalKey(this.handle, region.id, writes, ticket);
      await unused;
      unwatch();
    };
    let withdrawing: Promise<void> | undefined;
    this.engine.native.keepLocalKey(this.handle, region.id, writes, key.words);
    const unwatch = key.beforeEnd(() => (withdrawing ??= withdraw()));
    this.watches.set(name, unwatch);
    return true;
  }

  notifyOn(link: number): void {
    this.engine.native.notifyOn(this.handle, link);
  }

  get unusedMs(): number {
    return this.engine.native.unusedMs(this.number);
  }

  /** Interrupted writes are fenced only if `stopPeer` succeeds. */
  close(reason: string, stopPeer: () => Promise<unknown>): void {
    this.closed = true;
    this.engine.closeLink(this.number, reason);
    const report = (stopped: boolean) => () => this.engine.native.reportPeer(this.handle, stopped);
    if (this.engine.native.hasMoves(this.handle)) void stopPeer().then(report(true), report(false));
  }

  /** Call it once the plugin has closed the link, so that its device uses no key any more. */
  forgetKeys(): void {
    for (const unwatch of this.watches.values()) unwatch();
    this.watches.clear();
  }

  /**
   * Whether this memory was registered in the same way as the first of its kind. All copies on a route report one
   * registration, so a copy with another must be planned.
   */
  private matchesFirst(side: string, registration?: Registration): boolean {
    const described = JSON.stringify(registration ?? null);
    if (!this.firstRegistrations.has(side)) this.firstRegistrations.set(side, described);
    return this.firstRegistrations.get(side) === described;
  }
}
