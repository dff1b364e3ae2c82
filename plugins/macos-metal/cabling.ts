// Finds by trial which ports are cabled to which of a peer's. Both ends run the same steps on the same data.
import { setTimeout as sleep } from 'node:timers/promises';
import { FarbufError, messageOf, z, type LinkSetup } from '../../plugin.js';
import type { Queue, RdmaAddon } from './rdma.js';

/** A local or remote port with an address. `farEnd` is the address last seen at the other end of its cable. */
export const end = z.object({ name: z.string().max(64), address: z.ipv4(), farEnd: z.ipv4().optional() });
export type End = z.infer<typeof end>;

const outcomes = z.array(
  z.object({ value: z.string().optional(), failure: z.string().optional(), passing: z.boolean().optional() }),
);

export interface QueueSettings {
  readonly depth: number;
  readonly messageFrames: number;
  readonly mtu: number;
  readonly timeoutMs: number;
}

export interface Cable {
  readonly ours: End;
  readonly theirs: End;
  queue?: Queue;
  /** The peer's result from the last step. */
  peerResult?: string;
  failure?: string;
  /** The port is out of queue pairs, but other searches or closing links may soon free some, so retry. */
  portBusy?: boolean;
  proofs: number;
}

const PROOFS = 2;
// How long a closing link may keep its queue pairs after its session has ended.
const CLOSING_LINKS_MS = 2000;

/** For each port, how many queue pairs the searches in progress are holding. */
const trials = new Map<string, number>();

const count = ({ ours }: Cable, by: number) => trials.set(ours.name, (trials.get(ours.name) ?? 0) + by);
const numberOf = (address: string) => address.split('.').reduce((sum, byte) => sum * 256 + Number(byte), 0);

function contradictsHint({ ours, theirs }: Cable): boolean {
  return (ours.farEnd ?? theirs.address) !== theirs.address || (theirs.farEnd ?? ours.address) !== ours.address;
}

/** Lists port pairs, likeliest first: the two ends of a cable tend to share a subnet. */
function candidates(ours: readonly End[], theirs: readonly End[], client: boolean): Cable[] {
  const pair = (a: End, b: End): Cable => ({ ours: client ? a : b, theirs: client ? b : a, proofs: 0 });
  const [first, second] = client ? [ours, theirs] : [theirs, ours];
  const nearness = (cable: Cable) =>
    contradictsHint(cable)
      ? -1
      : cable.ours.farEnd
        ? 33
        : Math.clz32(numberOf(cable.ours.address) ^ numberOf(cable.theirs.address));
  const symmetric = (cable: Cable) =>
    Math.max(nearness(cable), nearness({ ...cable, ours: cable.theirs, theirs: cable.ours }));
  return first
    .flatMap((a) => second.filter((b) => b.address !== a.address).map((b) => pair(a, b)))
    .sort((a, b) => symmetric(b) - symmetric(a));
}

const shareAPort = (a: Cable, b: Cable) => a.ours === b.ours || a.theirs === b.theirs;

export class CableSearch {
  readonly #made = new Set<Queue>();
  readonly #began = performance.now();

  constructor(
    private readonly addon: RdmaAddon,
    private readonly setup: LinkSetup,
    private readonly settings: QueueSettings,
  ) {}

  /** Returns the cables that passed the self-test in both directions, and the pairs of ports that failed. */
  async run(ours: readonly End[], theirs: readonly End[]): Promise<{ cables: Cable[]; failures: Cable[] }> {
    const cables: Cable[] = [];
    const failures: Cable[] = [];
    for (let left = candidates(ours, theirs, this.setup.role === 'client'); left.length > 0;) {
      const round: Cable[] = [];
      for (const cable of left) {
        const due = !contradictsHint(cable) || contradictsHint(left[0]!);
        if (due && !round.some((other) => shareAPort(cable, other))) round.push(cable);
      }
      cables.push(...(await this.#try(round)));
      const failed = round.filter(
        ({ failure, portBusy, proofs }) => failure && !portBusy && (proofs === 0 || proofs === PROOFS),
      );
      failures.push(...failed);
      left = left.filter((cable) => !failed.includes(cable) && !cables.some((found) => shareAPort(cable, found)));
      if (cables.length > 0) left = left.filter((cable) => !contradictsHint(cable));
      if (round.some(({ portBusy }) => portBusy))
        await sleep(Math.random() * 100, undefined, { signal: this.setup.signal });
    }
    return { cables, failures };
  }

  async close(): Promise<void> {
    await Promise.all([...this.#made].map((queue) => this.#drop(queue)));
  }

  async #try(round: Cable[]): Promise<Cable[]> {
    const { addon } = this;
    const { depth, messageFrames, mtu, timeoutMs } = this.settings;
    for (const cable of round) {
      Object.assign(cable, { queue: undefined, failure: undefined, portBusy: false });
      count(cable, 1);
    }
    try {
      const made = await this.#step(round, async (cable) => {
        this.#made.add((cable.queue = await addon.makeQueue(cable.ours.name, depth, messageFrames, mtu, timeoutMs)));
        return cable.queue.address.toString('base64');
      });
      const connected = await this.#step(made, ({ queue, peerResult = '' }) =>
        addon.connect(queue!.handle, Buffer.from(peerResult, 'base64')),
      );
      for (const cable of round)
        cable.proofs = connected.includes(cable) ? cable.proofs + 1 : cable.portBusy ? cable.proofs : 0;
      const proven = await this.#step(connected, (cable) => this.#prove(cable));
      await Promise.all(round.map((cable) => cable.failure && cable.queue && this.#drop(cable.queue)));
      return proven;
    } finally {
      for (const cable of round) count(cable, -1);
    }
  }

  /** Runs `work` on each cable, exchanges results with the peer, and returns the cables that succeeded at both ends. */
  async #step(cables: Cable[], work: (cable: Cable) => Promise<string | void>): Promise<Cable[]> {
    const mine: z.infer<typeof outcomes> = await Promise.all(
      cables.map((cable) => {
        const contested = () => (trials.get(cable.ours.name) ?? 0) > 1;
        const worthRepeating = contested() || performance.now() - this.#began < CLOSING_LINKS_MS;
        return work(cable).then(
          (value) => ({ value: value ?? undefined }),
          (error: unknown) => {
            const busy = error instanceof FarbufError && error.code === 'LIMIT';
            return { failure: messageOf(error), passing: busy && (worthRepeating || contested()) };
          },
        );
      }),
    );
    const theirs = outcomes.length(cables.length).parse(await this.setup.exchange(mine));
    return cables.filter((cable, i) => {
      const [here, there] = [mine[i]!, theirs[i]!];
      cable.peerResult = there.value;
      cable.failure = here.failure ?? (there.failure && `on ${this.setup.peer.name}, ${there.failure}`);
      cable.portBusy = Boolean(here.passing || there.passing);
      return !cable.failure;
    });
  }

  async #prove({ queue, ours, theirs }: Cable): Promise<void> {
    const until = performance.now() + this.settings.timeoutMs;
    this.addon.sendProof(queue!.handle);
    for (let late = false; !this.addon.proven(queue!.handle); late = performance.now() > until) {
      if (late)
        throw new FarbufError('TIMEOUT', `test messages did not pass between ${ours.name} and ${theirs.address}`);
      await sleep(1, undefined, { signal: this.setup.signal });
    }
  }

  async #drop(queue: Queue): Promise<void> {
    // Ignore errors: a queue that cannot be destroyed, as when unplugged, leaks its memory but the search can go on.
    if (this.#made.delete(queue)) await this.addon.closeQueue(queue.handle).catch(() => {});
  }
}
