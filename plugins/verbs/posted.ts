// Links on which a device, such as a GPU, posts the RDMA writes. The receiving node needs no such device.
import { randomInt } from 'node:crypto';
import {
  FarbufError,
  z,
  type Grant,
  type GrantedShare,
  type LinkSetup,
  type Logger,
  type MemoryRange,
  type Move,
  type OneSidedLink,
  type PostedQueue,
  type QueueMaker,
  type Rdma,
  type Registration,
  type Transport,
} from '../../plugin.js';
import { addon, type RailHandle } from './addon.js';
import type { OpenRail } from './attempt.js';
import { release, releaseAll } from './cache.js';
import { closeRails, connectRails, openBeside } from './connect.js';
import { explained } from './failures.js';
import { forPeer, localTable, parsed, remoteStretches, remoteTable } from './keys.js';
import { obtainEach, whilePinning } from './obtaining.js';
import { refuseGaps } from './parts.js';
import { PORT_FIX, type Nic, type Nics } from './ports.js';
import { deregister, register, registerScratch, summarize } from './registration.js';
import type { Resources } from './resources.js';
import { distance, nearest, placeOfGpu, placeOfNic } from './topology.js';

const VERSION = 1;
const SINK_BYTES = 64;
const PASSIVE_DEPTH = 2;

const end = z.object({ number: z.uint32(), sequence: z.uint32() });
const offer = z.object({ version: z.literal(VERSION), queue: end.extend({ rail: z.int().min(0) }).optional() });

const nearestOf = ({ machine }: Resources, nics: readonly Nic[], busId?: string) =>
  (busId ? nearest(machine, busId, nics, ({ name }) => name) : nics)[0];

/** Opens a queue, with a scratch buffer for the reads that confirm its writes. `close` deregisters the buffer. */
async function openQueue(nic: Nic, maker: QueueMaker): Promise<PostedQueue> {
  const sink = await registerScratch(nic, SINK_BYTES, 'destination');
  try {
    const domain = { nic, address: nic.domain, sink: localTable([sink.span], [sink]) };
    const queue = await maker.open(domain);
    return {
      number: queue.number,
      connect: (path) => queue.connect(path),
      write: (...move) => queue.write(...move),
      close: () => queue.close().then(() => deregister(sink)),
    };
  } catch (error) {
    await deregister(sink);
    throw error;
  }
}

/** Each direction has a queue pair at each end. The writer's device posts writes. The receiver only accepts them. */
class PostedLink implements OneSidedLink {
  readonly type = 'one-sided';
  #outbound?: { readonly nic: Nic; readonly queue: PostedQueue };
  #inbound?: { readonly nic: Nic; readonly rail: RailHandle };
  /** The error that `move` throws if this end has no outbound queue. The peer can still write to this end. */
  #unable = new FarbufError('PEER_LOST', 'the link was opened before this node had a device to post from');

  constructor(private readonly resources: Resources) {}

