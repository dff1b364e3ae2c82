import { ignore, type Share, type ShareEnded } from '../../core/index.js';

/** How many names of revoked shares to remember, so that a late notification still reaches the right client. */
const REMEMBERED_NAMES = 4096;

export interface ShareWishes {
  /** If true, the client gets a `shareEnded` event when the lease is released or expires. */
  readonly events?: boolean;
  /** Frees the regions made from the client's arrays. An `arraysFreed` event then lets the client free the arrays. */
  readonly freeArrays?: () => Promise<unknown>;
}

/** One client's shares. A share leaves this table when it is revoked, its `ttl` expires or its memory is freed. */
export class ClientShares {
  private readonly byId = new Map<number, Share>();
  private readonly entries = new Map<Share, ShareWishes & { id: number }>();
  private readonly names = new Map<string, number>();
  private readonly formerNames = new Set<string>();
  /** The names of shares that have just ended, and for which this client asked to get a `shareEnded` event. */
  private readonly reporting = new Set<string>();

  constructor(private readonly send: (event: object) => void) {}

  has(id: number): boolean {
    return this.byId.has(id);
  }

  holdsName(name: string): boolean {
    return this.names.has(name);
  }

  heldName(name: string): boolean {
    return this.formerNames.has(name);
  }

  add(id: number, share: Share, wishes: ShareWishes): void {
    this.byId.set(id, share);
    this.entries.set(share, { id, ...wishes });
    this.names.set(share.name, id);
  }

  async revoke(id: number): Promise<void> {
    await this.byId.get(id)?.revoke();
  }

  ended(lease: ShareEnded): void {
    if (this.reporting.delete(lease.name)) this.send({ event: 'shareEnded', ...lease });
  }

  fenced(share: Share): void {
    const entry = this.entries.get(share);
    if (!entry) return;
    const { id, events, freeArrays } = entry;
    this.entries.delete(share);
    if (events) {
      this.reporting.add(share.name);
      setImmediate(() => this.reporting.delete(share.name));
    }
    freeArrays?.().then(() => this.send({ event: 'arraysFreed', share: id }), ignore);
    this.byId.delete(id);
    if (this.names.get(share.name) === id) this.names.delete(share.name);
    this.formerNames.add(share.name);
    if (this.formerNames.size > REMEMBERED_NAMES)
      this.formerNames.delete(this.formerNames.values().next().value as string);
  }

  revokeAll(): Promise<void>[] {
    return [...this.byId.keys()].map((id) => this.revoke(id));
  }
}
