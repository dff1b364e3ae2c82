import { networkInterfaces } from 'node:os';
import {
  FarbufError,
  z,
  type Link,
  type LinkSetup,
  type Logger,
  type MessageLink,
  type Refusal,
  type Route,
  type Transport,
} from '../../plugin.js';
import { CableSearch, end, type Cable, type End } from './cabling.js';
import { FRAME_BYTES, type Options } from './options.js';
import { NO_DEVICES, NO_LIBRARY, type Port, type Rdma } from './rdma.js';
import { fixedSizes, kibibytesOf, largestSizes, sizes, smaller, smallestSizes, type Sizes } from './sizes.js';

const CABLE_BYTES_PER_SECOND = 9e9;
const ROUND_TRIPS_TIMED = 5;

const hello = sizes.extend({
  version: z.literal(1),
  ends: z.array(end).max(16),
  problem: z.object({ reason: z.string(), fix: z.string() }).optional(),
  /**
   * The largest queue depth and message length to test. Older nodes omit this field: they use fixed sizes, and open no
   * TCP connection over the cable.
   */
  largest: sizes.optional(),
  mtu: z.literal([1024, 2048, 4096]),
});

/** The transport over Apple's RDMA, which has only SEND and RECV. It stripes over all cables between two Macs. */
export class Thunderbolt implements Transport {
  readonly name = 'thunderbolt';
  readonly capabilities: Transport['capabilities'];
  /** Maps each local port address to the address last seen across its cable. Only a hint, since cables get moved. */
  readonly #farEnds = new Map<string, string>();
  /** Each peer's tested queue depth and message length. Later links try nothing larger, so no failed test repeats. */
  readonly #passed = new Map<string, Sizes>();

  constructor(
    private readonly rdma: Rdma | undefined,
    private readonly options: Options,
    private readonly log: Logger,
  ) {
    const harmedByKill = rdma !== undefined;
    this.capabilities = { sort: 'message', scope: 'network', bytesPerSecond: CABLE_BYTES_PER_SECOND, harmedByKill };
  }

  refuse({ peer }: Route): Refusal | undefined {
    if (!this.rdma) return NO_LIBRARY;
    if (!peer.sameHost || this.options.loopedCable) return undefined;
    return {
      reason: 'both processes are on one Mac',
      fix: 'Set the option loopedCable if a cable joins two of its ports',
    };
  }

