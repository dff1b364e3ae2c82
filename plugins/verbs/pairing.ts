// Pairs local ports with the peer's ports. Both ends start from the same two lists, so they compute the same pairs.
import { z } from '../../plugin.js';
import { MTUS } from './options.js';
import { isIpv4, isRoutable, type Port, type Survey } from './ports.js';

export const MOST_RAILS = 16;
const MOST_GIDS = 16;

const gid = z.object({
  index: z.int().min(0),
  type: z.enum(['IB', 'RoCE v1', 'RoCE v2']),
  hex: z.string().regex(/^[0-9a-f]{32}$/),
});

export const portOffer = z.object({
  name: z.string().max(80),
  lid: z.int().min(0).max(0xffff),
  mtu: z.literal(MTUS),
  reads: z.int().min(1),
  global: z.boolean(),
  gids: z.array(gid).max(MOST_GIDS),
});

export type PortOffer = z.infer<typeof portOffer>;
type GidOffer = z.infer<typeof gid>;

export interface End {
  readonly port: PortOffer;
  readonly gid: GidOffer;
}

/** The ports and settings that the two ends exchanged when the link opened. */
export interface Offers {
  /** This machine's ports in full detail, in the same order as `ours`. */
  readonly survey: Survey;
  readonly ours: readonly PortOffer[];
  readonly theirs: readonly PortOffer[];
  readonly queuePairs: number;
  readonly peerAnswers: boolean;
}

export function offerOf({ name, lid, mtu, nic, ethernet, needsGlobalHeader, usable }: Port): PortOffer {
  const gids = usable
    .slice(0, MOST_GIDS)
    .map(({ index, type, bytes }) => ({ index, type, hex: bytes.toString('hex') }));
  return { name, lid, mtu: mtu as PortOffer['mtu'], reads: nic.reads, global: ethernet || needsGlobalHeader, gids };
}

/** Scores how likely two addresses are to reach each other, or returns -1 if they cannot. */
function affinity(a: GidOffer, b: GidOffer): number {
  const [x, y] = [Buffer.from(a.hex, 'hex'), Buffer.from(b.hex, 'hex')];
  if (a.type !== b.type || isIpv4(x) !== isIpv4(y)) return -1;
  const routable = isRoutable({ type: a.type, bytes: x });
  if (routable !== isRoutable({ type: b.type, bytes: y })) return -1;
  if (a.type === 'IB') return 1024 + Number(x.subarray(0, 8).equals(y.subarray(0, 8)));
  const difference = BigInt(`0x${a.hex}`) ^ BigInt(`0x${b.hex}`);
  const commonBits = difference ? 128 - difference.toString(2).length : 128;
  // Only the network part counts: a /24 in IPv4, and a /64 in IPv6.
  const network = isIpv4(x) ? 128 + Math.min(commonBits, 120) : Math.min(commonBits, 64);
  return 512 * Number(routable) + 256 * Number(a.type === 'RoCE v2') + network;
}

/** Pairs the ports that are likeliest to reach each other, each at most once. Ties go by the order of the lists. */
export function pairPorts(clients: readonly PortOffer[], servers: readonly PortOffer[]): [client: End, server: End][] {
  const ends = (ports: readonly PortOffer[]) =>
    ports.flatMap((port) => port.gids.map((it): End => ({ port, gid: it })));
  const serverEnds = ends(servers);
  const candidates = ends(clients)
    .flatMap((client) => serverEnds.map((server) => ({ client, server, merit: affinity(client.gid, server.gid) })))
    .filter(({ merit }) => merit >= 0)
    .toSorted((a, b) => b.merit - a.merit);
  const pairs: [End, End][] = [];
  for (const { client, server } of candidates) {
    if (pairs.every(([a, b]) => a.port !== client.port && b.port !== server.port)) pairs.push([client, server]);
  }
  return pairs.slice(0, MOST_RAILS);
}
