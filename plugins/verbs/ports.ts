// Finds this machine's usable RDMA ports, and the GIDs (addresses) to use on each.
import { SocketAddress } from 'node:net';
import { networkInterfaces } from 'node:os';
import { FarbufError, messageOf } from '../../plugin.js';
import { addon, type Gid, type Listing, type OpenDevice, type PortState } from './addon.js';
import type { Options } from './options.js';

export interface Nic extends Listing, OpenDevice {}

export interface Port extends PortState {
  /** Such as `mlx5_0:1`. */
  readonly name: string;
  readonly nic: Nic;
  /** The GIDs that may be used, best first. */
  readonly usable: readonly [Gid, ...Gid[]];
}

export interface Survey {
  readonly ports: readonly Port[];
  /** One line for each device or port that cannot be used. */
  readonly problems: readonly string[];
  /** The entries of `problems` whose port was usable in an earlier survey. */
  readonly lost: readonly string[];
}

export const PORT_FIX = 'Check the cable and "rdma link"; give a RoCE interface an IP address';

const IPV4_PREFIX = Buffer.from('00000000000000000000ffff', 'hex');

export function isIpv4(gid: Buffer): boolean {
  return gid.subarray(0, 12).equals(IPV4_PREFIX);
}

export function formatGid(gid: Buffer): string {
  if (isIpv4(gid)) return gid.subarray(12).join('.');
  return new SocketAddress({ family: 'ipv6', address: gid.toString('hex').replace(/.{4}(?!$)/g, '$&:') }).address;
}

export function isRoutable({ type, bytes }: Pick<Gid, 'type' | 'bytes'>): boolean {
  const linkLocal = isIpv4(bytes) ? bytes.readUInt16BE(12) === 0xa9fe : bytes.readUInt16BE() >> 6 === 0xfe80 >> 6;
  return type === 'RoCE v2' && !linkLocal;
}

/** Sorts GIDs, best first: routable before link-local, then RoCE v2 before others, then IPv4 before IPv6. */
export function rankGids(gids: readonly Gid[]): Gid[] {
  const merit = (gid: Gid) =>
    4 * Number(isRoutable(gid)) + 2 * Number(gid.type === 'RoCE v2') + Number(isIpv4(gid.bytes));
  return gids.toSorted((a, b) => merit(b) - merit(a) || a.index - b.index);
}

const isAmong = (addresses: readonly string[]) => (gid: Gid) =>
  isRoutable(gid) && addresses.includes(formatGid(gid.bytes));

/**
 * Drops routable GIDs that are not among this network namespace's `addresses`. A shared NIC lists every container's
 * GIDs, but a container can use only its own. If no GID matches, the NIC's interface is not visible here, so all GIDs
 * are kept.
 */
export function ownGids(gids: readonly Gid[], addresses: readonly string[]): readonly Gid[] {
  const isOwn = isAmong(addresses);
  return gids.some(isOwn) ? gids.filter((gid) => isOwn(gid) || !isRoutable(gid)) : gids;
}

/**
 * Finds the ports on which this container has no network interface. They must not be offered to a peer: each would be
 * paired with one of the peer's ports, and then fail to connect.
 */
function foreignPorts(ports: readonly Port[], addresses: readonly string[]): Port[] {
  const own = ports.filter(({ usable }) => usable.some(isAmong(addresses)));
  return own.length > 0 ? ports.filter((port) => !own.includes(port) && isRoutable(port.usable[0])) : [];
}

function localAddresses(): string[] {
  return Object.values(networkInterfaces()).flatMap((all = []) => all.map(({ address }) => address));
}

type PortOptions = Pick<Options, 'devices' | 'gidIndex' | 'mtu'>;

/** This machine's NICs, each opened on first use. */
export class Nics {
  readonly #opened = new Map<string, Promise<Nic>>();
  readonly #onceUsable = new Set<string>();

  constructor(
    private readonly listings: readonly Listing[],
    private readonly options: PortOptions,
  ) {
    const names = listings.map(({ name }) => name);
    const unknown = options.devices?.find((device) => !names.includes(device.replace(/:.*/, '')));
    if (unknown)
      throw new FarbufError('CONFIG', `there is no RDMA device "${unknown}"`, {
        fix: `Choose from ${names.join(', ')}`,
      });
  }

  /** Reads the ports' present state. */
  async survey(): Promise<Survey> {
    const ports: Port[] = [];
    const problems: string[] = [];
    const lost: string[] = [];
    const addresses = localAddresses();
    for (const listing of this.listings) {
      const wanted = this.options.devices?.filter((it) => it.replace(/:.*/, '') === listing.name) ?? [listing.name];
      if (wanted.length === 0) continue;
      try {
        const nic = await this.#open(listing);
        const states = new Map(
          addon()
            .ports(nic.handle)
            .map((state) => [`${nic.name}:${state.number}`, state]),
        );
        for (const name of wanted.includes(nic.name) ? states.keys() : new Set(wanted)) {
          const port = this.#judge(name, nic, states.get(name), addresses);
          if (typeof port !== 'string') {
            ports.push(port);
            this.#onceUsable.add(name);
            continue;
          }
          problems.push(`${name} ${port}`);
          if (this.#onceUsable.has(name)) lost.push(`${name} ${port}`);
        }
      } catch (error) {
        problems.push(`${listing.name}: ${messageOf(error)}`);
      }
    }
    const foreign = this.options.gidIndex === undefined ? foreignPorts(ports, addresses) : [];
    problems.push(...foreign.map(({ name }) => `${name} has no address in this network namespace`));
    return { ports: ports.filter((port) => !foreign.includes(port)), problems, lost };
  }

  #judge(name: string, nic: Nic, state: PortState | undefined, addresses: readonly string[]): Port | string {
    const { gidIndex, mtu = Infinity } = this.options;
    if (!state) return 'does not exist';
    if (!state.active) return 'is down';
    const [best, ...others] = rankGids(
      gidIndex === undefined ? ownGids(state.gids, addresses) : state.gids.filter(({ index }) => index === gidIndex),
    );
    if (!best) return gidIndex === undefined ? 'has no address' : `has no GID at index ${gidIndex}`;
    return { ...state, name, nic, mtu: Math.min(state.mtu, mtu), usable: [best, ...others] };
  }

  #open(listing: Listing): Promise<Nic> {
    if (!listing.supported) throw new FarbufError('UNAVAILABLE', 'it is neither InfiniBand nor RoCE');
    let opening = this.#opened.get(listing.name);
    if (!opening) {
      opening = addon()
        .openDevice(listing.name)
        .then((device) => ({ ...listing, ...device }));
      opening.catch(() => this.#opened.delete(listing.name));
      this.#opened.set(listing.name, opening);
    }
    return opening;
  }
}