  async open(setup: LinkSetup, rails: readonly OpenRail[], maker?: QueueMaker): Promise<void> {
    const sequence = randomInt(2 ** 24);
    const ours = maker && (await this.#openOutbound(rails, maker));
    const queue = ours && { ...ours, sequence };
    const theirs = parsed(offer, await setup.exchange({ version: VERSION, queue })).queue;

    let answering: z.infer<typeof end> | null = null;
    if (theirs) {
      const rail = rails[parsed(z.int().max(rails.length - 1), theirs.rail)] as OpenRail;
      const peer = { peerQueuePairs: [theirs.number], peerSequence: theirs.sequence, sequence };
      const { handle, queuePairs } = await openBeside(rail, PASSIVE_DEPTH, peer);
      this.#inbound = { nic: rail.nic, rail: handle };
      answering = { number: queuePairs[0] as number, sequence };
    }
    const answer = await setup.exchange(answering);
    if (!ours) return;
    const { number, sequence: peerSequence } = parsed(end, answer);
    const { path } = rails[ours.rail] as OpenRail;
    await this.#outbound?.queue.connect({ ...path, peerQueuePairs: [number], sequence, peerSequence });
  }

  async grant(ranges: readonly MemoryRange[], access: 'read' | 'write', share?: GrantedShare): Promise<Grant> {
    const { cache, options } = this.resources;
    const nic = this.#inbound?.nic;
    // Without an inbound rail the peer cannot post at all, and reports that error itself. So an empty key is enough.
    if (!nic) return { key: [], revoke() {} };
    if (share && !options.exposeGaps) refuseGaps(ranges, share, 'Use verbs, or set the option exposeGaps');
    // A receiving kernel may poll a flag that is written after the data, so PCIe must not reorder these writes.
    const means = { ...options, relaxedOrdering: false };
    const open = (range: MemoryRange) => cache.withRoom(() => register(nic, range, access, means));
    const all = await obtainEach(ranges, open, deregister);
    const stretches = all.flatMap((it) => it.stretches);
    return { key: forPeer(stretches), registration: summarize(all), revoke: () => deregister({ stretches }) };
  }

  async move(move: Move): Promise<Registration | undefined> {
    if (!this.#outbound) throw this.#unable;
    const { nic, queue } = this.#outbound;
    const remote = remoteTable(parsed(remoteStretches, move.key));
    // A channel holds a single key, so register the whole allocation at once instead of in parts.
    const acquire = (range: MemoryRange) =>
      this.resources.cache.acquire(nic, { range, part: { ...range, offset: 0, length: range.size } }, 'source');
    const held = await whilePinning(move, obtainEach(move.ranges, acquire, release), releaseAll);
    try {
      await queue.write(move, localTable(move.ranges, held), remote);
      return summarize(held);
    } catch (error) {
      throw error instanceof FarbufError && error.code === 'DEVICE' ? explained(error, 'DEVICE') : error;
    } finally {
      await releaseAll(held);
    }
  }

  async close(): Promise<void> {
    await Promise.all([this.#inbound && addon().closeRail(this.#inbound.rail), this.#outbound?.queue.close()]);
  }

  async #openOutbound(rails: readonly OpenRail[], maker: QueueMaker) {
    const nics = rails.map(({ nic }) => nic);
    const nic = nearestOf(this.resources, nics, maker.busId) as Nic;
    try {
      this.#outbound = { nic, queue: await openQueue(nic, maker) };
      return { rail: nics.indexOf(nic), number: this.#outbound.queue.number };
    } catch (error) {
      this.#unable = explained(error, 'NO_PATH');
      return undefined;
    }
  }
}

export function rdmaService(nics: Nics, resources: Resources, log: Logger): Rdma {
  const { machine } = resources;
  return {
    async connect(setup, maker) {
      // The rails are only used to find which ports reach each other, and are closed afterwards.
      const { rails } = await connectRails(setup, nics, resources.options, log);
      const link = new PostedLink(resources);
      try {
        await link.open(setup, rails, maker);
        return link;
      } catch (error) {
        await link.close();
        throw error;
      } finally {
        await closeRails(rails);
      }
    },

    async nearest(busId) {
      const { ports, problems } = await nics.survey();
      const usable = ports.map(({ nic }) => nic);
      const nic = nearestOf(resources, usable, busId);
      if (!nic) throw new FarbufError('NO_PATH', `no RDMA port is usable (${problems.join('; ')})`, { fix: PORT_FIX });
      const [here, there] = [busId && placeOfGpu(machine, busId), placeOfNic(machine, nic.name)];
      return {
        name: nic.name,
        distance: here && there ? distance(here, there) : undefined,
        tryQueue: async (maker) => (await openQueue(nic, maker)).close(),
      };
    },
  };
}

/** A receive-only gpunetio transport, so that a peer's GPU can write to a node that has no GPUNetIO itself. */
export function gpunetioTarget(rdma: Rdma): Transport {
  return {
    name: 'gpunetio',
    capabilities: { sort: 'direct', scope: 'network', bytesPerSecond: 0 },
    refuse: () => ({
      reason: 'this node has no GPU that can post',
      fix: 'See the GPUNetIO check of "farbuf doctor"',
    }),
    connect: (setup) => rdma.connect(setup),
  };
}