  async connect(setup: LinkSetup): Promise<Link> {
    const mine = await this.#introduce(setup.peer.name);
    const theirs = hello.safeParse(await setup.exchange(mine)).data;
    if (!theirs)
      throw new FarbufError('PROTOCOL', 'its thunderbolt is of another version', {
        fix: 'Run one farbuf on both Macs',
      });
    if (mine.problem || !this.rdma) throw noPath(mine.problem ?? NO_LIBRARY);
    if (theirs.problem) throw noPath({ ...theirs.problem, reason: `on ${setup.peer.name}, ${theirs.problem.reason}` });

    const largest = theirs.largest ? smaller(mine.largest!, theirs.largest) : smaller(mine, theirs);
    const search = new CableSearch(this.rdma.addon, setup, {
      smallest: theirs.largest ? smallestSizes(largest) : largest,
      largest,
      mtu: Math.min(mine.mtu, theirs.mtu),
      timeoutMs: this.options.lossTimeoutMs,
    });
    try {
      const { cables: found, failures } = await search.run(mine.ends, theirs.ends);
      const cables = await search.grow(found);
      failures.push(...found.filter((cable) => !cables.includes(cable)));
      if (cables.length === 0) {
        const reasons = [...new Set(failures.map(({ failure }) => failure))].slice(0, 3).join('; ');
        const fix = 'Check the cable, and run "farbuf doctor" on both Macs';
        throw noPath({
          reason: `no cable to it works (${reasons || 'none of its ports is in the subnet of one of ours'})`,
          fix,
        });
      }
      if (theirs.largest) this.#passed.set(setup.peer.name, search.sizes);
      const load = `${kibibytesOf(search.sizes.depth)} KiB in messages of ${kibibytesOf(search.sizes.messageFrames)} KiB`;
      for (const { ours, theirs: far } of cables) {
        this.#farEnds.set(ours.address, far.address);
        this.log.info(`thunderbolt: ${ours.name} is cabled to ${far.name} of ${setup.peer.name}, and passed ${load}`);
      }
      for (const { failure, proofs } of failures)
        if (proofs > 0) this.log.warn(`thunderbolt leaves a cable out: ${failure}`);
      const [socket] = await setup.sockets(1);
      return {
        type: 'message',
        socket: socket!,
        ...(theirs.largest && (await this.#creditPath(setup, cables, search.sizes))),
        queues: cables.map(({ queue }) => queue!.table),
        close: () => search.close(),
      };
    } catch (error) {
      await search.close();
      throw error;
    }
  }

  /**
   * Opens a TCP connection over the cable to carry flow-control credit. If that fails, credit must travel over the
   * slower network between the nodes, and this method returns an estimate of the resulting throughput limit.
   */
  async #creditPath(
    setup: LinkSetup,
    cables: Cable[],
    { depth }: Sizes,
  ): Promise<Pick<MessageLink, 'shortcut' | 'limit'>> {
    const { ours, theirs } = cables[0]!;
    const shortcut = await setup.socketBetween(ours.address, theirs.address, this.options.lossTimeoutMs / 2);
    if (shortcut) return { shortcut };
    const delayMs = (await timeRoundTrip(setup)) / 2;
    // Credit covers a quarter of the queue at a time. While it is in transit, the sender can fill the other quarters.
    const bytesPerSecond =
      cables.length * Math.min(CABLE_BYTES_PER_SECOND, (0.75 * depth * FRAME_BYTES * 1000) / delayMs);
    const reason =
      `its credit takes ${delayMs.toFixed(1)} ms to reach the peer, which holds ${kibibytesOf(depth)} KiB in flight ` +
      `to ${(bytesPerSecond / 1e9).toFixed(2)} GB/s`;
    const fix = `Allow TCP between ${ours.address} and ${theirs.address} in both firewalls, or give the nodes wired addresses`;
    return { limit: { bytesPerSecond, reason, fix } };
  }

  async #introduce(peer: string): Promise<z.infer<typeof hello>> {
    const ports = (await this.rdma?.ports()) ?? [];
    const ends = ports.flatMap(({ name, address }): End[] =>
      address ? [{ name, address, prefix: prefixOf(address), farEnd: this.#farEnds.get(address) }] : [],
    );
    const problem = ends.length > 0 ? undefined : this.rdma ? mainProblem(ports) : NO_LIBRARY;
    const largest = this.#passed.get(peer) ?? largestSizes(this.options);
    return { version: 1, ends, problem, ...fixedSizes(this.options), largest, mtu: this.options.mtu };
  }
}

function prefixOf(address: string): number | undefined {
  const cidr = Object.values(networkInterfaces())
    .flat()
    .find((it) => it?.address === address)?.cidr;
  return cidr ? Number(cidr.split('/')[1]) : undefined;
}

/** Returns the shortest of a few round trips, in ms. An `exchange` is half a round trip: both ends send at once. */
async function timeRoundTrip(setup: LinkSetup): Promise<number> {
  let shortest = Infinity;
  for (let i = 0; i < ROUND_TRIPS_TIMED; i++) {
    const started = performance.now();
    await setup.exchange(null);
    await setup.exchange(null);
    shortest = Math.min(shortest, performance.now() - started);
  }
  return shortest;
}

/** Picks the problem to report when no port is usable. An active port's problem is more useful than "is down". */
function mainProblem(ports: readonly Port[]): Refusal {
  return (ports.find(({ active }) => active) ?? ports[0])?.problem ?? NO_DEVICES;
}

function noPath({ reason, fix }: Refusal): FarbufError {
  return new FarbufError('NO_PATH', reason, { fix });
}
