import type { Share } from '../../core/index.js';

/** A notification can arrive after its share was revoked, so this many revoked names are remembered. */
const REMEMBERED_NAMES = 4096;

/** One client's shares. Each is dropped when it ends: by a revoke, by its `ttl` or with its memory. */
export class ClientShares {
  private readonly byId = new Map<number, Share>();
  private readonly ids = new Map<Share, number>();
  private readonly names = new Map<string, number>();
  private readonly formerNames = new Set<string>();

  has(id: number): boolean {
    return this.byId.has(id);
  }

  holdsName(name: string): boolean {
    return this.names.has(name);
  }

  heldName(name: string): boolean {
    return this.formerNames.has(name);
  }

  add(id: number, share: Share): void {
    this.byId.set(id, share);
    this.ids.set(share, id);
    this.names.set(share.name, id);
  }

  async revoke(id: number): Promise<void> {
    await this.byId.get(id)?.revoke();
  }

  ended(share: Share): void {
    const id = this.ids.get(share);
    if (id === undefined) return;
    this.ids.delete(share);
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
