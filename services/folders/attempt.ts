// Opens a copy's source and destinations and runs a folder sync, if they all support it.
import { stat } from 'node:fs/promises';
import { asFarbufError, FarbufError, hasCode, parseUrl, within, type ServiceContext } from '../../core/index.js';
import { Excludes } from '../files/excludes.js';
import { onFile } from '../files/file-errors.js';
import { checkFolder, inSendingOrder } from '../files/items.js';
import type { Job } from '../files/job.js';
import { checkAllReadable, checkApart, foldersOf, isFar, isMany, isLocalFolder, urlsOf } from '../files/places.js';
import { UsageError } from '../usage-error.js';
import { Carrier } from './carrier.js';
import { openLocal, openOnNode, type End } from './ends.js';
import { markersOver } from './markers.js';
import { Recipient, type Manifest } from './recipient.js';
import { folders } from './service.js';
import { runSync } from './sync.js';

/** How long a single-file copy waits to connect to all nodes. After that it uses a broadcast, which can use relays. */
const DIRECT_WAIT_MS = 2000;

/** A destination. `recipient` is unset if opening the destination failed. `skipped` says why it is sent nothing. */
export interface Target {
  readonly node: string;
  recipient?: Recipient;
  error?: FarbufError;
  skipped?: string;
}

export interface Synced {
  readonly job: Job;
  readonly manifest: Manifest;
  readonly targets: readonly Target[];
  readonly sentBySource: number;
}

/**
 * Runs a sync. Returns undefined and changes nothing if the copy must go file by file, as when `tensors` is set or a
 * node's farbuf is too old to sync. `locate` is told whether the source is a folder, and returns the final destination.
 */
export async function attemptSync(given: Job, locate: (isFolder: boolean) => Promise<string>) {
  if (given.tensors) return undefined;
  const failed = new AbortController();
  const attempt = new Attempt({ ...given, signal: AbortSignal.any([given.signal, failed.signal]) });
  try {
    return await attempt.run(locate, (error) => failed.abort(error));
  } catch (error) {
    failed.abort(error);
    throw given.signal.aborted ? error : failed.signal.reason;
  } finally {
    await attempt.close(given.signal.aborted ? new FarbufError('ABORTED', 'interrupted') : failed.signal.reason);
  }
}

class Attempt {
  private readonly ctx: ServiceContext;
  private readonly excludes: Excludes;
  private readonly ends: End[] = [];
  private readonly targets: Target[] = [];

  constructor(private job: Job) {
    this.ctx = job.node.service(folders).ctx;
    this.excludes = new Excludes(job.exclude ?? []);
  }

  async run(
    locate: (isFolder: boolean) => Promise<string>,
    stop: (error: unknown) => void,
  ): Promise<Synced | undefined> {
    const { source, single } = (await this.openSource()) ?? {};
    if (!source || single === undefined) return undefined;
    const job = (this.job = { ...this.job, destination: await locate(!single) });
    const manifest = this.manifestOf(source, single);
    if (!(await this.openTargets(source, single, manifest))) return undefined;
    const base = await this.openBase(single, manifest);
    const carrier = new Carrier(job, isMany(job.destination));
    const recipients = this.targets.flatMap(({ recipient, skipped }) => (recipient && !skipped ? recipient : []));
    await runSync(job, { source, base, manifest, excludes: this.excludes, recipients, carrier, stop });
    return { job, manifest, targets: this.targets, sentBySource: carrier.sentBySource };
  }

  async close(failure: unknown): Promise<void> {
    const errors = new Map(this.targets.map(({ recipient }) => [recipient?.end, recipient?.error]));
    await Promise.all(this.ends.map((end) => end.close(failure ?? errors.get(end))));
  }

  private async track<T extends End | undefined>(opening: Promise<T>): Promise<T> {
    const end = await opening;
    if (end) this.ends.push(end);
    return end;
  }

  private async openSource(): Promise<{ source?: End; single: boolean } | undefined> {
    const { ctx, excludes } = this;
    const { source: place, recursive, signal, onNote } = this.job;
    if (!isFar(place)) {
      const stats = await stat(place).catch(() => undefined);
      // A lone file of size 0 gets a plain copy, not a sync: a file under /proc has content but reports size 0.
      const single = Boolean(stats?.isFile() && stats.size > 0);
      if (!single && !(recursive && stats?.isDirectory())) return undefined;
      return { single, source: await this.track(openLocal(ctx, place, { single, excludes, onNote, signal })) };
    }
    if (recursive) {
      const source = await this.track(openOnNode(ctx, place, { single: false, signal }));
      const exists = source && (source.files.length > 0 || source.folders.some(({ name }) => name !== ''));
      if (!source || exists || /(^|\/)$/.test(parseUrl(place).name)) return { source, single: false };
    }
    const source = await this.track(openOnNode(ctx, place, { single: true, signal }));
    return source?.files.some(({ incomplete }) => !incomplete) ? { source, single: true } : undefined;
  }

