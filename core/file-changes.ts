// Applies a batch of changes to a folder on disk. This is the last step of a folder sync.
import * as fs from 'node:fs';
import { open } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import type { Attributes, FileChanges } from './contracts/storage.js';
import { errnoOf } from './errors.js';
import { ignore, paced } from './waiting.js';

/** The name of a marker file that exists while a folder contains a mix of old and new files. */
export const UPDATE_MARKER = '.farbuf-updating';

const FLUSHES_AT_ONCE = 8;

/** Resolves once the changes are on disk. If this fails or the process is killed, the update markers remain. */
export async function applyChanges(root: string, changes: FileChanges): Promise<void> {
  const changed = new Set<string>();
  const changing = (name: string) => {
    const path = join(root, name);
    changed.add(dirname(path));
    return path;
  };
  const made = new Set([root]);
  const makeFolder = (path: string) => {
    if (made.has(path)) return;
    makeFolder(dirname(path));
    if (fs.mkdirSync(path, { recursive: true })) changed.add(dirname(path));
    made.add(path);
  };

  for (const name of changes.markers) {
    makeFolder(dirname(join(root, name)));
    if (!fs.lstatSync(changing(name), { throwIfNoEntry: false }))
      fs.writeFileSync(join(root, name), '', { flag: 'wx' });
  }
  await flushAll(changed);
  await paced(changes.remove, (name) => fs.rmSync(changing(name), { force: true }));
  // Reverse sorted order removes each subfolder before its parent.
  await paced(changes.removeFolders.toSorted().reverse(), (name) => removeIfEmpty(changing(name)));
  await paced(changes.folders, ({ name }) => makeFolder(join(root, name)));
  await paced(changes.put, ({ name, partial }) => {
    const path = changing(name);
    makeFolder(dirname(path));
    fs.renameSync(partial, path);
  });
  await paced(changes.touch, (file) => setAttributes(join(root, file.name), file));
  await flushAll(changed);
  for (const name of changes.markers) fs.rmSync(join(root, name), { force: true });
  await paced(changes.folders, (folder) => setAttributes(join(root, folder.name), folder));
  await flushAll(changes.markers.map((name) => dirname(join(root, name))));
}

/** Sets the permission bits and modification time. It is no error if the file system, such as FAT, lacks them. */
export function setAttributes(path: string, { mode, mtimeMs }: Attributes): void {
  try {
    if (mtimeMs !== undefined) fs.utimesSync(path, new Date(), String(mtimeMs / 1000));
    if (mode !== undefined) fs.chmodSync(path, mode & 0o777);
  } catch (error) {
    if (!['EPERM', 'ENOTSUP', 'ENOSYS'].includes(errnoOf(error) ?? '')) throw error;
  }
}

/** Calls fsync on files or folders. Only disk failures are thrown, since some file systems cannot sync a folder. */
export async function flushAll(paths: Iterable<string>): Promise<void> {
  const queue = [...paths].values();
  const work = async () => {
    for (const path of queue) {
      const handle = await open(path).catch(ignore);
      try {
        await handle?.sync();
      } catch (error) {
        if (['EIO', 'ENOSPC', 'EDQUOT'].includes(errnoOf(error) ?? '')) throw error;
      } finally {
        await handle?.close();
      }
    }
  };
  await Promise.all(Array.from({ length: FLUSHES_AT_ONCE }, work));
}

function removeIfEmpty(folder: string): void {
  try {
    fs.rmdirSync(folder);
  } catch (error) {
    if (!['ENOTEMPTY', 'EEXIST', 'ENOENT', 'ENOTDIR'].includes(errnoOf(error) ?? '')) throw error;
  }
}
