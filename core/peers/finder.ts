import { Cancellation, type StopOptions } from '../cancellation.js';
import { formatAddress, parseAddress } from '../config/address.js';
import { DEFAULT_PORT, NODE_NAME, type Address, type Settings } from '../config/settings.js';
import type { ArgsOf, Call, PeerAccess, ResultOf } from '../contracts/service.js';
import { DirectoryCache } from '../directory/cache.js';
import { asFarbufError, FarbufError } from '../errors.js';
import { inject, perNode, SETTINGS } from '../injection.js';
import { LIMITS } from '../limits.js';
import { getOrAdd } from '../maps.js';
import type { Hello } from './calls.js';
import { Peers } from './peers.js';
import type { Session } from './session.js';
import { parseUrl } from './url.js';

export interface Member {
  readonly name: string;
  /** The node's addresses as `host:port`, in order of preference. */
  readonly addresses: readonly string[];
}

interface Place {
  readonly addresses: readonly Address[];
  readonly from: 'target' | 'directory' | 'url';
}

const NO_ADDRESS = [{ host: '127.0.0.1', port: DEFAULT_PORT }];

const sameName = (a: string, b: string) => a.toLowerCase() === b.toLowerCase();
const placeIn = (authority: string) => authority.split('@')[1] ?? authority;
const nameIn = (authority: string) => (authority.includes('@') ? authority.split('@')[0] : undefined);
const undialled = () => new FarbufError('PEER_LOST', 'it has no address that others can dial');

/** Finds the session for the node part of a URL, and connects if there is none. */
@perNode()
export class PeerFinder implements PeerAccess {
  private readonly dialling = new Map<string, Promise<Session>>();

  constructor(
    @inject(SETTINGS) private readonly settings: Settings,
    @inject(Peers) private readonly peers: Peers,
    @inject(DirectoryCache) private readonly directory: DirectoryCache,
  ) {}

  /** Lists the rc file's targets in file order, followed by the directory's other nodes sorted by name. */
  async members(): Promise<Member[]> {
    const { targets } = this.settings;
    const entered = (await this.directory.all()).sort((a, b) => a.name.localeCompare(b.name, 'en', { numeric: true }));
    const others = entered.filter((entry) => !targets.some(({ name }) => sameName(name, entry.name)));
    return Promise.all(
      [...targets, ...others].map(async ({ name }) => ({
        name,
        addresses: (await this.locate(name)).addresses.map(formatAddress),
      })),
    );
  }

  /** Connects to a peer, given by its authority or a URL, and runs `work`. The timeout and signal cover both steps. */
  async withPeer<T>(
    given: string,
    options: StopOptions,
    work: (session: Session, cancellation: Cancellation) => Promise<T>,
  ): Promise<T> {
    const peer = parseUrl(String(given).includes('://') ? given : `far://${given}`).node;
    const run = async (cancellation: Cancellation) => {
      try {
        cancellation.check();
        return await work(await cancellation.race(this.find(peer)), cancellation);
      } catch (error) {
        throw error === cancellation.reason ? asFarbufError(error, 'ABORTED', { peer }) : error;
      }
    };
    return Cancellation.during(options, run, 'the call');
  }

  ask<C extends Call>(peer: string, call: C, args: ArgsOf<C>, options: StopOptions = {}): Promise<ResultOf<C>> {
    return this.withPeer(peer, options, (session, cancellation) => session.ask(call, args, cancellation));
  }

  async find(authority: string): Promise<Session> {
    const session = await (this.dialling.get(authority) ??
      this.known(authority) ??
      this.dialOnce(authority, () => this.connect(authority)));
    session.kept = true;
    return session;
  }

  /** Returns a session with the node that has this instance id. Fails with STALE if the node has restarted. */
  async findInstance(instance: string, authorities: readonly string[]): Promise<Session> {
    const session =
      this.peers.connected().find(({ peer, leaving }) => peer.instance === instance && !leaving) ??
      (await this.dialOnce(` ${instance}`, () => this.connectInstance(instance, authorities)));
    session.usedAt = performance.now();
    return session;
  }

  /** Returns a session with the node at any of `authorities`. If `name` is set, the node must have that name. */
  async findAmong(authorities: readonly string[], name?: string): Promise<Session> {
    const fits = (peer: Hello) => !this.peers.isSelf(peer) && (name === undefined || sameName(name, peer.name));
    const [label = ''] = authorities;
    const known = this.known(label);
    if (known && fits(known.peer)) return known;
    const addresses = await this.locateAll(authorities);
    if (addresses.length === 0) throw undialled();
    return this.peers.connect(addresses, label, (peer) => {
      if (!fits(peer)) throw new FarbufError('PEER_LOST', `${peer.name} answers at its address`);
    });
  }

  /** Returns the name that the node at this authority must have, or undefined for a plain address. */
  async nameExpected(authority: string): Promise<string | undefined> {
    return nameIn(authority) ?? ((await this.locate(authority)).from === 'url' ? undefined : authority);
  }

  /** Returns `authorities` followed by their addresses, for a peer that may not be able to resolve the names. */
  async withAddresses(authorities: readonly string[]): Promise<string[]> {
    const addresses = (await this.locateAll(authorities)).map(formatAddress);
    return [...new Set([...authorities, ...addresses])].slice(0, LIMITS.addresses);
  }

  /**
   * Finds an open session that was dialled with this authority. Failing that, uses the peer that has this name, if
   * exactly one does.
   */
  private known(authority: string): Session | undefined {
    const dialled = this.peers.connected().find((session) => !session.leaving && session.dialled === authority);
    if (dialled) return dialled;
    const [only, ...others] = this.claiming(authority);
    return others.length === 0 ? only : undefined;
  }

