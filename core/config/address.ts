import { BlockList, isIP, isIPv4, isIPv6 } from 'node:net';
import { FarbufError } from '../errors.js';
import { DEFAULT_PORT, type Address } from './settings.js';

const HOST_NAME = /^(?=.{1,253}$)\w[\w-]*(\.\w[\w-]*)*\.?$/;

/** Parses `host`, `host:port`, `[v6]`, `[v6]:port` or a bare IPv6 address. The returned host has no brackets. */
export function parseAddress(text: string, defaultPort = DEFAULT_PORT): Address {
  const refuse = (why: string, fix = 'Write HOST, HOST:PORT or [IPV6]:PORT') =>
    new FarbufError('INVALID', `${JSON.stringify(text.slice(0, 300))} is not an address: ${why}`, { fix });
  const trimmed = text.trim();
  if (isIPv6(trimmed)) return { host: trimmed, port: defaultPort };
  if (trimmed.includes('://')) throw refuse('it is a URL');
  const portAlone = /^:?(\d+)$/.exec(trimmed)?.[1];
  if (portAlone) {
    throw refuse(
      'it has no host',
      `Write 127.0.0.1:${portAlone} for this machine, or 0.0.0.0:${portAlone} to listen everywhere`,
    );
  }
  const [, bracketed, plain, port] = /^(?:\[([^\]]*)\]|([^:]*))(?::([^:]*))?$/.exec(trimmed) ?? [];
  const host = bracketed ?? plain ?? '';
  if (!(bracketed === undefined ? isHost(host) : isIPv6(host)))
    throw refuse('its host is neither a name nor an IP address');
  if (port === undefined) return { host, port: defaultPort };
  if (!/^\d{1,5}$/.test(port) || Number(port) > 65535) throw refuse('its port is not a number from 0 to 65535');
  return { host, port: Number(port) };
}

/** A host of only digits and dots must be a full IPv4 address, since a resolver reads "10.0.2" as 10.0.0.2. */
function isHost(host: string): boolean {
  return /^[\d.]+$/.test(host) ? isIPv4(host) : HOST_NAME.test(host);
}

export function formatAddress({ host, port }: Address): string {
  return host.includes(':') ? `[${host}]:${port}` : `${host}:${port}`;
}

const loopback = new BlockList();
loopback.addSubnet('127.0.0.0', 8);
loopback.addAddress('::1', 'ipv6');

/** Whether a host is a loopback address or `localhost`. It makes no DNS look-up. */
export function isLoopback(host: string): boolean {
  const family = isIP(host);
  return family === 0 ? /^localhost\.?$/i.test(host) : loopback.check(host, family === 6 ? 'ipv6' : 'ipv4');
}
