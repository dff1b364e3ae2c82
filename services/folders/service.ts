// Opens this node's folders when peers sync them. If a peer is lost, closes the folders that it had open.
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  FarbufError,
  type Cancellation,
  type PeerConnection,
  type Service,
  type ServiceContext,
} from '../../core/index.js';
import { CLOSE, OPEN, STEP_CALLS, type Step } from './calls.js';
import { NodeSite, type MemoryFolders } from './node-site.js';
import { OpenFolder } from './open-folder.js';

const MOST_OPEN = 4096;
/**
 * The base timeout for a sync's calls. It is long because a call reports no progress, and may have to wait while other
 * syncs commit.
 */
const STEP_MS = 120_000;
const SLOWEST_BYTES_PER_MS = 10_000;
const DRAIN_POLL_MS = 50;

export const folders: Service<Folders> = { name: 'folders', setup: (ctx) => new Folders(ctx) };

class Folders {
  private readonly open = new Map<string, { folder: OpenFolder; user: PeerConnection; unwatch(): void }>();
  private readonly inMemory: MemoryFolders = new Map();

  constructor(readonly ctx: ServiceContext) {
    ctx.handle(OPEN, async ({ name, single, memory: asked }, user, call) => {
      if (!ctx.names.changesTogether) return null;
      call.keepAlive(STEP_MS);
      const memory = ctx.names.kindOf(asked);
      const folder = await OpenFolder.open(ctx, new NodeSite(ctx, this.inMemory, user.peer.name, name, single, memory));
      call.check();
      if (this.open.size >= MOST_OPEN)
        throw new FarbufError('LIMIT', `a node serves at most ${MOST_OPEN} syncs at once`);
      const id = randomUUID();
      this.open.set(id, { folder, user, unwatch: user.onLost(() => void this.close(id, true)) });
      return { id, memory, ...folder.listing() };
    });
    ctx.handle(CLOSE, ({ id, resumable }, user, call) => {
      call.keepAlive(STEP_MS);
      this.find(id, user);
      return this.close(id, resumable);
    });
    for (const [step, definition] of Object.entries(STEP_CALLS)) {
      ctx.handle(definition, ({ id, ...args }, user, call) => {
        const folder = this.find(id as string, user);
        call.keepAlive(STEP_MS + folder.mostBytes / SLOWEST_BYTES_PER_MS);
        return folder.run(step as Step, args as never);
      });
    }
  }

  async drain(deadline: Cancellation): Promise<boolean> {
    while (this.open.size > 0 && !deadline.reason) await sleep(DRAIN_POLL_MS);
    return this.open.size === 0;
  }

  async stop(): Promise<void> {
    await Promise.all([...this.open.keys()].map((id) => this.close(id, true)));
  }

  private find(id: string, caller: PeerConnection): OpenFolder {
    const found = this.open.get(id);
    if (found?.user !== caller) throw new FarbufError('STALE', 'the sync has ended there');
    return found.folder;
  }

  private async close(id: string, resumable: boolean): Promise<void> {
    const { folder, unwatch } = this.open.get(id) ?? {};
    unwatch?.();
    await folder?.close(resumable);
    this.open.delete(id);
  }
}
