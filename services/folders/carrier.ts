// Sends a sync's bytes: with `copy` to a single destination, and with `broadcast` to several.
import { FarbufError, ignore, type Path, type View } from '../../core/index.js';
import type { Part } from '../chunks.js';
import type { Job } from '../files/job.js';
import { transfer, type Output } from '../files/transfer.js';
import type { Range } from './content.js';
import type { Recipient } from './recipient.js';

interface How {
  readonly advance?: (bytes: number) => void;
  readonly verify?: boolean;
}

export class Carrier {
  sentBySource = 0;
  /** The total size of the files to send. A broadcast uses larger chunks for a larger total. */
  totalBytes = 0;
  private readonly largest = new Map<Recipient, number>();

  constructor(
    readonly job: Job,
    /** Whether the destination is a list of nodes. If so, one node's failure does not stop the others. */
    readonly many: boolean,
  ) {}

  /** Runs `work` for each recipient that has not failed. */
  async each(group: readonly Recipient[], work: (recipient: Recipient) => Promise<unknown>): Promise<void> {
    const working = group.filter(({ error }) => !error).map((it) => work(it).catch((error) => it.fail(error)));
    await Promise.all(working);
    this.job.signal.throwIfAborted();
    if (!this.many && group[0]?.error) throw group[0].error;
  }

  /** Copies `from` into a new box (a temporary shared buffer) at each recipient, then calls `use` with the box name. */
  async toBoxes(group: readonly Recipient[], from: Part, use: (recipient: Recipient, box: string) => Promise<unknown>) {
    const boxes = new Map<Recipient, string>();
    await this.each(group, async (it) => boxes.set(it, await it.end.ask('box', { size: from.size })));
    const boxOf = (it: Recipient) => boxes.get(it) as string;
    if (this.many) await this.broadcast(group, from, async (it) => boxOf(it), {});
    else await this.each(group, async (it) => this.copy(it, from, await it.end.box(boxOf(it)), {}));
    await this.each(group, (it) => use(it, boxOf(it)));
  }

  /** Writes to ranges of a file being synced. With `how.verify`, a broadcast checks each chunk as it arrives. */
  async toRanges(group: readonly Recipient[], from: Part, name: string, ranges: Range[], how: How) {
    if (this.many) await this.broadcast(group, from, (it) => it.end.ask('window', { name, ranges }), how);
    else await this.each(group, async (it) => this.copy(it, from, await it.end.window(name, ranges), how));
  }

  // The recipient checks each file against its digest, so the copies need no `verify`.
  private async copy(recipient: Recipient, from: Part, to: View | Output, { advance = ignore }: How): Promise<void> {
    const path = await transfer(this.job, { size: from.size, parts: [from] }, to, advance, { verify: false });
    this.notePath(recipient, from.size, path);
  }

  private async broadcast(
    group: readonly Recipient[],
    from: Part,
    shareOf: (recipient: Recipient) => Promise<string>,
    { advance = ignore, verify }: How,
  ): Promise<void> {
    const { node, transport, compress, signal, traffic } = this.job;
    const shares = new Map<string, string>();
    await this.each(group, async (it) => shares.set(it.node, await shareOf(it)));
    const byName = new Map(group.filter(({ error }) => !error).map((it) => [it.node, it]));
    if (byName.size === 0) return;
    const receipt = await node.broadcast([from], `far://${[...byName.keys()].join(',')}/${[...shares.values()][0]}`, {
      into: shares,
      verify,
      totalBytes: this.totalBytes,
      transport,
      compress,
      signal,
      onProgress: (landed) => advance(Math.floor(landed / byName.size)),
    });
    this.sentBySource += receipt.sentBySource;
    traffic.wireBytes += receipt.wireBytes;
    for (const { node: to, error } of receipt.failed) byName.get(to)?.fail(error);
    for (const { node: to, reason } of receipt.skipped) byName.get(to)?.fail(new FarbufError('INVALID', reason));
    for (const it of receipt.delivered) this.notePath(byName.get(it.node) as Recipient, from.size, it.path, it.from);
  }

  /** Records `path` if this copy is the recipient's largest so far. The sync's result reports only that path. */
  private notePath(recipient: Recipient, size: number, path: Path | undefined, from?: string): void {
    if (!path || size <= (this.largest.get(recipient) ?? -1)) return;
    this.largest.set(recipient, size);
    Object.assign(recipient, { path, from });
  }
}