  /** Returns a session for each connected node whose name, or `name@host:port`, is this authority. */
  private claiming(authority: string): Session[] {
    const sessions = this.peers
      .connected()
      .filter(({ peer, leaving }) => !leaving && (nameIn(authority) ? peer.authority : peer.name) === authority);
    return [...new Map(sessions.toReversed().map((session) => [session.peer.instance, session])).values()];
  }

  private dialOnce(key: string, connect: () => Promise<Session>): Promise<Session> {
    return getOrAdd(this.dialling, key, () => connect().finally(() => this.dialling.delete(key)));
  }

  private async locate(where: string): Promise<Place> {
    if (/[,*]/.test(where))
      throw new FarbufError('INVALID', `"${where}" names several nodes, and only a copy's destination can`);
    const target = this.settings.targets.find(({ name }) => sameName(name, where));
    if (target?.addresses.length) return { addresses: target.addresses, from: 'target' };
    const isName = NODE_NAME.test(where) && !/^[\d.]+$/.test(where);
    const entered = isName ? await this.directory.addressesOf(where) : undefined;
    if (entered) return { addresses: entered, from: 'directory' };
    // With a directory, a bare name is never tried as a host name: a typo could reach another machine.
    if (isName && this.directory.enabled && !target) return { addresses: [], from: 'directory' };
    return target ? { addresses: NO_ADDRESS, from: 'target' } : { addresses: [parseAddress(where)], from: 'url' };
  }

  private async locateAll(authorities: readonly string[]): Promise<Address[]> {
    const places = await Promise.allSettled(authorities.map((authority) => this.locate(placeIn(authority))));
    const all = places.flatMap((place) => (place.status === 'fulfilled' ? place.value.addresses : []));
    return [...new Map(all.map((address) => [formatAddress(address), address])).values()];
  }

  private async connect(authority: string): Promise<Session> {
    const where = placeIn(authority);
    const { addresses, from } = await this.locate(where);
    const namesakes = this.claiming(authority).length;
    if (namesakes > 1 && (from === 'url' || addresses.length === 0))
      throw new FarbufError('INVALID', `${namesakes} connected nodes are called "${authority}"`, {
        fix: 'Give each its own --name, or use HOST:PORT. If that node has just restarted, try again shortly',
      });
    if (addresses.length === 0) throw this.directory.trouble ?? this.unknown(where);
    try {
      return await this.peers.connect(addresses, authority, ({ name }) => this.checkAnswerer(name, authority, from));
    } catch (error) {
      if (from !== 'url' || (error as { cause?: NodeJS.ErrnoException }).cause?.syscall !== 'getaddrinfo') throw error;
      // The name did not resolve. Without a port or a dot it was probably meant as a node's name, not a host's.
      if (!/[:.]/.test(where)) throw this.unknown(where);
      const { reason, fix } = error as FarbufError;
      throw new FarbufError('NOT_FOUND', reason, { fix, cause: error });
    }
  }

  /** Throws if the node that answers at an address is not the one that `authority` means. */
  private checkAnswerer(name: string, authority: string, from: Place['from']): void {
    const wrong = (reason: string, fix: string) => new FarbufError('PEER_LOST', reason, { fix });
    const expected = nameIn(authority);
    if (sameName(name, expected ?? authority)) return;
    if (expected)
      throw wrong(`${name} answers at its address`, 'That node has ended: get a new URL from its successor');
    // A directory entry can lead to the wrong node: it may be stale, or list an address that every Docker host has.
    if (from === 'directory')
      throw wrong(
        `the directory gives an address at which ${name} answers`,
        'Start the node again, or set "advertise" there',
      );
    // The node at a target's address may have a different name, but not the name of another target.
    if (from === 'target' && this.settings.targets.some((target) => sameName(target.name, name)))
      throw wrong(
        `the target ${name} answers at its address`,
        `Correct the address of ${authority} in ${this.settings.file}`,
      );
  }

  private async connectInstance(instance: string, authorities: readonly string[]): Promise<Session> {
    const restarted = (peer: string) =>
      new FarbufError('STALE', 'it has restarted since the share was looked up', { peer, fix: 'Look it up again' });
    const addresses = await this.locateAll(authorities);
    const [label = ''] = authorities;
    if (addresses.length === 0) throw undialled();
    try {
      return await this.peers.connect(addresses, label, (peer) => {
        if (peer.instance === instance) return;
        throw this.peers.isSelf(peer)
          ? new FarbufError('PEER_LOST', 'its address leads back here')
          : restarted(peer.name);
      });
    } catch (error) {
      const namesake = authorities
        .map((authority) => this.known(authority) ?? this.claiming(authority)[0])
        .find(Boolean);
      if (namesake?.peer.instance === instance) return namesake;
      throw namesake ? restarted(namesake.peer.name) : error;
    }
  }

  private unknown(where: string): FarbufError {
    const { targets } = this.settings;
    if (this.directory.enabled)
      return new FarbufError('NOT_FOUND', `"${where}" is not in the directory, a target or a connected peer`, {
        fix: '"farbuf cluster" lists the nodes. Any other is written HOST:PORT',
      });
    const fix =
      targets.length > 0
        ? `The targets are ${targets.map(({ name }) => name).join(', ')}`
        : 'Use HOST:PORT, or add a target to the rc file';
    return new FarbufError('NOT_FOUND', `"${where}" is not a target, a connected peer or a known host`, { fix });
  }
}
