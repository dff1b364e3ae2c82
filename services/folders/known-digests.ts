// A cache of one folder's file digests, so that a rerun does not read unchanged files. Entries are keyed by inode, size
// and times, including ctime, which no program can set back. The cache may be deleted at any time.
import * as fs from 'node:fs';
import { dirname, join } from 'node:path';
import { partialFiles } from '../../core/index.js';
import { hash } from './content.js';
import { lstat } from './disk-files.js';
import type { Held } from './site.js';

const FORMAT = 1;
const FORGET_AFTER_MS = 30 * 24 * 3600_000;

/** Returns the path of a cache file in the cache folder `folder`. `key` identifies the folder being synced. */
export const digestFileIn = (folder: string, key: string) => join(folder, `${hash(key)}.json`);

/** Whether the file is old enough that another write would change its ctime. File times have a coarse resolution. */
export function isSettled({ ctimeMs }: Held): boolean {
  return ctimeMs !== undefined && Date.now() - ctimeMs > (ctimeMs % 1000 === 0 ? 2000 : 20);
}

export class KnownDigests {
  private readonly known = new Map<string, [version: string, digest: string]>();
  private changed = false;

  constructor(private readonly file: string | undefined) {
    if (!file) return;
    try {
      const { format, files } = JSON.parse(fs.readFileSync(file, 'utf8'));
      if (format === FORMAT) for (const [name, version, digest] of files) this.known.set(name, [version, digest]);
      fs.utimesSync(file, new Date(), new Date());
    } catch {
      // Start with an empty cache if its file is missing or damaged.
    }
  }

  of({ entry, version }: Held): string | undefined {
    const known = this.known.get(entry.name);
    return known?.[0] === version ? known[1] : undefined;
  }

  remember(held: Held, digest: string): void {
    if (held.ctimeMs === undefined || this.of(held) === digest) return;
    this.known.set(held.entry.name, [held.version, digest]);
    this.changed = true;
  }

  /** Saves the cached digests of the `current` files, and drops those of files that have gone. */
  save(current: Iterable<Held>): void {
    if (!this.file || !this.changed) return;
    const files = [...current].flatMap((it) => (this.of(it) ? [[it.entry.name, it.version, this.of(it)]] : []));
    const folder = dirname(this.file);
    const partial = join(folder, partialFiles.newName());
    try {
      fs.mkdirSync(folder, { recursive: true });
      if (!lstat(this.file)) removeUnused(folder);
      fs.writeFileSync(partial, JSON.stringify({ format: FORMAT, files }), { mode: 0o600 });
      fs.renameSync(partial, this.file);
    } catch {
      if (lstat(partial)) fs.rmSync(partial);
    }
  }
}

function removeUnused(folder: string): void {
  for (const path of fs.readdirSync(folder).map((name) => join(folder, name)))
    if (Date.now() - (lstat(path)?.mtimeMs ?? Infinity) > FORGET_AFTER_MS) fs.rmSync(path, { force: true });
}
