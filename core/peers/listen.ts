import type { AddressInfo } from 'node:net';
import { hostname } from 'node:os';
import { formatAddress } from '../config/address.js';
import { DEFAULT_PORT, type Address, type Settings } from '../config/settings.js';
import { errnoOf, FarbufError, messageOf } from '../errors.js';
import type { Peers } from './peers.js';

const FIXES: Record<string, string> = {
  EADDRINUSE:
    'A node may be running already: "farbuf doctor" tells. For a second one, choose another port with --listen HOST:PORT',
  EADDRNOTAVAIL: "Use one of this machine's own addresses",
  ENOTFOUND: 'That host name does not resolve here. Use an IP address, or 0.0.0.0 for every interface',
  EAI_AGAIN: 'No name server answered. Use an IP address, or 0.0.0.0 for every interface',
  EACCES: 'Use a port above 1023',
};

/**
 * Picks the address to listen on. A node listens on all interfaces if its target has several addresses. It also does so
 * if the address is a host name, since the name might resolve to loopback on this machine.
 */
function whereToListen({ listen, target }: Settings, serving: boolean): { host?: string; port: number } {
  if (listen) return listen;
  const [first, ...others] = (serving && target?.addresses) || [];
  if (!first) return { host: '127.0.0.1', port: serving ? DEFAULT_PORT : 0 };
  const literal = /^[\d.]+$|:|^localhost$/.test(first.host);
  return others.length === 0 && literal ? first : { port: first.port };
}

/** Opens the node's port, unless `listen` is false, and sets `peers.authority`, the node part of this node's URLs. */
export async function listen(
  peers: Peers,
  settings: Settings,
  serving: boolean,
  inDirectory: boolean,
): Promise<Address | undefined> {
  if (settings.listen === false) return undefined;
  const where = whereToListen(settings, serving);
  try {
    await peers.listener.listen(where);
  } catch (error) {
    const shown = formatAddress({ host: where.host ?? '::', port: where.port });
    const fix = FIXES[errnoOf(error) ?? ''];
    throw new FarbufError('IO', `cannot listen on ${shown} (${messageOf(error)})`, { fix, cause: error });
  }
  const { address: host, port } = peers.listener.server.address() as AddressInfo;
  const reachable = formatAddress({ host: host === '0.0.0.0' || host === '::' ? hostname() : host, port });
  if (serving && inDirectory) return { host, port }; // URLs keep the node's name, which the directory resolves
  if (settings.listen || (serving && !settings.target)) peers.authority = reachable;
  // In `name@address`, connected peers use the name, and other processes of this host use the address.
  else if (!serving) peers.authority = `${peers.authority}@${reachable}`;
  return { host, port };
}
