// A record is a JSON file which says that a peer created a stored file, and holds that file's `meta`. The record does
// not apply to another file that later gets the same name. Records of folders use the name with a trailing slash.
import { createHash } from 'node:crypto';
import * as fs from 'node:fs';
import { readdir, readFile } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { ignore, LIMITS, partialFiles, UPDATE_MARKER, z, type Json } from '../../plugin.js';
import { sameStamp, type Stamp } from './disk-file.js';

const VERSION = 1;
/**
 * A record with no file is removed only after this long, since a node (perhaps another one that uses this folder)
 * writes the record just before it renames the file into place.
 */
const ORPHAN_AFTER_MS = 60_000;

const stamp = z.object({ size: z.number(), mtimeMs: z.number() });
const schema = stamp.extend({
  version: z.literal(VERSION),
  name: z.string().optional(),
  meta: z.custom<Json>().optional(),
  /** Whether peers may have written to the file since `mtimeMs`. Records from older releases lack this field. */
  writing: z.boolean().optional(),
  /** The file's ctime before peers began to write. The mtime is unsuitable, since a sync copies it from the source. */
  since: z.number().optional(),
  /** The size and mtime of the file being replaced. They identify that old file if the node dies before the rename. */
  previous: stamp.optional(),
});

export type StoreRecord = Omit<z.infer<typeof schema>, 'version' | 'name'>;

export class Records {
  /** The stats of peer-created files that have no `meta`. A listing can skip reading the records of these files. */
  private readonly seen = new Map<string, string>();

  constructor(
    private readonly root: string,
    readonly folder: string,
    private readonly partials: string,
  ) {}

  pathOf(name: string): string {
    return join(this.folder, `${createHash('sha256').update(name).digest('hex')}.json`);
  }

  /** Returns what is recorded about the file with these stats, or undefined if no peer created that file. */
  of(name: string, file: fs.Stats): { meta?: Json } | undefined {
    if (file.isDirectory()) return this.read(name)?.mtimeMs === file.birthtimeMs ? {} : undefined;
    if (!file.isFile()) return undefined;
    if (this.seen.get(name) === stateOf(file) || (file.size === 0 && basename(name) === UPDATE_MARKER)) return {};
    const record = this.read(name);
    if (!record) return undefined;
    if (sameStamp(record, file) || isRoundedCopy(record, file)) return this.see(name, file, record.meta);
    if (record.writing !== false && isWrittenSince(record, file)) return record.writing ? { meta: record.meta } : {};
    return record.previous && sameStamp(record.previous, file) ? {} : undefined;
  }

  write(name: string, record: StoreRecord, { flush = false } = {}): void {
    this.seen.delete(name);
    const [partial, path] = [join(this.partials, partialFiles.newName()), this.pathOf(name)];
    for (const each of [partial, path]) fs.mkdirSync(dirname(each), { recursive: true });
    try {
      fs.writeFileSync(partial, JSON.stringify({ version: VERSION, name, ...record }), { flush });
      fs.renameSync(partial, path);
    } finally {
      fs.rmSync(partial, { force: true });
    }
  }

  /** Records a file or folder as created by a peer. It is three times as fast as `write`, but not atomic. */
  claim(name: string, stats: fs.Stats, meta?: Json): void {
    const state = stats.isFile()
      ? { size: stats.size, mtimeMs: stats.mtimeMs }
      : { size: 0, mtimeMs: stats.birthtimeMs };
    const text = JSON.stringify({ version: VERSION, name, ...state, meta, writing: false });
    if (!fs.existsSync(this.folder)) fs.mkdirSync(this.folder, { recursive: true });
    fs.writeFileSync(this.pathOf(name), text);
    this.see(name, stats, meta);
  }

  remove(name: string): void {
    this.seen.delete(name);
    fs.rmSync(this.pathOf(name), { force: true });
  }

  /** Removes the records of files that another program deleted. */
  async removeOrphans(): Promise<void> {
    for (const entry of await readdir(this.folder).catch(() => []))
      await this.removeIfOrphan(join(this.folder, entry)).catch(ignore);
  }

  private async removeIfOrphan(path: string): Promise<void> {
    const { name = '' } = schema.parse(JSON.parse(await readFile(path, 'utf8')));
    // These calls are synchronous, so that no commit can run between the checks and the removal.
    if (fs.lstatSync(join(this.root, name), { throwIfNoEntry: false })) return;
    if (Date.now() - fs.statSync(path).mtimeMs > ORPHAN_AFTER_MS) fs.rmSync(path);
  }

  private see(name: string, file: fs.Stats, meta: Json | undefined): { meta?: Json } {
    if (this.seen.size >= LIMITS.shares) this.seen.clear();
    if (meta === undefined) this.seen.set(name, stateOf(file));
    else this.seen.delete(name);
    return { meta };
  }

  private read(name: string): StoreRecord | undefined {
    try {
      return schema.parse(JSON.parse(fs.readFileSync(this.pathOf(name), 'utf8')));
    } catch {
      return undefined;
    }
  }
}

const stateOf = ({ ino, size, mtimeMs, ctimeMs }: fs.Stats) => `${ino} ${size} ${mtimeMs} ${ctimeMs}`;

/** Whether a file matches its record except that its mtime was rounded to milliseconds or seconds, as by a backup. */
function isRoundedCopy(record: Stamp, file: Stamp): boolean {
  const time = Math.round(file.mtimeMs);
  const unit = time % 1000 === 0 ? 1000 : 1;
  return file.size === record.size && Math.abs(file.mtimeMs - time) < 0.002 && Math.abs(time - record.mtimeMs) < unit;
}

/**
 * Whether `file` may be the recorded file after a peer wrote to it. It must have the recorded size, a creation time no
 * later than `since`, and a modification time no earlier than `since`.
 */
function isWrittenSince({ size, mtimeMs, since = mtimeMs }: StoreRecord, file: fs.Stats): boolean {
  return file.size === size && file.birthtimeMs <= since && file.mtimeMs >= since;
}
