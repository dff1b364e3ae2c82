import {
  FarbufError,
  z,
  type Link,
  type LinkSetup,
  type Logger,
  type Refusal,
  type Route,
  type Transport,
} from '../../plugin.js';
import { CableSearch, end, type End, type QueueSettings } from './cabling.js';
import { FRAME_BYTES, type Options } from './options.js';
import { NO_DEVICES, NO_LIBRARY, type Port, type Rdma } from './rdma.js';

const hello = z.object({
  version: z.literal(1),
  ends: z.array(end).max(16),
  problem: z.object({ reason: z.string(), fix: z.string() }).optional(),
  depth: z.int().min(4),
  messageFrames: z.int().min(1),
  mtu: z.literal([1024, 2048, 4096]),
});

/** Apple's RDMA, which only sends and receives, on every cable between two Macs. */
export class Thunderbolt implements Transport {
  readonly name = 'thunderbolt';
  readonly capabilities = { sort: 'message', scope: 'network', bytesPerSecond: 9e9 } as const;
  /** The last known far end of each local address. Only a hint, since cables get moved. */
  readonly #farEnds = new Map<string, string>();

  constructor(
    private readonly rdma: Rdma | undefined,
    private readonly options: Options,
    private readonly log: Logger,
  ) {}

  refuse({ peer }: Route): Refusal | undefined {
    if (!this.rdma) return NO_LIBRARY;
    if (!peer.sameHost || this.options.loopedCable) return undefined;
    return {
      reason: 'both processes are on one Mac',
      fix: 'Set the option loopedCable if a cable joins two of its ports',
    };
  }

  async connect(setup: LinkSetup): Promise<Link> {
    const mine = await this.#introduce();
    const theirs = hello.safeParse(await setup.exchange(mine)).data;
    if (!theirs)
      throw new FarbufError('PROTOCOL', 'its thunderbolt is of another version', {
        fix: 'Run one farbuf on both Macs',
      });
    if (mine.problem || !this.rdma) throw noPath(mine.problem ?? NO_LIBRARY);
    if (theirs.problem) throw noPath({ ...theirs.problem, reason: `on ${setup.peer.name}, ${theirs.problem.reason}` });

    const settings: QueueSettings = {
      depth: Math.min(mine.depth, theirs.depth),
      messageFrames: Math.min(mine.messageFrames, theirs.messageFrames),
      mtu: Math.min(mine.mtu, theirs.mtu),
      timeoutMs: this.options.lossTimeoutMs,
    };
    const search = new CableSearch(this.rdma.addon, setup, settings);
    try {
      const { cables, failures } = await search.run(mine.ends, theirs.ends);
      if (cables.length === 0) {
        const reasons = [...new Set(failures.map(({ failure }) => failure))].slice(0, 3).join('; ');
        const fix = 'Check the cable, and run "farbuf doctor" on both Macs';
        throw noPath({ reason: `no cable to it works (${reasons || 'its ports are the same as ours'})`, fix });
      }
      for (const { ours, theirs: far } of cables) {
        this.#farEnds.set(ours.address, far.address);
        this.log.info(`thunderbolt: ${ours.name} is cabled to ${far.name} of ${setup.peer.name}`);
      }
      for (const { failure, proofs } of failures)
        if (proofs > 0) this.log.warn(`thunderbolt leaves a cable out: ${failure}`);
      const [socket] = await setup.sockets(1);
      return {
        type: 'message',
        socket: socket!,
        queues: cables.map(({ queue }) => queue!.table),
        close: () => search.close(),
      };
    } catch (error) {
      await search.close();
      throw error;
    }
  }

  async #introduce(): Promise<z.infer<typeof hello>> {
    const ports = (await this.rdma?.ports()) ?? [];
    const ends = ports.flatMap(({ name, address }): End[] =>
      address ? [{ name, address, farEnd: this.#farEnds.get(address) }] : [],
    );
    const frames = (kibibytes: number) => (kibibytes << 10) / FRAME_BYTES;
    const { inFlightKiB, messageKiB, mtu } = this.options;
    const problem = ends.length > 0 ? undefined : this.rdma ? mainProblem(ports) : NO_LIBRARY;
    return { version: 1, ends, problem, depth: frames(inFlightKiB), messageFrames: frames(messageKiB), mtu };
  }
}

/** Prefers the problem of a port that has a cable, which is more useful than "is down". */
function mainProblem(ports: readonly Port[]): Refusal {
  return (ports.find(({ active }) => active) ?? ports[0])?.problem ?? NO_DEVICES;
}

function noPath({ reason, fix }: Refusal): FarbufError {
  return new FarbufError('NO_PATH', reason, { fix });
}
