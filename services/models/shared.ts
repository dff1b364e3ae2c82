// Safetensors files that a peer shares.
import { hasCode, parseUrl, type Remote, type StopOptions } from '../../core/index.js';
import type { FarbufNode } from '../node.js';
import type { Readable } from './header.js';
import { readSet, type Shard } from './set.js';

/** `transport` is used to read the files' headers. Choose `tls` to encrypt them on the wire. */
type ReadOptions = StopOptions & { transport?: string };

export interface SharedFile extends Readable {
  readonly url: string;
  readonly remote: Remote;
}

export async function openShared(node: FarbufNode, url: string, options: ReadOptions = {}): Promise<SharedFile> {
  const remote = await node.lookup(url, options);
  const read = async (into: Uint8Array, position: number) => {
    const region = node.wrap(into);
    await node.copy(remote.slice(position, into.length), region, options).finally(() => region.free());
  };
  return { url, remote, size: remote.size, meta: remote.meta, read };
}

/** Reads the headers of a model's shards on a peer. `url` names one safetensors file, an index or a folder. */
export async function readSharedSet(
  node: FarbufNode,
  url: string,
  options: ReadOptions = {},
): Promise<Shard<SharedFile>[]> {
  const { node: authority, name } = parseUrl(url);
  const named =
    name === '' || name.endsWith('/') ? undefined : await openShared(node, url, options).catch(unlessMissing);
  const cut = named ? name.lastIndexOf('/') + 1 : name.length;
  const label = `far://${authority}/${name.slice(0, cut)}`.replace(/\/$/, '');
  const prefix = parseUrl(`${label}/`).name;
  const entry = named && name.slice(cut);
  const names = async () => (await node.list(`${label}/`, options)).map((listing) => listing.name.slice(prefix.length));
  const open = async (file: string) =>
    named && file === entry ? named : openShared(node, `${label}/${file}`, options);
  return readSet({ label, names, open }, entry);
}

function unlessMissing(error: unknown): undefined {
  if (hasCode(error, 'NOT_FOUND')) return undefined;
  throw error;
}
