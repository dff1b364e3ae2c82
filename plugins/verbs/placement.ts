// Chooses the rails for copies between two kinds of memory.
import type { Placement } from '../../plugin.js';
import type { Failure } from './attempt.js';
import type { Machine } from './machine.js';
import { pairPorts, type PortOffer } from './pairing.js';
import { PORT_FIX, type Survey } from './ports.js';
import type { Nearness } from './questions.js';
import type { PumpedRail, Rails } from './rails.js';
import { lowest, ranksOf } from './topology.js';

const RAIL_FIX =
  'On a rail-only fabric, copy between GPUs in the same place, and set crossNics to false to skip this trial. Otherwise check the routes between the two NICs';

export interface Choice extends Partial<Failure> {
  readonly rails: readonly PumpedRail[];
}

/** Ranks this machine's ports by their PCIe distance from the device at `busId`. With no `busId`, all rank equal. */
export function nearnessOf(machine: Machine, { ports, problems, lost }: Survey, busId?: string): Nearness {
  const rank = (nics: string[]) => (busId ? ranksOf(machine, busId, nics) : nics.map(() => 0));
  const ranks = rank(ports.map(({ nic }) => nic.name));
  const best = Math.min(...ranks);
  const ranksOfUnusable = rank(problems.map((line) => line.replace(/:.*/s, '')));
  // Report an unusable port if it is nearer than every usable port. If it ties with the nearest, report it only if it
  // used to work, since many machines have spare ports with no cable.
  const missed = problems.filter((line, at) => {
    const its = ranksOfUnusable[at] as number;
    return its < best || (its === best && lost.includes(line));
  });
  return missed.length > 0 ? { ranks, reason: missed.join('; ') } : { ranks };
}

/**
 * Picks the rails that connect the ports nearest to each end's memory. If there are no such rails and `mayJoin` is
 * true, tries to open some. Failing that, picks the nearest of the rails that the link started with.
 */
export async function choose(rails: Rails, ours: Nearness, theirs: Nearness, mayJoin: boolean): Promise<Choice> {
  const { connection, paired } = rails;
  const here = lowest(connection.ours, (_, port) => ours.ranks[port] as number);
  const there = lowest(connection.theirs, (_, port) => theirs.ranks[port] as number);
  const reasons: Failure[] = [ours, theirs].flatMap(({ reason }) => (reason ? { reason, fix: PORT_FIX } : []));
  const isNearest = (rail: PumpedRail) =>
    here.includes(connection.ours[rail.ours]!) && there.includes(connection.theirs[rail.theirs]!);
  // Prefer ports that already have a working rail, since a port whose initial rail failed may be broken.
  const provenOf = (near: PortOffer[], all: readonly PortOffer[], end: 'ours' | 'theirs') =>
    lowest(near, (port) => (paired.some((rail) => all[rail[end]] === port) ? 0 : 1));

  let chosen = paired.filter(isNearest);
  if (chosen.length === 0) {
    const [from, to] = [provenOf(here, connection.ours, 'ours'), provenOf(there, connection.theirs, 'theirs')];
    const joined = mayJoin ? await Promise.all(pairPorts(from, to).map((ends) => rails.join(...ends))) : [];
    chosen = joined.filter((it) => 'index' in it);
    if (chosen.length === 0) {
      const why = (joined[0] as Failure | undefined)?.reason ?? whyUntried(mayJoin, connection.peerAnswers);
      reasons.push({ reason: `the nearest NICs are not joined: ${why}`, fix: RAIL_FIX });
      // The factor 1.01 breaks ties toward the owner's nearest NIC, on which the share is already registered.
      const cost = (rail: PumpedRail) =>
        (ours.ranks[rail.ours] as number) + 1.01 * (theirs.ranks[rail.theirs] as number);
      chosen = lowest(paired, cost).slice(0, 1);
    }
  }
  if (reasons.length === 0) return { rails: chosen };
  return { rails: chosen, reason: reasons.map(({ reason }) => reason).join('; '), fix: reasons[0]?.fix };
}

function whyUntried(mayJoin: boolean, peerAnswers: boolean): string {
  if (mayJoin) return 'their ports are of different kinds';
  return peerAnswers ? 'the option crossNics is false' : 'the peer runs an older farbuf';
}

/** Returns the receipt's `placement`, or undefined if each end has only one port and there is nothing to explain. */
export function placementOf(
  { connection }: Rails,
  { rails, reason, fix }: Choice,
  writes: boolean,
): Placement | undefined {
  const { ours, theirs } = connection;
  if (ours.length === 1 && theirs.length === 1 && !reason) return undefined;
  const ports = rails.map((rail) => {
    const [here, there] = [ours[rail.ours]!.name, theirs[rail.theirs]!.name];
    return writes ? { source: here, destination: there } : { source: there, destination: here };
  });
  return reason ? { ports, reason, fix } : { ports };
}
