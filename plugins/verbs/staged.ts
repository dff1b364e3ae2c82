// For device memory that no NIC can register: the engine stages it through host buffers, and RDMA carries those.
import { z, type Logger, type Transport } from '../../plugin.js';
import { addon, type RailHandle, type StagedQueue } from './addon.js';
import { connectRails } from './connect.js';
import { explained } from './failures.js';
import { parsed } from './keys.js';
import type { Options } from './options.js';
import type { Nics } from './ports.js';

/** Uses only the first rail's NIC: one thread does all of a link's staging, so more would not help. */
async function queueOnFirst(rails: readonly { handle: RailHandle }[]): Promise<StagedQueue> {
  try {
    return await addon().createStagedQueue(rails[0]?.handle as RailHandle);
  } catch (error) {
    throw explained(error, 'NO_PATH');
  } finally {
    await Promise.all(rails.map(({ handle }) => addon().closeRail(handle)));
  }
}

export function stagedTransport(nics: Nics, options: Options, log: Logger): Transport {
  return {
    name: 'verbs-staged',
    capabilities: { sort: 'message', scope: 'network', bytesPerSecond: 8e9 },
    refuse({ source, destination }) {
      if (!source.cpu || !destination.cpu) return undefined;
      return { reason: 'both memories are on the host', fix: 'It applies only to device memory; use verbs' };
    },
    async connect(setup) {
      const queue = await queueOnFirst(await connectRails(setup, nics, { ...options, queuePairs: 1 }, log));
      const close = () => addon().closeStagedQueue(queue.handle);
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
