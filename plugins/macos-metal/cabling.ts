// Finds the Thunderbolt cables between this Mac and a peer. It connects each candidate pair of ports and runs a
// self-test on it. Both nodes run the same steps on the same data, so they reach the same result.
import { setTimeout as sleep } from 'node:timers/promises';
import { FarbufError, messageOf, z, type LinkSetup } from '../../plugin.js';
import type { Queue, RdmaAddon } from './rdma.js';
import { larger, type Sizes } from './sizes.js';

/** A local or remote port with an address. */
export const end = z.object({
  name: z.string().max(64),
  address: z.ipv4(),
  /** The prefix length of the port's subnet. Older versions of farbuf do not send it. */
  prefix: z.int().min(0).max(32).optional(),
  /** The address last seen at the other end of this port's cable. */
  farEnd: z.ipv4().optional(),
});
export type End = z.infer<typeof end>;

const outcomes = z.array(
  z.object({ value: z.string().optional(), failure: z.string().optional(), passing: z.boolean().optional() }),
);

export interface QueueSettings {
  /** The queue sizes of the first self-test. A cable that fails at these sizes is not used. */
  readonly smallest: Sizes;
  readonly largest: Sizes;
  readonly mtu: number;
  readonly timeoutMs: number;
}

export interface Cable {
  readonly ours: End;
  readonly theirs: End;
  queue?: Queue;
  /** What the peer returned for this cable in the last step of the search, such as its queue's address. */
  peerResult?: string;
  failure?: string;
  /** Whether to retry: a port had no free queue pair, but another search or a closing link may soon free one. */
  portBusy?: boolean;
  proofs: number;
}

const PROOFS = 2;
// A self-test of larger queue sizes gets only this fraction of the timeout, since the link can work without them.
const GROWTH_PATIENCE = 1 / 8;
// How long a closing link may keep its queue pairs after its session has ended.
const CLOSING_LINKS_MS = 2000;

/** For each port, how many queue pairs the searches in progress are holding. */
const trials = new Map<string, number>();

const count = ({ ours }: Cable, by: number) => trials.set(ours.name, (trials.get(ours.name) ?? 0) + by);
const numberOf = (address: string) => address.split('.').reduce((sum, byte) => sum * 256 + Number(byte), 0);

function contradictsHint({ ours, theirs }: Cable): boolean {
  return (ours.farEnd ?? theirs.address) !== theirs.address || (theirs.farEnd ?? ours.address) !== ours.address;
}

const commonBits = ({ ours, theirs }: Cable) => Math.clz32(numberOf(ours.address) ^ numberOf(theirs.address));
const hasPrefixes = ({ ours, theirs }: Cable) => ours.prefix !== undefined && theirs.prefix !== undefined;

/** False for ports in different subnets. They are not tested, since cleanup after a failed test may panic the Mac. */
const mayBeCabled = (cable: Cable) =>
  !hasPrefixes(cable) || commonBits(cable) >= Math.min(cable.ours.prefix!, cable.theirs.prefix!);

/** Whether either address is link-local. All such addresses share one subnet, which says nothing about the cabling. */
const isGuess = (cable: Cable) =>
  hasPrefixes(cable) && [cable.ours, cable.theirs].some(({ address }) => address.startsWith('169.254.'));

/** Lists port pairs, likeliest first: the two ends of a cable tend to share a subnet. */
function candidates(ours: readonly End[], theirs: readonly End[], client: boolean): Cable[] {
  const pair = (a: End, b: End): Cable => ({ ours: client ? a : b, theirs: client ? b : a, proofs: 0 });
  const [first, second] = client ? [ours, theirs] : [theirs, ours];
  const nearness = (cable: Cable) => (contradictsHint(cable) ? -1 : cable.ours.farEnd ? 33 : commonBits(cable));
  const symmetric = (cable: Cable) =>
    Math.max(nearness(cable), nearness({ ...cable, ours: cable.theirs, theirs: cable.ours }));
  return first
    .flatMap((a) => second.filter((b) => b.address !== a.address).map((b) => pair(a, b)))
    .filter(mayBeCabled)
    .sort((a, b) => symmetric(b) - symmetric(a));
}

const shareAPort = (a: Cable, b: Cable) => a.ours === b.ours || a.theirs === b.theirs;

