// Computes a transfer's costs: how often its bytes are copied into a host buffer, and how often they cross PCIe.
import { FD_HANDLE } from '../contracts/plugin.js';
import type { OpenLink } from '../peers/links.js';
import type { MemoryFacts } from '../peers/calls.js';
import type { Path } from './receipt.js';

type Costs = Pick<Path, 'hostCopies' | 'pcieCrossings'>;

const NIC_LEGS = 2;

function legs(source: MemoryFacts, destination: MemoryFacts, more = 0): number | null {
  return source.pcieLegs === null || destination.pcieLegs === null
    ? null
    : source.pcieLegs + destination.pcieLegs + more;
}

/** Counts the host copies that the two memory providers make internally. */
export const bounces = (source: MemoryFacts, destination: MemoryFacts) =>
  Number(!!source.bounces) + Number(!!destination.bounces);

/** The costs of a copy by one process that can access both the source and the destination. */
export function localCosts(source: MemoryFacts, destination: MemoryFacts, staged: boolean): Costs {
  if (staged) return { hostCopies: 1 + bounces(source, destination), pcieCrossings: legs(source, destination) };
  const oneDevice = source.deviceId !== undefined && source.deviceId === destination.deviceId;
  if (oneDevice && source.cpu === destination.cpu) return { hostCopies: 0, pcieCrossings: 0 };
  // Between two devices, the number of PCIe crossings is unknown, since another bus, such as NVLink, may join them.
  return { hostCopies: 0, pcieCrossings: source.cpu || destination.cpu ? legs(source, destination) : null };
}

export function linkCosts(
  { transport, session, pumped, oneSided }: OpenLink,
  source: MemoryFacts,
  destination: MemoryFacts,
): Costs {
  const { sort, maps, encrypted } = transport.capabilities;
  if (oneSided) return { hostCopies: 0, pcieCrossings: NIC_LEGS };
  const staged = Number(!source.cpu) + Number(!destination.cpu) + bounces(source, destination);
  // For a message link, these costs are a lower bound. The engine reports the actual host copies after the transfer.
  if (sort === 'message') return { hostCopies: staged, pcieCrossings: legs(source, destination, NIC_LEGS) };
  if (maps) {
    const direct = maps === FD_HANDLE ? destination.cpu : source.provider === destination.provider;
    return localCosts(source, destination, !direct);
  }
  return {
    hostCopies: staged + (pumped || encrypted ? 2 : 0),
    pcieCrossings: legs(source, destination, session.loopback ? 0 : NIC_LEGS),
  };
}
