// farbuf's entries in etcd: PREFIX/v1/nodes/NAME holds a node's addresses, and nothing else.
import { z, type DirectoryConnection, type DirectorySettings } from '../../plugin.js';
import { EtcdConnection, explain, readCredentials, type Pair } from './connection.js';

const entry = z.object({ version: z.literal(1), addresses: z.array(z.string()) });

/** Decodes a node's addresses. Returns undefined for a deleted key, and an empty list for an unknown format. */
function decode(value: string | undefined): string[] | undefined {
  try {
    return value ? entry.parse(JSON.parse(value)).addresses : undefined;
  } catch {
    return [];
  }
}

export async function connect(
  server: string,
  settings: DirectorySettings,
  timeoutMs: number,
): Promise<DirectoryConnection> {
  const fail = (error: unknown) => Promise.reject(explain(error, server));
  const open = async () => new EtcdConnection(server, await readCredentials(settings), timeoutMs);
  const etcd = await open().catch(fail);
  const folder = `${settings.prefix}/v1/nodes/`;
  const entryOf = ([key, value]: Pair) => ({ name: key.slice(folder.length), addresses: decode(value) ?? [] });
  const broken = etcd.broken.catch(fail);
  broken.catch(() => {});
  return {
    broken,
    watch: (watcher) =>
      etcd
        .follow(
          folder,
          (pairs) => watcher.listed(pairs.map(entryOf)),
          ([key, value]) => watcher.changed(key.slice(folder.length), decode(value)),
        )
        .catch(fail),
    get: (name) => etcd.get(folder + name).then((pair) => decode(pair?.[1]), fail),
    claim: ({ name, addresses }) =>
      etcd.claim(folder + name, JSON.stringify({ version: 1, addresses }), settings.leaseMs).catch(fail),
    release: () => etcd.release().catch(fail),
    close: () => etcd.close(),
  };
}
