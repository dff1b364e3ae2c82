// Lists a local folder recursively.
import { isUtf8 } from 'node:buffer';
import * as fs from 'node:fs';
import { join } from 'node:path';
import { errnoOf, paced, partialFiles } from '../../core/index.js';
import type { Excludes } from './excludes.js';
import { causeOf } from './file-errors.js';

const STORE_RECORDS = '.farbuf';
export const BROKEN_LINK = 'is a link to a file that does not exist';

export interface Found {
  /** The path relative to the folder being listed. It is empty for that folder itself. */
  readonly name: string;
  readonly stats?: fs.Stats;
  /** If the entry cannot be copied, the reason. */
  readonly unreadable?: string;
}

export interface WalkOptions {
  readonly excludes?: Excludes;
  onNote?(text: string): void;
}

/** With `follow`, symbolic links are followed. That matters for a Hugging Face snapshot, whose files are all links. */
export async function walk(top: string, { excludes, onNote, follow }: WalkOptions & { follow: boolean }) {
  const found: Found[] = [];

  async function enter(folder: string, stats: fs.Stats, ancestors: readonly string[]): Promise<unknown> {
    const here = fs.realpathSync.native(join(top, folder));
    if (ancestors.includes(here))
      return found.push({ name: folder, unreadable: 'is a link to a folder that contains it' });
    const entries = fs.readdirSync(here, { withFileTypes: true, encoding: 'buffer' });
    found.push({ name: folder, stats });
    return paced(entries, (entry) => {
      const last = String(entry.name);
      const [name, path] = [folder ? `${folder}/${last}` : last, `${here}/${last}`];
      const omit = (unreadable: string) => found.push({ name, unreadable });
      const failed = (error: unknown) =>
        omit(entry.isSymbolicLink() && errnoOf(error) === 'ENOENT' ? BROKEN_LINK : `cannot be read: ${causeOf(error)}`);
      if (excludes?.covers(name, entry.isDirectory())) return undefined;
      if (!isUtf8(entry.name)) return omit('has a name that is not UTF-8');
      try {
        const kind = follow ? fs.statSync(path) : fs.lstatSync(path);
        if (partialFiles.isName(last) || (last === STORE_RECORDS && kind.isDirectory() && isStoreRecords(path)))
          return onNote?.(`Leaving out ${join(top, name)}, which is farbuf's own.`);
        if (kind.isDirectory()) return enter(name, kind, [...ancestors, here]).catch(failed);
        return found.push({ name, stats: kind, ...(!kind.isFile() && { unreadable: 'is not a plain file' }) });
      } catch (error) {
        return partialFiles.isName(last) ? undefined : failed(error);
      }
    });
  }

  await enter('', fs.statSync(top), []);
  return found;
}

function isStoreRecords(path: string): boolean {
  return fs.readdirSync(path).every((name) => ['partial', 'records'].includes(name));
}