  private manifestOf({ place, files: all, folders: allFolders }: End, single: boolean): Manifest {
    if (single) return { files: all, folders: [] };
    const files = all.filter(({ name }) => !this.excludes.covers(name, false));
    const kept = allFolders.filter(({ name }) => !this.excludes.covers(name, true));
    checkAllReadable(place, files);
    checkFolder(
      place,
      files.map(({ name }) => name),
      kept.some(({ name }) => name !== ''),
    );
    return { files: inSendingOrder(files, ({ name }) => name), folders: kept };
  }

  /** Opens every destination. Returns false if one does not support syncing. */
  private async openTargets(source: End, single: boolean, manifest: Manifest): Promise<boolean> {
    const { ctx, job } = this;
    const { destination, memory, signal } = job;
    if (!isMany(destination)) {
      const end = await this.track(
        isFar(destination)
          ? openOnNode(ctx, destination, { single, memory, signal })
          : this.openOutput(single, manifest),
      );
      if (end) this.targets.push({ node: destination, recipient: new Recipient(destination, end, job) });
      return end !== undefined;
    }
    const urls = await urlsOf(job.node, destination);
    const nodes = urls.map((url) => parseUrl(url).node);
    if (single && !(await this.reachesAll(nodes))) return false;
    const open = async (url: string, index: number): Promise<Target | undefined> => {
      const node = nodes[index] as string;
      const end = await this.track(openOnNode(ctx, url, { single, memory, signal })).catch((error) =>
        asFarbufError(error, 'INTERNAL'),
      );
      return end instanceof FarbufError
        ? { node, error: end }
        : end && { node, recipient: new Recipient(node, end, job) };
    };
    const first = new Map<string | undefined, Target>();
    for (const target of await Promise.all(urls.map(open))) {
      if (!target) return false;
      this.targets.push(target);
      if (!target.recipient) continue;
      const { instance, files, memory: kind } = target.recipient.end;
      const twin = first.get(instance);
      const isSource =
        single && instance === source.instance && parseUrl(source.place).name === parseUrl(destination).name;
      if ((job.inPlace || job.delete) && !job.dryRun && !isSource)
        await checkApart({ ...job, destination: target.recipient.end.place }).catch((error) =>
          target.recipient?.fail(error),
        );
      if (twin) Object.assign(target, { recipient: twin.recipient, skipped: `it is the same node as ${twin.node}` });
      else if (isSource && (memory === undefined || files[0]?.memory === kind)) target.skipped = 'it is the source';
      else first.set(instance, target);
    }
    return true;
  }

  private async reachesAll(nodes: readonly string[]): Promise<boolean> {
    const reaching = Promise.all(
      nodes.map((node) =>
        this.ctx.peers.find(node).then(
          () => true,
          (error) => !hasCode(error, 'PEER_LOST', 'TIMEOUT'),
        ),
      ),
    );
    return within(
      DIRECT_WAIT_MS,
      reaching.then((reached) => reached.every(Boolean)),
      () => false,
    );
  }

  private async openOutput(single: boolean, { files, folders: all }: Manifest): Promise<End | undefined> {
    const { destination, signal } = this.job;
    if (single && (await stat(destination).catch(() => undefined))?.isFile() === false) return undefined;
    const names = files.map(({ name }) => name);
    const wanted = [...names, ...markersOver(names), ...all.map(({ name }) => name), ...names.flatMap(foldersOf)];
    const only = this.job.delete ? undefined : [...new Set(wanted)];
    return openLocal(this.ctx, destination, { single, only, writing: true, signal });
  }

  private async openBase(single: boolean, { files }: Manifest): Promise<End | undefined> {
    const { base, signal } = this.job;
    if (base === undefined) return undefined;
    await onFile('read', base, () => stat(base));
    if ((await isLocalFolder(base)) === single)
      throw new UsageError(`the base must be a ${single ? 'file' : 'folder'}, as the source is`);
    return this.track(openLocal(this.ctx, base, { single, only: files.map(({ name }) => name), signal }));
  }
}
