// A record says that a peer created a stored file, and keeps its `meta`. It speaks for that file only, not for the name.
import { createHash } from 'node:crypto';
import * as fs from 'node:fs';
import { readdir, readFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { ignore, partialFiles, z, type Json } from '../../plugin.js';
import { sameStamp, type Stamp } from './disk-file.js';

const VERSION = 1;
/** A record is written just before its file gets the name, perhaps by another node that uses the same folder. */
const ORPHAN_AFTER_MS = 60_000;

const stamp = z.object({ size: z.number(), mtimeMs: z.number() });
const schema = stamp.extend({
  version: z.literal(VERSION),
  name: z.string().optional(),
  meta: z.custom<Json>().optional(),
  /** Whether peers may have written to the file since `mtimeMs`. Older nodes did not say. */
  writing: z.boolean().optional(),
  /** The file that this one replaces, which keeps the name if the node dies before the rename. */
  previous: stamp.optional(),
});

export type StoreRecord = Omit<z.infer<typeof schema>, 'version' | 'name'>;

export class Records {
  constructor(
    private readonly root: string,
    private readonly folder: string,
    private readonly partials: string,
  ) {}

  pathOf(name: string): string {
    return join(this.folder, `${createHash('sha256').update(name).digest('hex')}.json`);
  }

  /** What is recorded of the file that has these stats. Undefined if it is not a file that a peer created. */
  of(name: string, file: fs.Stats): { meta?: Json } | undefined {
    const record = this.read(name);
    if (!record || !file.isFile()) return undefined;
    if (sameStamp(record, file) || isRoundedCopy(record, file)) return { meta: record.meta };
    if (record.writing !== false && isWrittenSince(record, file)) return record.writing ? { meta: record.meta } : {};
    return record.previous && sameStamp(record.previous, file) ? {} : undefined;
  }

  write(name: string, record: StoreRecord, { flush = false } = {}): void {
    const [partial, path] = [join(this.partials, partialFiles.newName()), this.pathOf(name)];
    for (const each of [partial, path]) fs.mkdirSync(dirname(each), { recursive: true });
    try {
      fs.writeFileSync(partial, JSON.stringify({ version: VERSION, name, ...record }), { flush });
      fs.renameSync(partial, path);
    } finally {
      fs.rmSync(partial, { force: true });
    }
  }

  remove(name: string): void {
    fs.rmSync(this.pathOf(name), { force: true });
  }

  /** Removes the records of files that another program deleted. */
  async removeOrphans(): Promise<void> {
    for (const entry of await readdir(this.folder).catch(() => []))
      await this.removeIfOrphan(join(this.folder, entry)).catch(ignore);
  }

  private async removeIfOrphan(path: string): Promise<void> {
    const { name = '' } = schema.parse(JSON.parse(await readFile(path, 'utf8')));
    // Synchronous, so that no commit falls between the checks and the removal.
    if (fs.lstatSync(join(this.root, name), { throwIfNoEntry: false })) return;
    if (Date.now() - fs.statSync(path).mtimeMs > ORPHAN_AFTER_MS) fs.rmSync(path);
  }

  private read(name: string): StoreRecord | undefined {
    try {
      return schema.parse(JSON.parse(fs.readFileSync(this.pathOf(name), 'utf8')));
    } catch {
      return undefined;
    }
  }
}

/** Backup tools round a file's time to a millisecond or a second. */
function isRoundedCopy(record: Stamp, file: Stamp): boolean {
  const time = Math.round(file.mtimeMs);
  const unit = time % 1000 === 0 ? 1000 : 1;
  return file.size === record.size && Math.abs(file.mtimeMs - time) < 0.002 && Math.abs(time - record.mtimeMs) < unit;
}

/** A peer's writes keep a file's size. A file that was born after the recorded write is another file. */
function isWrittenSince(record: Stamp, file: fs.Stats): boolean {
  return file.size === record.size && file.birthtimeMs <= record.mtimeMs && file.mtimeMs > record.mtimeMs;
}
