// A folder that is open for a sync. It runs the operations in calls.ts's `STEPS`, using a saved listing of the folder.
import { Cancellation, FarbufError, getOrAdd, ignore, paced, type ServiceContext } from '../../core/index.js';
import { Boxes } from './boxes.js';
import { SMALL_FILE } from './calls.js';
import type { Entry, FolderEntry, Step, StepArgs, StepResult, Verified } from './calls.js';
import { digestOf, hash, sumsOf, type Content } from './content.js';
import { isSettled, KnownDigests } from './known-digests.js';
import type { Contents, Held, Site } from './site.js';
import { Update } from './update.js';

/** When the timeout of a sync operation is estimated, each file counts as this many extra bytes. */
const BYTES_PER_FILE = 1 << 20;

type Steps = { [S in Step]: (args: StepArgs<S>) => Promise<StepResult<S> | void> };

export class OpenFolder {
  readonly boxes: Boxes;
  private readonly known: KnownDigests;
  private readonly cancellation = new Cancellation();
  private readonly running = new Set<Promise<unknown>>();
  private readonly sums = new WeakMap<Held, Promise<Buffer>>();
  private planned?: Update;
  private closing?: Promise<void>;
  /** The most bytes that one operation on this folder may process. Each operation's timeout is based on this number. */
  mostBytes: number;

  private constructor(
    private readonly ctx: ServiceContext,
    private readonly site: Site,
    private readonly contents: Contents,
  ) {
    this.boxes = new Boxes(ctx);
    this.known = new KnownDigests(site.digestFile);
    this.mostBytes = workOf([...contents.files.values()].map(({ entry }) => entry));
  }

  static async open(ctx: ServiceContext, site: Site): Promise<OpenFolder> {
    return new OpenFolder(ctx, site, await site.list());
  }

  listing(): { files: Entry[]; folders: FolderEntry[] } {
    const { files, folders } = this.contents;
    return {
      files: [...files.values()].map((held) => ({ ...held.entry, digest: this.known.of(held) })),
      folders: [...folders.values()],
    };
  }

  get update(): Update {
    if (!this.planned) throw new FarbufError('PROTOCOL', 'the sync has no plan yet');
    return this.planned;
  }

  content(name: string): Content {
    return this.held(name).content;
  }

  async run<S extends Step>(step: S, args: StepArgs<S>): Promise<StepResult<S>> {
    this.cancellation.check();
    const working = this.steps[step](args);
    this.running.add(working);
    return (await working.finally(() => this.running.delete(working))) as StepResult<S>;
  }

  /** Waits for running operations to finish before closing the folder, so that a commit is never left half done. */
  close(resumable: boolean): Promise<void> {
    const close = async () => {
      this.cancellation.stop(new FarbufError('STALE', 'the sync has ended'));
      await Promise.allSettled(this.running);
      await this.planned?.drop(resumable).catch(ignore);
      await this.boxes.close();
      this.known.save((this.planned?.contents ?? this.contents).files.values());
    };
    return (this.closing ??= close());
  }

  private readonly steps: Steps = {
    digests: async ({ names }) => {
      const digests: string[] = [];
      await paced(names, async (name) => digests.push(await this.digestOf(name)));
      return digests;
    },
    sums: async ({ name }) => (await this.sumsOf(name)).toString('base64'),
    meta: async ({ name }) => ({ meta: this.held(name).meta }),
    pack: ({ names }) => this.pack(names),
    box: ({ size }) => this.boxes.make(size, 'write'),
    free: ({ box }) => this.boxes.free(box),
    prepare: async (plan) => {
      if (this.planned) throw new FarbufError('PROTOCOL', 'the sync has a plan already');
      this.mostBytes += workOf(plan.files);
      this.planned = new Update(this.ctx, this.site, plan, this.contents, this.known, this.cancellation);
      return this.planned.prepare();
    },
    unpack: ({ box, files }) => this.update.unpack(files, this.boxes.reader(box)).finally(() => this.boxes.free(box)),
    leftoverSums: async ({ name }) => (await this.update.sumsOf(name)).toString('base64'),
    stage: ({ name, reuse }) => this.update.stage(name, reuse, () => this.content(name)),
    patch: ({ name, box, deltas }) =>
      this.update.patch(name, deltas, this.boxes.reader(box)).finally(() => this.boxes.free(box)),
    window: ({ name, ranges }) => this.update.window(name, ranges),
    seal: ({ files }) => this.update.seal(files),
    commit: (options) => this.update.commit(options),
  };

  private held(name: string): Held & { content: Content } {
    this.cancellation.check();
    const held = this.contents.files.get(name);
    if (held?.content) return held as Held & { content: Content };
    throw new FarbufError('STALE', `${this.site.label(name)} is being replaced in place, or has gone`, {
      fix: 'Wait for that copy, or run it again if it was interrupted',
    });
  }

  private sumsOf(name: string): Promise<Buffer> {
    const held = this.held(name);
    return getOrAdd(this.sums, held, () => sumsOf(this.ctx, held.content, this.cancellation));
  }

  private async digestOf(name: string): Promise<string> {
    const held = this.held(name);
    // Check that a cached digest is still valid: even a zero-byte read throws if the file changed since the listing.
    if (held.content.size > SMALL_FILE) await held.content.read(new Uint8Array(), 0);
    return this.known.of(held) ?? this.learn(held, () => digestOf(held.content, () => this.sumsOf(name)));
  }

  /** Computes a digest with `read`. Caches it only if a further write to the file is sure to change its ctime. */
  private async learn(held: Held, read: () => Promise<string>): Promise<string> {
    const settled = isSettled(held);
    const digest = await read();
    if (settled) this.known.remember(held, digest);
    return digest;
  }

  private async pack(names: readonly string[]): Promise<StepResult<'pack'>> {
    const all = names.map((name) => this.held(name));
    const size = all.reduce((sum, { content }) => sum + content.size, 0);
    const box = await this.boxes.make(size, 'read');
    const next = this.boxes.reader(box);
    const files: Verified[] = [];
    await paced(all, async (held) => {
      const bytes = next(held.content.size);
      const digest = await this.learn(held, () => held.content.read(bytes, 0).then(() => hash(bytes)));
      files.push({ name: held.entry.name, digest, meta: held.meta });
    });
    return { box, files };
  }
}

function workOf(files: readonly { size: number }[]): number {
  return files.reduce((sum, { size }) => sum + size + BYTES_PER_FILE, 0);
}
