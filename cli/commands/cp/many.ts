// A copy to several nodes. Each file is broadcast to those that lack it, and a node that fails is left out from then on.
import { FarbufError, nodesIn, parseUrl, type BroadcastSource, type Path } from '../../../index.js';
import { destinationAt, type Destination } from './destinations.js';
import type { Item, Request } from './items.js';
import { Markers } from './markers.js';
import { checkApart, inside } from './places.js';
import { plan, type Plan } from './plan.js';
import { showProgress } from './progress.js';
import { rest, type Source } from './sources.js';

export interface ManyOptions {
  readonly recursive?: boolean;
  readonly inPlace?: boolean;
  readonly dryRun?: boolean;
  readonly memory?: string;
  readonly transport?: string;
}

export interface NodeResult {
  readonly node: string;
  /** That it got, or in a dry run would get. */
  bytes: number;
  memory?: string;
  from?: string;
  path?: Path;
  /** Why it needed no delivery. */
  skipped?: string;
  error?: { code: string; message: string; fix?: string };
}

export interface ManyResult {
  readonly source: string;
  readonly destination: string;
  /** Of the files that any node needed. */
  readonly bytes: number;
  readonly seconds: number;
  readonly sentBySource: number;
  /** Whether every node has everything. */
  readonly verified: boolean;
  readonly nodes: readonly NodeResult[];
  readonly dryRun?: true;
}

class Recipient {
  readonly result: NodeResult;
  /** Only where there is a plan. */
  markers?: Markers;
  private readonly to: Destination;
  private readonly url: string;
  private plan?: Plan;

  constructor(
    readonly name: string,
    private readonly request: Request,
    private readonly options: ManyOptions,
  ) {
    this.result = { node: name, bytes: 0 };
    this.url = `far://${name}/${parseUrl(request.destination).name}`;
    this.to = destinationAt(request.node, this.url);
  }

  /** A plain copy of one file needs no plan, and so also gets to a node that only the others can reach. */
  async prepare(items: readonly Item[]): Promise<void> {
    const { recursive, dryRun, inPlace } = this.options;
    const { node, signal } = this.request;
    if (!recursive && !dryRun && !inPlace) return;
    this.plan = await plan(node, items, this.to, { ...this.options, signal, quiet: true });
    this.markers = new Markers(this.plan.markers, this.to, async (name, empty, memory) =>
      (await this.to.create(name, empty, { memory })).commit(),
    );
    this.result.memory = this.plan.needs[0].memory;
    const sending = this.plan.steps.filter(({ skipped }) => !skipped);
    if (sending.length === 0) this.result.memory = this.plan.steps[0]?.memory;
    if (dryRun) this.result.bytes = sending.reduce((sum, { source }) => sum + source.size, 0);
    else if (inPlace && sending.length > 0) await checkApart({ ...this.request, destination: this.url });
  }

  lacks(index: number): boolean {
    return !this.result.error && !this.plan?.steps[index]?.skipped;
  }

  fail(error: unknown): void {
    if (!(error instanceof FarbufError)) throw error;
    this.result.error ??= { code: error.code, message: error.reason, fix: error.fix };
  }
}

function partsOf({ parts }: Source): BroadcastSource {
  return parts.map(({ from, offset, size }) =>
    'read' in from
      ? { size, read: (into: Uint8Array, position: number) => from.read(into, offset + position) }
      : from.slice(offset, size),
  );
}

async function namesOf({ node, destination }: Request): Promise<string[]> {
  const names = nodesIn(parseUrl(destination).node) ?? (await node.members()).map(({ name }) => name);
  if (names.length > 0) return names;
  throw new FarbufError('NOT_FOUND', '* names no node', { fix: 'Add targets or a directory to the rc file' });
}

export async function copyToMany(request: Request, items: readonly Item[], options: ManyOptions): Promise<ManyResult> {
  const { node, source, destination, signal } = request;
  const all = (await namesOf(request)).map((name) => new Recipient(name, request, options));
  const each = async (some: readonly Recipient[], work: (recipient: Recipient) => Promise<void>) => {
    await Promise.all(
      some.filter(({ result }) => !result.error).map((it) => work(it).catch((error) => it.fail(error))),
    );
    signal.throwIfAborted();
  };
  await each(all, (it) => it.prepare(items));

  const lacking = (index: number) => all.filter((it) => it.lacks(index));
  const bytes = items.reduce((sum, item, index) => sum + (lacking(index).length > 0 ? item.source.size : 0), 0);
  const progress = showProgress(bytes);
  const start = performance.now();
  let sentBySource = 0;

  const send = async ({ name, source: content }: Item, index: number) => {
    if (options.inPlace) await each(lacking(index), async (it) => it.markers?.beforeChanging(name));
    const byName = new Map(lacking(index).map((it) => [it.name, it]));
    if (byName.size === 0) return;
    const folder = `far://${[...byName.keys()].join(',')}/${parseUrl(destination).name}`;
    const { memory, inPlace, transport } = options;
    const receipt = await node.broadcast(partsOf(content), name ? inside(folder, name) : folder, {
      memory,
      inPlace,
      asFile: true,
      transport,
      signal,
      meta: content.meta,
      onProgress: (landed) => progress.add(Math.floor(landed / byName.size)),
      async beforeCommit(to) {
        for (const file of content.files) await file.checkUnchanged();
        await byName.get(to)?.markers?.beforeChanging(name);
      },
    });
    await rest(content);
    sentBySource += receipt.sentBySource;
    for (const { node: to, error } of receipt.failed) byName.get(to)?.fail(error);
    for (const { node: to, reason } of receipt.skipped) (byName.get(to) as Recipient).result.skipped = reason;
    for (const { node: to, ...how } of receipt.delivered) {
      const { result } = byName.get(to) as Recipient;
      Object.assign(result, how.path ? how : { memory: how.memory }, { bytes: result.bytes + content.size });
    }
  };

  try {
    if (!options.dryRun) {
      for (const [index, item] of items.entries()) await send(item, index);
      await each(all, async (it) => it.markers?.remove());
    }
  } finally {
    progress.stop();
  }
  return {
    source,
    destination,
    bytes,
    seconds: (performance.now() - start) / 1000,
    sentBySource,
    verified: !options.dryRun && all.every(({ result }) => !result.error),
    nodes: all.map(({ result }) => result),
    ...(options.dryRun && { dryRun: true }),
  };
}
