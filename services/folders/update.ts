// The destination's side of a sync: writes new files where readers cannot see them, verifies them, and commits them.
import {
  allSettledOrThrow,
  applyDelta,
  concat,
  copyMeta,
  FarbufError,
  flushAll,
  folderInTheWay,
  paced,
  type Cancellation,
  type ServiceContext,
  type Share,
} from '../../core/index.js';
import { changedMeanwhile, notReplaceable, onFile } from '../files/file-errors.js';
import { foldersOf } from '../files/places.js';
import { sameAttributes } from './attributes.js';
import {
  DELTA_SPAN,
  SMALL_FILE,
  type Plan,
  type StepArgs,
  type StepResult,
  type Verified,
  type Wanted,
} from './calls.js';
import { digestOf, eachPiece, hash, sumsOf, type Content, type Range } from './content.js';
import type { KnownDigests } from './known-digests.js';
import { markersOf } from './markers.js';
import type { Change, Contents, Site, Staged } from './site.js';

interface Pending {
  readonly staged: Staged;
  window?: Share;
  /** Set once the file has been verified and flushed. */
  verified?: Verified;
}

export class Update {
  private readonly wanted: Map<string, Wanted>;
  private readonly pending = new Map<string, Pending>();
  /** The files that are up to date. If another copy changes one before the last commit, this sync fails. */
  private readonly kept: Set<string>;

  constructor(
    private readonly ctx: ServiceContext,
    private readonly site: Site,
    private readonly plan: Plan,
    /** The folder's listing when the plan was made, or after this sync's latest commit. */
    public contents: Contents,
    private readonly known: KnownDigests,
    private readonly cancellation: Cancellation,
  ) {
    this.wanted = new Map(plan.files.map((file) => [file.name, file]));
    this.kept = new Set([...plan.keep, ...plan.touch.map(({ name }) => name)]);
  }

  async prepare(): Promise<StepResult<'prepare'>> {
    const { site, plan } = this;
    this.check(this.contents);
    const leftovers: StepResult<'prepare'>['leftovers'] = [];
    if (!plan.dryRun) for (const [name, staged] of await site.resume(plan.files)) this.pending.set(name, { staged });
    await paced(this.pending, async ([name, { staged }]) =>
      leftovers.push({ name, digest: staged.size <= SMALL_FILE ? await this.digestOf(name) : undefined }),
    );
    const rooms: StepResult<'prepare'>['rooms'] = [];
    for (const memory of new Set(plan.files.map((file) => file.memory))) {
      const bytes = await site.room(memory);
      rooms.push({ memory, bytes: Number.isFinite(bytes) ? bytes : null });
    }
    return { rooms, leftovers };
  }

  async unpack(files: readonly Verified[], next: (length: number) => Uint8Array): Promise<void> {
    await paced(files, async ({ name, digest }) => {
      const file = this.fileOf(name);
      const bytes = next(file.size);
      this.verify(name, hash(bytes), digest);
      await this.pending.get(name)?.staged.drop(false);
      this.pending.delete(name);
      await this.add(name, await this.site.stage(file, bytes));
    });
    await this.finish(files);
  }

  async stage(name: string, reuse: readonly Range[], old: () => Content): Promise<void> {
    if (!this.pending.has(name)) await this.add(name, await this.site.stage(this.fileOf(name)));
    const { staged } = this.unsealed(name, reuse);
    await eachPiece(reuse, this.cancellation, async (bytes, position) => {
      await old().read(bytes, position);
      await staged.write(bytes, position);
    });
  }

  async patch(name: string, deltas: StepArgs<'patch'>['deltas'], next: (length: number) => Uint8Array): Promise<void> {
    const { staged } = this.unsealed(name, deltas);
    for (const [offset, length, deltaLength] of deltas) {
      if (length > DELTA_SPAN) throw new FarbufError('LIMIT', `a delta covers at most ${DELTA_SPAN} bytes`);
      const values = Buffer.allocUnsafeSlow(length);
      await staged.read(values, offset);
      applyDelta(values, next(deltaLength));
      await staged.write(values, offset);
    }
  }

