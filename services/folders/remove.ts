// `farbuf rm -r`: removes a folder from a node in one step.
import { FarbufError, parseShareUrl } from '../../core/index.js';
import { ignoreNotFound } from '../files/file-errors.js';
import { inside } from '../files/places.js';
import type { FarbufNode } from '../node.js';
import { openOnNode } from './ends.js';
import { folders } from './service.js';

/**
 * Removes the files that peers created at or below a name, and returns their count. If some files there are the node's
 * own, it removes the rest and then throws DENIED.
 */
export async function removeFolder(node: FarbufNode, url: string, signal: AbortSignal): Promise<number> {
  const { node: authority, name } = parseShareUrl(url);
  const end = await openOnNode(node.service(folders).ctx, url, { single: false, signal });
  try {
    const files =
      end?.files ??
      (await node.list(inside(url, ''), { signal })).map((it) => ({ name: it.name, fixed: !it.removable }));
    if (files.length === 0 && !end?.folders.length) return await node.remove(url, { signal }).then(() => 1);
    const remove = files.filter(({ fixed }) => !fixed).map((it) => it.name);
    if (end) {
      const removeFolders = end.folders.map((it) => it.name);
      const nothing = { files: [], keep: [], touch: [], folders: [] };
      await end.ask('prepare', { ...nothing, remove, removeFolders, exact: true, dryRun: false });
      await end.ask('commit', { last: true });
    } else {
      for (const file of remove) await node.remove(`far://${authority}/${file}`, { signal }).catch(ignoreNotFound);
    }
    const [own, ...others] = files.filter(({ fixed }) => fixed);
    if (!own) return remove.length;
    const what = others.length > 0 ? `"${own.name}" and ${others.length} more are` : `"${own.name}" is`;
    throw new FarbufError('DENIED', `${remove.length} files were removed from "${name}", but ${what} that node's own`);
  } finally {
    await end?.close();
  }
}
