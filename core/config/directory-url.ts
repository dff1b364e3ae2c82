import { FarbufError } from '../errors.js';
import { parseAddress } from './address.js';
import type { DirectorySettings } from './settings.js';

const ETCD_PORT = 2379;

/** `etcd://HOST[:PORT][,HOST[:PORT]...][/PREFIX]`, or `etcds://` for TLS. */
export function parseDirectoryUrl(url: string): Pick<DirectorySettings, 'endpoints' | 'tls' | 'prefix'> {
  // Do not quote the URL in the error: it holds a password.
  if (url.includes('@'))
    throw new FarbufError('INVALID', 'the URL has credentials', { fix: 'Use etcd.user and etcd.passwordFile' });
  const [, scheme, hosts, path] = /^(etcds?):\/\/([^/]+)((?:\/[\w.-]+)*)\/?$/i.exec(url.trim()) ?? [];
  if (!scheme || !hosts)
    throw new FarbufError('INVALID', 'it is not an etcd URL', {
      fix: 'Write etcd://HOST:PORT,HOST:PORT/PREFIX, or etcds:// for TLS',
    });
  return {
    endpoints: hosts.split(',').map((host) => parseAddress(host, ETCD_PORT)),
    tls: scheme.toLowerCase() === 'etcds',
    prefix: path || '/farbuf',
  };
}
