// A file-by-file copy to several nodes. Each file is broadcast to the nodes that lack it and have not failed.
import { FarbufError, parseUrl } from '../../core/index.js';
import { destinationAt, type Destination } from './destinations.js';
import { totalSize, type Item } from './items.js';
import { startPhase, type Job } from './job.js';
import { Markers } from './markers.js';
import { checkApart, inside, urlsOf } from './places.js';
import { changedShard, plan, type Plan } from './plan.js';
import { errorResult, manyResult, type ManyResult, type NodeResult } from './results.js';
import { suspend } from './sources.js';

class Recipient {
  readonly result: NodeResult;
  /** Places and removes the update markers on this recipient. Unset if `prepare` skipped planning. */
  markers?: Markers;
  readonly to: Destination;
  private readonly url: string;
  private plan?: Plan;

  constructor(
    readonly name: string,
    private readonly job: Job,
  ) {
    this.result = { node: name, bytes: 0 };
    this.url = `far://${name}/${parseUrl(job.destination).name}`;
    this.to = destinationAt(job, this.url);
  }

  /**
   * Plans the copy to this recipient. Planning needs a direct connection. A plain copy of one file skips planning, so
   * that it also works for a node that is reachable only through a relay.
   */
  async prepare(items: readonly Item[]): Promise<void> {
    const { recursive, dryRun, inPlace } = this.job;
    if (!recursive && !dryRun && !inPlace) return;
    this.plan = await plan({ ...this.job, onProgress: undefined }, items, this.to);
    this.markers = new Markers(this.plan.markers, this.to, async (name, empty, memory) =>
      (await this.to.create(name, empty, { memory })).commit(),
    );
    this.result.memory = this.plan.needs[0].memory;
    const sending = this.plan.steps.filter(({ skipped }) => !skipped);
    if (sending.length === 0) this.result.memory = this.plan.steps[0]?.memory;
    if (recursive) Object.assign(this.result, { files: sending.length, unchanged: items.length - sending.length });
    if (dryRun) this.result.bytes = totalSize(sending);
    else if (inPlace && sending.length > 0) await checkApart({ ...this.job, destination: this.url });
  }

  lacks(index: number): boolean {
    return !this.result.error && !this.plan?.steps[index]?.skipped;
  }

  fail(error: unknown): void {
    if (!(error instanceof FarbufError)) throw error;
    this.result.error ??= errorResult(error);
  }
}

export async function sendToMany(job: Job, items: readonly Item[]): Promise<ManyResult> {
  const { node, destination, signal } = job;
  const all = (await urlsOf(node, destination)).map((url) => new Recipient(parseUrl(url).node, job));
  const each = async (some: readonly Recipient[], work: (recipient: Recipient) => Promise<void>) => {
    await Promise.all(
      some.filter(({ result }) => !result.error).map((it) => work(it).catch((error) => it.fail(error))),
    );
    signal.throwIfAborted();
  };
  await each(all, (it) => it.prepare(items));

  const lacking = (index: number) => all.filter((it) => it.lacks(index));
  const bytes = items.reduce((sum, item, index) => sum + (lacking(index).length > 0 ? item.source.size : 0), 0);
  const advance = startPhase(job, 'copying', bytes);
  let sentBySource = 0;

  const send = async ({ name, source: content }: Item, index: number) => {
    if (job.inPlace) await each(lacking(index), async (it) => it.markers?.beforeChanging(name));
    const byName = new Map(lacking(index).map((it) => [it.name, it]));
    if (byName.size === 0) return;
    const folder = `far://${[...byName.keys()].join(',')}/${parseUrl(destination).name}`;
    const { memory, inPlace, transport, compress } = job;
    const receipt = await node.broadcast(content.parts, name ? inside(folder, name) : folder, {
      memory,
      inPlace,
      asFile: true,
      transport,
      compress,
      signal,
      meta: content.meta,
      onProgress: (landed) => advance(Math.floor(landed / byName.size)),
      async beforeCommit(to) {
        for (const file of content.files) await file.checkUnchanged();
        await byName.get(to)?.markers?.beforeChanging(name);
      },
    });
    await suspend(content);
    sentBySource += receipt.sentBySource;
    job.traffic.wireBytes += receipt.wireBytes;
    for (const { node: to, error } of receipt.failed) byName.get(to)?.fail(error);
    for (const { node: to, reason } of receipt.skipped) (byName.get(to) as Recipient).result.skipped = reason;
    for (const { node: to, ...how } of receipt.delivered) {
      const { result } = byName.get(to) as Recipient;
      Object.assign(result, how.path ? how : { memory: how.memory }, { bytes: result.bytes + content.size });
    }
  };

  if (!job.dryRun) {
    for (const [index, item] of items.entries()) await send(item, index);
    await each(all, async (it) => it.markers?.remove(() => changedShard(job, items, it.to)));
  }
  const nodes = all.map(({ result }) => result);
  return manyResult(job, nodes, bytes, sentBySource);
}
