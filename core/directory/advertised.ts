import { readFileSync } from 'node:fs';
import { networkInterfaces } from 'node:os';
import { parseAddress } from '../config/address.js';
import type { Address, Settings } from '../config/settings.js';
import { orUndefined } from '../errors.js';
import { LIMITS } from '../limits.js';

/** Returns the addresses to publish in the directory for a node that listens on `bound`, in order of preference. */
export function advertised({ advertise, target, listen }: Settings, bound: Address): Address[] {
  const everywhere = bound.host === '0.0.0.0' || bound.host === '::';
  let addresses = [bound];
  if (advertise) addresses = advertise.map((text) => parseAddress(text, bound.port));
  else if (target?.addresses.length && (!listen || everywhere)) addresses = [...target.addresses];
  else if (everywhere) addresses = ownHosts(bound.host === '::').map((host) => ({ host, port: bound.port }));
  return addresses.slice(0, LIMITS.addresses);
}

/** This host's addresses, the fastest interface first. Link-local IPv6 is left out, since peers cannot use it. */
function ownHosts(withIPv6: boolean): string[] {
  const hosts = Object.entries(networkInterfaces())
    .map(([name, addresses = []]) => ({ speed: speedOf(name), addresses }))
    .sort((a, b) => b.speed - a.speed)
    .flatMap(({ addresses }) => addresses)
    .filter(({ internal, family, scopeid }) => !internal && (family === 'IPv4' || (withIPv6 && !scopeid)))
    .map(({ address }) => address);
  return hosts.length > 0 ? hosts : ['127.0.0.1'];
}

function speedOf(name: string): number {
  return Math.max(0, Number(orUndefined(() => readFileSync(`/sys/class/net/${name}/speed`, 'utf8')) ?? 0));
}