  async window(name: string, ranges: readonly Range[]): Promise<string> {
    const pending = this.unsealed(name, ranges);
    const region = await pending.staged.region?.();
    if (!region) throw new FarbufError('PROTOCOL', 'a local file cannot be shared');
    await pending.window?.revoke();
    pending.window = await this.ctx.node.share(concat(ranges.map((range) => region.slice(...range))), {
      access: 'write',
    });
    return pending.window.name;
  }

  write(name: string, bytes: Uint8Array, position: number): Promise<void> {
    return this.unsealed(name).staged.write(bytes, position);
  }

  sumsOf(name: string): Promise<Buffer> {
    return sumsOf(this.ctx, this.unsealed(name).staged, this.cancellation);
  }

  async seal(files: readonly Verified[]): Promise<void> {
    await paced(files, ({ name }) => this.unsealed(name).window?.revoke());
    const large = files.filter(({ name }) => this.fileOf(name).size > SMALL_FILE);
    const checking = paced(files, async ({ name, digest }) => this.verify(name, await this.digestOf(name), digest));
    // Flush the data while the digests are computed, so that `finish` has only the attributes left to flush.
    await allSettledOrThrow([checking, this.flush(large)]);
    await this.finish(files);
  }

  /** Fails with STALE, and changes nothing, if another copy has changed the folder since the plan was made. */
  async commit({ last, giveUp = false }: StepArgs<'commit'>): Promise<void> {
    const { site, plan } = this;
    const sealed = [...this.pending].flatMap(([name, { staged, verified }]) =>
      verified ? { ...this.fileOf(name), ...verified, staged } : [],
    );
    if (plan.dryRun || (last && sealed.length < this.wanted.size))
      throw new FarbufError('PROTOCOL', 'the sync commits a folder that is not complete');
    await site.exclusively(async (list) => {
      this.cancellation.check();
      const now = await list();
      this.checkUnchanged(now);
      this.check(now);
      const markers = markersOf(plan, now);
      // Commit the UPDATE_MARKER files first, so that they exist if the process is killed partway through.
      const put: Change['put'][number][] = [];
      for (const marker of last ? [] : markers.lasting) {
        await this.add(marker.name, await site.stage(marker, new Uint8Array()));
        put.push({ ...marker, staged: this.unsealed(marker.name).staged });
      }
      for (const file of sealed) put.push(file);
      const ownFolder = (name: string) => !now.folders.get(name)?.fixed;
      // A peer that removes a folder's last file may also remove the folder, even if the node's operator created it.
      // `farbuf rm` follows the same rule.
      const emptied = new Set(plan.remove.flatMap((name) => ['', ...foldersOf(name)]));
      const change: Change = {
        put,
        remove: plan.remove.filter((name) => now.files.has(name)),
        giveUp: giveUp ? [...this.wanted.values()].filter(({ name }) => now.files.get(name)?.content) : [],
        removeFolders: plan.removeFolders.filter(
          (name) => now.folders.has(name) && (ownFolder(name) || emptied.has(name)),
        ),
        touch: last ? plan.touch : [],
        // Keep each folder writable by the user who owns it, or the next sync could not change it.
        folders: (last ? plan.folders : [])
          .filter(({ name }) => ownFolder(name))
          .map((it) => ({ ...it, mode: it.mode === undefined ? undefined : it.mode | 0o700 })),
        markers: last ? markers.passing : [],
      };
      await site.change(change, now);
      for (const { name } of put) for (const map of [this.pending, this.wanted]) map.delete(name);
      for (const { name } of sealed) this.kept.add(name);
      this.contents = await list();
      const touched = change.touch.map((it) => {
        const old = now.files.get(it.name);
        return { ...it, digest: old && this.known.of(old) };
      });
      for (const file of [...sealed, ...touched]) {
        const held = this.contents.files.get(file.name);
        if (held && file.digest && sameAttributes(file, held.entry)) this.known.remember(held, file.digest);
      }
    });
  }

