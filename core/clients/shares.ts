import type { Block } from '../memory/block.js';
import type { Region } from '../memory/region.js';
import { flatten, type LocalPlace, type View, type ViewLike } from '../memory/view.js';
import type { Share } from '../shares/shares.js';
import { deadline, ignore } from '../waiting.js';

/** A notification can arrive after its share was revoked, so this many revoked names are remembered. */
const REMEMBERED_NAMES = 4096;

interface Held {
  readonly share: Share;
  readonly blocks: ReadonlySet<Block>;
  readonly cancelExpiry?: () => void;
}

/** One client's shares. Each is dropped when it ends: by a revoke, by its `ttl` or with its memory. */
export class ClientShares {
  private readonly byId = new Map<number, Held>();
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

  add(id: number, share: Share, views: ViewLike, ttl?: number): void {
    const cancelExpiry = ttl === undefined ? undefined : deadline(ttl, () => void this.revoke(id).catch(ignore));
    this.byId.set(id, { share, blocks: new Set(flatten(views).flatMap(blocksOf)), cancelExpiry });
    this.names.set(share.name, id);
  }

  async revoke(id: number): Promise<void> {
    const held = this.byId.get(id);
    if (!held) return;
    const { share, cancelExpiry } = held;
    cancelExpiry?.();
    await share.revoke();
    if (!this.byId.delete(id)) return;
    if (this.names.get(share.name) === id) this.names.delete(share.name);
    this.formerNames.add(share.name);
    if (this.formerNames.size > REMEMBERED_NAMES)
      this.formerNames.delete(this.formerNames.values().next().value as string);
  }

  revokeAll(): Promise<void>[] {
    return [...this.byId.keys()].map((id) => this.revoke(id));
  }

  async revokeOver(region: Region): Promise<void> {
    const [block] = blocksOf(region);
    const over = [...this.byId].filter(([, { blocks }]) => blocks.has(block as Block));
    await Promise.all(over.map(([id]) => this.revoke(id)));
  }
}

function blocksOf({ place }: View): readonly Block[] {
  return (place as LocalPlace).blocks;
}
