// Plans a sync for one destination: which files it lacks, and when it must free old files to make room for new ones.
import { FarbufError, type Path } from '../../core/index.js';
import type { Excludes } from '../files/excludes.js';
import type { Job } from '../files/job.js';
import { foldersOf } from '../files/places.js';
import { shortage, type Need } from '../files/plan.js';
import { sameAttributes } from './attributes.js';
import type { Entry, FolderEntry, Plan, Wanted } from './calls.js';
import type { End } from './ends.js';
import { isMarker } from './markers.js';

/** The source's files in the order in which they are sent, and its folders. */
export interface Manifest {
  readonly files: readonly Entry[];
  readonly folders: readonly FolderEntry[];
}

export class Recipient {
  /** Set if this destination has failed. Nothing more is sent to it. */
  error?: FarbufError;
  from?: string;
  path?: Path;
  readonly held: Map<string, Entry>;
  readonly lacks = new Map<string, Wanted>();
  /** The partial files that an interrupted sync left here, by name. Small ones have a digest. */
  readonly leftovers = new Map<string, string | undefined>();
  /** Before each of these files is sent, all files sent so far are committed, to free their old versions' space. */
  readonly commitsBefore = new Set<string>();
  /** The space needed in each kind of memory that is written to, largest first. */
  needs: Need[] = [];
  deleted: string[] = [];
  changes = false;

  constructor(
    /** The destination, as the user wrote it. */
    readonly node: string,
    readonly end: End,
    private readonly job: Job,
  ) {
    this.held = new Map(end.files.map((entry) => [entry.name, entry]));
  }

  /** Returns the destination's file of the same name, if it may be identical. The caller then compares digests. */
  likeness({ name, size, meta }: Entry): Entry | undefined {
    const there = this.held.get(name);
    if (!this.job.recursive || there?.size !== size || there.incomplete) return undefined;
    const rightKind = this.job.memory === undefined || there.memory === this.end.memory;
    const metaDiffers = meta && there.meta && !there.fixed && meta.digest !== there.meta.digest;
    return rightKind && !metaDiffers ? there : undefined;
  }

  /** Builds the plan and sends it to the destination. Call it after hashing the files that `likeness` matches. */
  async prepare(manifest: Manifest, excludes: Excludes): Promise<void> {
    const { job, end } = this;
    const plan: Plan = {
      files: [],
      keep: [],
      touch: [],
      folders: manifest.folders.map(({ name, mode, mtimeMs }) => ({ name, mode, mtimeMs })),
      ...(job.delete ? this.extras(manifest, excludes) : { remove: [], removeFolders: [] }),
      exact: Boolean(job.delete),
      dryRun: Boolean(job.dryRun),
    };
    for (const file of manifest.files) {
      const { name, size, mtimeMs, digest } = file;
      const there = this.held.get(name);
      // When a single local file is overwritten it keeps its mode, as with cp.
      const mode = name === '' && !end.instance ? (there?.mode ?? file.mode) : (file.mode ?? there?.mode);
      if (digest === undefined || this.likeness(file)?.digest !== digest) {
        // A file that is being replaced stays in its current kind of memory, unless --memory asks for another kind.
        const memory = job.memory === undefined ? (there?.memory ?? end.memory) : end.memory;
        plan.files.push({ name, size, mode, mtimeMs, memory });
      } else if (there?.fixed || sameAttributes({ mode, mtimeMs }, there as Entry)) {
        plan.keep.push(name);
      } else {
        plan.touch.push({ name, mode, mtimeMs: mtimeMs ?? there?.mtimeMs });
      }
    }
    for (const file of plan.files) this.lacks.set(file.name, file);
    this.deleted = [
      ...plan.remove.filter((name) => !isMarker(name)),
      ...plan.removeFolders.map((name) => `${name}/`),
    ].sort();
    this.changes =
      [plan.files, plan.touch, plan.remove, plan.removeFolders].some(({ length }) => length > 0) ||
      end.files.some(({ name }) => isMarker(name)) ||
      this.foldersDiffer(manifest);
    if (!this.changes) return;
    const { rooms, leftovers } = await end.ask('prepare', plan);
    for (const { name, digest } of leftovers) this.leftovers.set(name, digest);
    this.needs = rooms.map(({ memory, bytes }) => this.fit(plan, memory, bytes ?? Infinity));
    this.needs.sort((a, b) => b.needed - a.needed);
  }

  fail(error: unknown): void {
    if (!(error instanceof FarbufError)) throw error;
    this.error ??= error;
  }

  /** For `--delete`: lists the names that only the destination has, unless they are excluded or protected (`fixed`). */
  private extras({ files, folders }: Manifest, excludes: Excludes): Pick<Plan, 'remove' | 'removeFolders'> {
    const wanted = new Set(files.map(({ name }) => name));
    const staying = new Set(['', ...folders.map(({ name }) => name)]);
    const keepFoldersOf = (name: string) => foldersOf(name).forEach((folder) => staying.add(folder));
    const remove: string[] = [];
    wanted.forEach(keepFoldersOf);
    for (const { name, fixed } of this.end.files) {
      // Skip the UPDATE_MARKER file of a folder that stays, since the commit removes that file anyway.
      if (wanted.has(name) || (isMarker(name) && staying.has(foldersOf(name).at(-1) ?? ''))) continue;
      if (fixed || excludes.covers(name, false)) keepFoldersOf(name);
      else remove.push(name);
    }
    for (const { name, fixed } of this.end.folders) if (fixed || excludes.covers(name, true)) keepFoldersOf(`${name}/`);
    return { remove, removeFolders: this.end.folders.map(({ name }) => name).filter((name) => !staying.has(name)) };
  }

  private foldersDiffer({ folders }: Manifest): boolean {
    const held = new Map(this.end.folders.map((folder) => [folder.name, folder]));
    return folders.some(({ name, mode, mtimeMs }) => {
      const there = held.get(name);
      return (
        !there || (!there.fixed && !sameAttributes({ mode: mode === undefined ? mode : mode | 0o700, mtimeMs }, there))
      );
    });
  }

  /** Returns the space needed in one kind of memory. If old and new files do not fit together, plans extra commits. */
  private fit(plan: Plan, memory: string | undefined, bytes: number): Need {
    const sizeHeld = (name: string) => {
      const there = this.held.get(name);
      return there && there.memory === memory ? there.size : 0;
    };
    const files = plan.files.filter((file) => file.memory === memory);
    const takes = ({ name, size }: Wanted) => (this.leftovers.has(name) ? 0 : size);
    let freeable = plan.remove.reduce((sum, name) => sum + sizeHeld(name), 0);
    const inPlace = Math.max(
      files.reduce((sum, file) => sum + takes(file) - sizeHeld(file.name), -freeable),
      0,
    );
    let [taken, needed] = [0, 0];
    for (const file of this.job.inPlace ? [] : files) {
      if (taken + takes(file) > bytes && freeable > 0) {
        this.commitsBefore.add(file.name);
        [taken, freeable] = [taken - freeable, 0];
      }
      needed = Math.max(needed, (taken += takes(file)));
      freeable += sizeHeld(file.name);
    }
    if (this.job.inPlace) needed = inPlace;
    if (needed > bytes) throw shortage(this.end.place, needed, { memory, bytes }, inPlace <= bytes);
    return { memory, bytes, needed };
  }
}
