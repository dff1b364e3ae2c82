// `farbuf ls` and `farbuf rm`, on one node or several.
import { asFarbufError, parseShareUrl, parseUrl, type FarbufError, type Listing } from '../../core/index.js';
import { removeFolder } from '../folders/remove.js';
import type { FarbufNode } from '../node.js';
import { urlsOf } from './places.js';

/** One node's result, or the error that it gave. */
export type Answer<T> = { readonly url: string; readonly node: string } & (
  { readonly result: T; readonly error?: undefined } | { readonly error: FarbufError }
);

export interface FolderSum {
  /** A file's name, or a folder's name followed by a slash. */
  readonly name: string;
  readonly files: number;
  readonly size: number;
  readonly memories: string[];
}

async function onEach<T>(node: FarbufNode, url: string, ask: (url: string) => Promise<T>): Promise<Answer<T>[]> {
  const answer = (one: string): Promise<Answer<T>> => {
    const where = { url: one, node: parseUrl(one).node };
    return ask(one).then(
      (result) => ({ ...where, result }),
      (error) => ({ ...where, error: asFarbufError(error, 'INTERNAL') }),
    );
  };
  return Promise.all((await urlsOf(node, url)).map(answer));
}

/** Like `node.list`, but the URL may name several nodes or all. A node that fails does not stop the others. */
export function list(node: FarbufNode, url: string, { signal }: { signal?: AbortSignal } = {}) {
  return onEach(node, url, (one) => node.list(one, { signal }));
}

/** Removes a name, or with `recursive` a folder, from each node. The result is the number of files removed there. */
export async function remove(
  node: FarbufNode,
  url: string,
  { recursive, signal = new AbortController().signal }: { recursive?: boolean; signal?: AbortSignal } = {},
): Promise<Answer<number>[]> {
  parseShareUrl(url);
  return onEach(node, url, (one) =>
    recursive ? removeFolder(node, one, signal) : node.remove(one, { signal }).then(() => 1),
  );
}

/** Summarizes a URL's listing for `farbuf ls -s`: one row for each file or folder directly below the URL. */
export function sumByFolder(url: string, listings: readonly Listing[]): FolderSum[] {
  const level = parseUrl(url).name.length;
  const sums = new Map<string, FolderSum>();
  for (const { name: file, size, memory } of listings) {
    const name = file.slice(0, file.indexOf('/', level) + 1) || file;
    const { files = 0, size: before = 0, memories = [] } = sums.get(name) ?? {};
    sums.set(name, {
      name,
      files: files + 1,
      size: before + size,
      memories: [...new Set([...memories, memory])].sort(),
    });
  }
  return [...sums.values()];
}
