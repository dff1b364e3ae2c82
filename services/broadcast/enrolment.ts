// Creates a draft on each node of a broadcast. A node that cannot be reached directly is reached through the others.
import {
  asFarbufError,
  CALLS,
  deadline,
  deferred,
  hasCode,
  ignore,
  type ArgsOf,
  type Cancellation,
  type ExposedView,
  type FarbufError,
  type PeerAccess,
} from '../../core/index.js';
import { Receiver } from './receiver.js';
import { Contact } from './relays.js';

/** When a node cannot be reached directly, this many of its neighbours in the URL's list are asked to relay to it. */
const RELAYS_TO_ASK = 16;
/** If a node has not answered after this long, other nodes try to reach it too. */
const OVERDUE_MS = 2000;

interface Target {
  readonly node: string;
  /** Set once the node has answered, or has failed in a way that a relay cannot fix. */
  settled?: boolean;
  receiver?: Receiver;
  /** Why no draft could be created on the node. */
  error?: FarbufError;
  /** How many attempts to reach the node are in progress. */
  looking: number;
  readonly asked: Set<Contact>;
  retried?: boolean;
  /** If the URL lists this node twice under different names, this is the other entry, which receives the bytes. */
  sameAs?: Target;
  /** True if the broadcast's destination on this node is the very share that is being broadcast. */
  isSource?: boolean;
}

const isOutOfReach = (error: unknown) => hasCode(error, 'PEER_LOST', 'TIMEOUT');

function errorOf({ sameAs, error, receiver }: Target): FarbufError | undefined {
  return sameAs ? errorOf(sameAs) : (error ?? receiver?.error);
}

export class Enrolment {
  /** Every draft that was created, including those on nodes that later failed. */
  readonly everyDraft: Receiver[] = [];
  /** Settles when the reconnection attempts that `lookAgain` started have ended. */
  searching = Promise.resolve();
  private readonly targets: Target[];
  private readonly targetOfInstance = new Map<string, Target>();
  private creating = 0;
  private change = deferred();

  constructor(
    nodes: readonly string[],
    private readonly draft: ArgsOf<typeof CALLS.create> & { into?: ReadonlyMap<string, string> },
    /** The broadcast's source if it is the whole of one peer's share, and otherwise undefined. */
    private readonly source: ExposedView | undefined,
    private readonly peers: PeerAccess,
    private readonly cancellation: Cancellation,
  ) {
    this.targets = nodes.map((node) => ({ node, looking: 0, asked: new Set() }));
  }

  receivers(): Receiver[] {
    return this.targets.flatMap(({ receiver }) => receiver ?? []);
  }

  failures(): { node: string; error: FarbufError }[] {
    return this.targets.flatMap((target) => {
      const error = errorOf(target);
      return error ? [{ node: target.node, error }] : [];
    });
  }

  /** The entries that need no delivery: duplicates of another entry, and the source's own node. */
  skipped(): { node: string; reason: string }[] {
    return this.targets
      .filter((target) => (target.sameAs || target.isSource) && !errorOf(target))
      .map(({ node, sameAs }) => ({
        node,
        reason: sameAs ? `it is the same node as ${sameAs.node}` : 'it is the source',
      }));
  }

  async begin(): Promise<void> {
    this.cancellation.check();
    for (const target of this.targets) {
      const reaching = this.peers.find(target.node).then((session) => Contact.direct(this.peers, session));
      void this.attempt(target, reaching, (error) => {
        target.error = asFarbufError(error, 'INTERNAL');
        target.settled = !isOutOfReach(error);
      });
    }
    await this.search();
  }

  /** Retries each lost node once, in the background. The node may be fine, if only its relay or link failed. */
  lookAgain(): void {
    this.searching = this.searching.then(async () => {
      const lost = this.targets.filter(({ receiver, retried }) => !retried && isOutOfReach(receiver?.error));
      for (const target of lost) {
        Object.assign(target, { error: target.receiver?.error, receiver: undefined, settled: false, retried: true });
        target.asked.clear();
      }
      if (lost.length > 0) await this.search();
    });
    this.searching.catch(ignore);
  }

  /** Asks the nodes reached so far to relay to the rest, until every node is reached or no attempt is left. */
  private async search(): Promise<void> {
    let overdue = false;
    const cancel = deadline(OVERDUE_MS, () => {
      overdue = true;
      this.change.resolve();
    });
    while (true) {
      this.change = deferred();
      for (const [index, target] of this.targets.entries())
        if (!target.settled && (target.error || overdue) && !this.cancellation.reason) this.askRelays(target, index);
      const missing = this.targets.some(({ settled, looking }) => !settled && looking > 0);
      if (this.creating === 0 && (!missing || this.cancellation.reason)) break;
      await (this.cancellation.reason
        ? this.change.promise
        : this.cancellation.race(this.change.promise).catch(ignore));
    }
    cancel();
    for (const target of this.targets) target.settled = true;
    this.cancellation.check();
  }

  private askRelays(target: Target, index: number): void {
    const relays: Contact[] = [];
    for (let distance = 1; distance < this.targets.length && relays.length < RELAYS_TO_ASK; distance++) {
      for (const { receiver } of [index - distance, index + distance].flatMap((at) => this.targets[at] ?? []))
        if (receiver && !receiver.error) relays.push(receiver.contact);
    }
    const reach = async (relay: Contact) =>
      relay.reach(
        await this.peers.withAddresses([target.node]),
        await this.peers.nameExpected(target.node),
        this.cancellation,
      );
    for (const relay of relays.filter((it) => !target.asked.has(it))) {
      target.asked.add(relay);
      void this.attempt(target, reach(relay), ignore);
    }
  }

  private async attempt(
    target: Target,
    reaching: Promise<Contact>,
    onFailure: (error: unknown) => void,
  ): Promise<void> {
    target.looking++;
    await reaching.then(
      (contact) => (target.settled ? undefined : this.enrol(target, contact)),
      (error) => (target.settled ? undefined : onFailure(error)),
    );
    target.looking--;
    this.change.resolve();
  }

  private async enrol(target: Target, contact: Contact): Promise<void> {
    const { instance } = contact.peer;
    Object.assign(target, { settled: true, error: undefined });
    // Skip this entry if it duplicates an earlier one, or if its destination is the share being broadcast.
    const first = this.targetOfInstance.get(instance) ?? target;
    if (first !== target && !first.sameAs) target.sameAs = first;
    target.isSource = this.isSourceOn(instance);
    if (target.sameAs || target.isSource) return;
    this.targetOfInstance.set(instance, target);
    this.creating++;
    try {
      const name = this.draft.into?.get(target.node);
      const share = await (name
        ? contact.call(CALLS.lookup, { name }, this.cancellation)
        : contact.call(CALLS.create, this.draft, this.cancellation));
      target.receiver = new Receiver(target.node, contact, share);
      this.everyDraft.push(target.receiver);
    } catch (error) {
      target.error = asFarbufError(error, 'INTERNAL');
    }
    this.creating--;
  }

  private isSourceOn(instance: string): boolean {
    if (instance !== this.source?.owner?.peer.instance) return false;
    const { name, memory } = this.source.share;
    return name === this.draft.name && memory === (this.draft.memory ?? memory);
  }
}