export class CableSearch {
  readonly #made = new Set<Queue>();
  readonly #began = performance.now();
  /** The largest queue sizes that have passed the self-test on every cable. */
  sizes: Sizes;

  constructor(
    private readonly addon: RdmaAddon,
    private readonly setup: LinkSetup,
    private readonly settings: QueueSettings,
  ) {
    this.sizes = settings.smallest;
  }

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
      if (cables.length > 0) left = left.filter((cable) => !contradictsHint(cable) && !isGuess(cable));
      if (round.some(({ portBusy }) => portBusy))
        await sleep(Math.random() * 100, undefined, { signal: this.setup.signal });
    }
    return { cables, failures };
  }

  /**
   * Raises `sizes` step by step, and returns the cables that still work. A failed self-test destroys a queue pair with
   * receives posted, which may panic the Mac. To keep failures few, each size stops growing at its first failure.
   */
  async grow(proven: Cable[]): Promise<Cable[]> {
    let cables = proven;
    let { largest } = this.settings;
    // Raise the queue depth first: it affects throughput more, and a long message needs a deep queue.
    for (const what of ['depth', 'messageFrames'] as const) {
      for (let next; cables.length > 0 && (next = larger(this.sizes, what, largest));) {
        const passed = await this.#prove(await this.#expect(cables, next), GROWTH_PATIENCE);
        if (passed.length === cables.length) {
          this.sizes = next;
          continue;
        }
        largest = { ...largest, [what]: this.sizes[what] };
        const spoiled = cables.filter((cable) => !passed.includes(cable));
        await Promise.all(spoiled.map(({ queue }) => this.#drop(queue!)));
        const kept = [...(await this.#prove(await this.#expect(passed, this.sizes))), ...(await this.#try(spoiled))];
        cables = cables.filter((cable) => kept.includes(cable));
      }
    }
    await Promise.all(proven.map((cable) => !cables.includes(cable) && cable.queue && this.#drop(cable.queue)));
    return cables;
  }

  async close(): Promise<void> {
    await Promise.all([...this.#made].map((queue) => this.#drop(queue)));
  }

  async #try(round: Cable[]): Promise<Cable[]> {
    const { addon } = this;
    const { largest, mtu, timeoutMs } = this.settings;
    for (const cable of round) {
      Object.assign(cable, { queue: undefined, failure: undefined, portBusy: false });
      count(cable, 1);
    }
    try {
      const made = await this.#step(round, async (cable) => {
        this.#made.add((cable.queue = await addon.makeQueue(cable.ours.name, largest.depth, mtu, timeoutMs)));
        return cable.queue.address.toString('base64');
      });
      const connected = await this.#expect(made, this.sizes, ({ queue, peerResult = '' }) =>
        addon.connect(queue!.handle, Buffer.from(peerResult, 'base64')),
      );
      for (const cable of round)
        cable.proofs = connected.includes(cable) ? cable.proofs + 1 : cable.portBusy ? cable.proofs : 0;
      const proven = await this.#prove(connected);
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

  #expect(cables: Cable[], { depth, messageFrames }: Sizes, first?: (cable: Cable) => Promise<void>): Promise<Cable[]> {
    return this.#step(cables, async (cable) => {
      await first?.(cable);
      await this.addon.expectProof(cable.queue!.handle, depth, messageFrames);
    });
  }

  #prove(cables: Cable[], patience = 1): Promise<Cable[]> {
    return this.#step(cables, async ({ queue, ours, theirs }) => {
      this.addon.sendProof(queue!.handle);
      const until = performance.now() + this.settings.timeoutMs * patience;
      for (let late = false; !this.addon.proven(queue!.handle); late = performance.now() > until) {
        if (late)
          throw new FarbufError('TIMEOUT', `test messages did not pass between ${ours.name} and ${theirs.address}`);
        await sleep(1, undefined, { signal: this.setup.signal });
      }
    });
  }

  async #drop(queue: Queue): Promise<void> {
    // Ignore errors. If the cable is unplugged, closing may fail and leak the queue's memory, but the search can go on.
    if (this.#made.delete(queue)) await this.addon.closeQueue(queue.handle).catch(() => {});
  }
}