  async drop(resumable: boolean): Promise<void> {
    await paced(this.pending.values(), async ({ staged, window }) => {
      await window?.revoke();
      await staged.drop(resumable);
    });
  }

  /** Throws unless a peer is allowed to make every remaining change in the plan. */
  private check({ files, folders }: Contents): void {
    const { site, plan } = this;
    const wanted = [...this.wanted.values()];
    for (const name of [...this.wanted.keys(), ...plan.remove, ...plan.touch.map((it) => it.name)]) {
      if (!files.get(name)?.entry.fixed) continue;
      throw notReplaceable(
        site.label(name),
        'Choose another name or, for a file in its store, run "farbuf hand-over" there',
      );
    }
    const removedFolders = plan.removeFolders.filter((name) => !folders.get(name)?.fixed);
    const removed = new Set([...plan.remove, ...removedFolders]);
    const staying = (names: Iterable<string>) => [...names].filter((name) => !removed.has(name));
    const taken = new Set([...staying(folders.keys()), ...staying(files.keys()).flatMap(foldersOf)]);
    for (const { name } of wanted)
      if (!files.has(name) && taken.has(name)) throw folderInTheWay(site.label(name).replace(/^"(.*)"$/, '$1'));
    const newFolders = plan.folders.map(({ name }) => name);
    site.check(wanted, newFolders, removed);
  }

  private checkUnchanged({ files }: Contents): void {
    const before = this.contents.files;
    const isAdded = (name: string) => this.plan.exact && !before.has(name) && !this.wanted.has(name);
    const changed =
      [...this.kept].find((name) => !files.has(name) || files.get(name)?.version !== before.get(name)?.version) ??
      [...files.keys()].find(isAdded);
    if (changed !== undefined) throw changedMeanwhile(this.site.label(changed));
  }

  private fileOf(name: string): Wanted {
    this.cancellation.check();
    const file = this.wanted.get(name);
    if (!file) throw new FarbufError('PROTOCOL', `${this.site.label(name)} is not in the sync's plan`);
    return file;
  }

  private async add(name: string, staged: Staged): Promise<void> {
    if (!this.pending.has(name)) return void this.pending.set(name, { staged });
    await staged.drop(false);
    throw new FarbufError('PROTOCOL', `${this.site.label(name)} was staged twice`);
  }

  private unsealed(name: string, ranges: readonly (readonly [number, number, ...number[]])[] = []): Pending {
    this.cancellation.check();
    const pending = this.pending.get(name);
    if (!pending || pending.verified) throw new FarbufError('PROTOCOL', `${this.site.label(name)} is not being staged`);
    if (ranges.some(([offset, length]) => offset + length > pending.staged.size))
      throw new FarbufError('OUT_OF_RANGE', `a range reaches past the end of ${this.site.label(name)}`);
    return pending;
  }

  private digestOf(name: string): Promise<string> {
    return digestOf(this.unsealed(name).staged, () => this.sumsOf(name));
  }

  private verify(name: string, found: string, expected: string): void {
    if (found === expected) return;
    throw new FarbufError('CHECKSUM', `${this.site.label(name)} differs from its source`, {
      fix: 'Check that nothing else writes to either during the copy',
    });
  }

  private flush(files: readonly Verified[]): Promise<void> {
    const paths = files.flatMap(({ name }) => this.pending.get(name)?.staged.path ?? []);
    return onFile('write', this.site.label(''), () => flushAll(paths));
  }

  private async finish(files: readonly Verified[]): Promise<void> {
    const all = files.map((file) => ({ file, pending: this.unsealed(file.name) }));
    await paced(all, ({ file, pending }) => pending.staged.finish(this.fileOf(file.name)));
    await this.flush(files);
    for (const { file, pending } of all) pending.verified = { ...file, meta: copyMeta(file.meta) };
  }
}
