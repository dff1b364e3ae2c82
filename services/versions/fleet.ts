// Runs on the publisher. Followers that need the same bytes form a chain, in which each reads from an earlier follower.
import { isLoopback, parseAddress, type PeerConnection } from '../../core/index.js';
import type { Relay } from './calls.js';

/** The chain's greatest length, limited because each hop adds delay. Later followers form a binary tree below it. */
const CHAIN = 16;
/** Each follower is given up to this many upstream followers to read from, in case the nearest ones fail. */
const FALLBACKS = 4;

interface Member {
  readonly relay: Relay;
  readonly connection: PeerConnection;
  /** True if the follower has a loopback address. Only followers on the same machine may then read from it. */
  readonly isPrivate: boolean;
}

const parentOf = (position: number) => (position < CHAIN ? position - 1 : position >> 1);

export class Fleet {
  private members: Member[] = [];

  /** Adds a follower to the chain, and returns the followers that it should read from, the nearest first. */
  join(relay: Relay, connection: PeerConnection): Relay[] {
    const hosts = relay.authorities.map((authority) => parseAddress(authority.split('@').at(-1) as string).host);
    // Drop lost followers. Also drop the caller's earlier entry, so that joining again does not lengthen the chain.
    this.members = this.members.filter((it) => !it.connection.lost && it.connection !== connection);
    const line = this.members.filter((it) => !it.isPrivate || it.connection.peer.host === connection.peer.host);
    if (hosts.length > 0) this.members.push({ relay, connection, isPrivate: hosts.some(isLoopback) });

    const relays: Relay[] = [];
    for (let at = parentOf(line.length); at >= 0 && relays.length < FALLBACKS; at = parentOf(at))
      relays.push((line[at] as Member).relay);
    return relays;
  }
}
