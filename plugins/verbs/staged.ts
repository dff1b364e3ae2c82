// `verbs-staged` is for device memory that no NIC can register. Data is staged in host buffers and sent by RDMA.
import { z, type LinkSetup, type Logger, type Transport } from '../../plugin.js';
import { addon, type StagedQueue } from './addon.js';
import type { OpenRail } from './attempt.js';
import { closeRails, connectRails, type Connection } from './connect.js';
import { explained } from './failures.js';
import { parsed } from './keys.js';
import type { Nic, Nics } from './ports.js';
import type { Resources } from './resources.js';
import { lowest, placeOfNic } from './topology.js';

/** Finds the PCI address of the device that holds a kind of memory. */
export type BusIdOf = (kind: string) => string | undefined;

/** The rails of all open staged links in this process, for spreading new links over the NICs. */
const inUse = new Set<OpenRail>();

/**
 * Picks a single rail, since one thread does all of a link's staging. A link is opened for a particular copy, and the
 * rail nearest to that copy's memory wins. Ties go to the rail whose NICs carry the fewest staged links.
 */
async function chooseRail(
  setup: LinkSetup,
  { rails, survey, peerAnswers }: Connection,
  resources: Resources,
  busIdOf: BusIdOf,
): Promise<OpenRail> {
  if (!peerAnswers) return rails[0] as OpenRail;
  const named = parsed(z.string().nullable(), await setup.exchange(setup.wantedFor?.theirs ?? null));
  const { ranks } = resources.nearness(survey, busIdOf(setup.wantedFor?.ours ?? named ?? 'host'));
  const linksOn = (nic: Nic) => [...inUse].filter((it) => it.nic.name === nic.name).length;
  const ours = rails.map((rail) => (ranks[rail.ours] as number) * 2 ** 16 + linksOn(rail.nic));
  const theirs = parsed(z.array(z.int().nonnegative()).length(rails.length), await setup.exchange(ours));
  return lowest(rails, (_, at) => (ours[at] as number) + (theirs[at] as number))[0] as OpenRail;
}

export function stagedTransport(nics: Nics, resources: Resources, busIdOf: BusIdOf, log: Logger): Transport {
  return {
    name: 'verbs-staged',
    capabilities: { sort: 'message', scope: 'network', bytesPerSecond: 8e9 },
    refuse({ source, destination }) {
      if (!source.cpu || !destination.cpu) return undefined;
      return { reason: 'both memories are on the host', fix: 'It applies only to device memory; use verbs' };
    },
    async connect(setup) {
      const connection = await connectRails(setup, nics, { ...resources.options, queuePairs: 1 }, log);
      let rail: OpenRail;
      let queue: StagedQueue;
      try {
        rail = await chooseRail(setup, connection, resources, busIdOf);
        const numaNode = placeOfNic(resources.machine, rail.nic.name)?.numaNode ?? -1;
        queue = await addon().createStagedQueue(rail.handle, numaNode);
      } catch (error) {
        throw explained(error, 'NO_PATH');
      } finally {
        await closeRails(connection.rails);
      }
      inUse.add(rail);
      const close = () => {
        inUse.delete(rail);
        return addon().closeStagedQueue(queue.handle);
      };
      try {
        const address = parsed(z.base64(), await setup.exchange(queue.address.toString('base64')));
        await addon().connectStagedQueue(queue.handle, Buffer.from(address, 'base64'));
        const [socket] = await setup.sockets(1);
        return { type: 'message', socket: socket!, queues: [queue.table], close };
      } catch (error) {
        await close();
        throw error;
      }
    },
  };
}
