// Gets a draft on each node of a broadcast, by way of the others where this node has no route to it.
import type { Cancellation } from '../cancellation.js';
import { asFarbufError, hasCode, type FarbufError } from '../errors.js';
import type { PeerFinder } from '../peers/finder.js';
import type { Args } from '../peers/calls.js';
import type { RemoteShare } from '../shares/remote.js';
import { deadline, deferred, ignore } from '../waiting.js';
import { Receiver } from './receiver.js';
import type { Contact, Relays } from './relays.js';

/** How many nodes are asked to look for a missing one: those nearest to it in the list. */
const SCOUTS = 16;
/** A node that has not answered by now is looked for by the others too. */
const OVERDUE_MS = 2000;

interface Seat {
  readonly node: string;
  /** It has answered, or looking for it is of no use. */
  settled?: boolean;
  receiver?: Receiver;
  /** Why it has no draft. */
  error?: FarbufError;
  /** Attempts to reach it that have not ended. */
  looking: number;
  readonly asked: Set<Contact>;
  retried?: boolean;
  /** The seat that is the same node under another name, and gets the bytes. */
  twin?: Seat;
  /** Set if its share of this name is what is being copied. */
  isSource?: boolean;
}

const isOutOfReach = (error: unknown) => hasCode(error, 'PEER_LOST', 'TIMEOUT');

function errorOf({ twin, error, receiver }: Seat): FarbufError | undefined {
  return twin ? errorOf(twin) : (error ?? receiver?.error);
}

export class Enrolment {
  /** Also those that were given up. */
  readonly everyDraft: Receiver[] = [];
  /** Settles when `lookAgain` has found what it will. */
  searching = Promise.resolve();
  private readonly seats: Seat[];
  private readonly seatOfInstance = new Map<string, Seat>();
  private creating = 0;
  private change = deferred();

  constructor(
    nodes: readonly string[],
    private readonly draft: Args<'create'>,
    /** The peer's share, if the source is all of one. */
    private readonly source: RemoteShare | undefined,
    private readonly finder: PeerFinder,
    private readonly relays: Relays,
    private readonly cancellation: Cancellation,
  ) {
    this.seats = nodes.map((node) => ({ node, looking: 0, asked: new Set() }));
  }

  receivers(): Receiver[] {
    return this.seats.flatMap(({ receiver }) => receiver ?? []);
  }

  failures(): { node: string; error: FarbufError }[] {
    return this.seats.flatMap((seat) => {
      const error = errorOf(seat);
      return error ? [{ node: seat.node, error }] : [];
    });
  }

  /** The nodes that have the bytes without a delivery of their own. */
  skipped(): { node: string; reason: string }[] {
    return this.seats
      .filter((seat) => (seat.twin || seat.isSource) && !errorOf(seat))
      .map(({ node, twin }) => ({ node, reason: twin ? `it is the same node as ${twin.node}` : 'it is the source' }));
  }

  async begin(): Promise<void> {
    this.cancellation.check();
    for (const seat of this.seats) {
      const reaching = this.finder.find(seat.node).then((session) => this.relays.contact(session));
      void this.attempt(seat, reaching, (error) => {
        seat.error = asFarbufError(error, 'INTERNAL');
        seat.settled = !isOutOfReach(error);
      });
    }
    await this.search();
  }

  /**
   * A node that was lost on the way gets one more chance, since it may have been only its relay or its link.
   * The others go on meanwhile.
   */
  lookAgain(): void {
    this.searching = this.searching.then(async () => {
      const lost = this.seats.filter(({ receiver, retried }) => !retried && isOutOfReach(receiver?.error));
      for (const seat of lost) {
        Object.assign(seat, { error: seat.receiver?.error, receiver: undefined, settled: false, retried: true });
        seat.asked.clear();
      }
      if (lost.length > 0) await this.search();
    });
    this.searching.catch(ignore);
  }

  /** Each node that is found is at once asked about those still missing. */
  private async search(): Promise<void> {
    let overdue = false;
    const cancel = deadline(OVERDUE_MS, () => {
      overdue = true;
      this.change.resolve();
    });
    while (true) {
      this.change = deferred();
      for (const [index, seat] of this.seats.entries())
        if (!seat.settled && (seat.error || overdue) && !this.cancellation.reason) this.scout(seat, index);
      const missing = this.seats.some(({ settled, looking }) => !settled && looking > 0);
      if (this.creating === 0 && (!missing || this.cancellation.reason)) break;
      await (this.cancellation.reason
        ? this.change.promise
        : this.cancellation.race(this.change.promise).catch(ignore));
    }
    cancel();
    for (const seat of this.seats) seat.settled = true;
    this.cancellation.check();
  }

  private scout(seat: Seat, index: number): void {
    const scouts: Contact[] = [];
    for (let distance = 1; distance < this.seats.length && scouts.length < SCOUTS; distance++) {
      for (const { receiver } of [index - distance, index + distance].flatMap((at) => this.seats[at] ?? []))
        if (receiver && !receiver.error) scouts.push(receiver.contact);
    }
    const reach = async (scout: Contact) =>
      scout.reach(
        await this.finder.withAddresses([seat.node]),
        await this.finder.nameExpected(seat.node),
        this.cancellation,
      );
    for (const scout of scouts.filter((it) => !seat.asked.has(it))) {
      seat.asked.add(scout);
      void this.attempt(seat, reach(scout), ignore);
    }
  }

  private async attempt(seat: Seat, reaching: Promise<Contact>, onFailure: (error: unknown) => void): Promise<void> {
    seat.looking++;
    await reaching.then(
      (contact) => (seat.settled ? undefined : this.enrol(seat, contact)),
      (error) => (seat.settled ? undefined : onFailure(error)),
    );
    seat.looking--;
    this.change.resolve();
  }

  private async enrol(seat: Seat, contact: Contact): Promise<void> {
    const { instance } = contact.peer;
    Object.assign(seat, { settled: true, error: undefined });
    // Neither a node that was named twice, nor the share that is being copied, is written again.
    const first = this.seatOfInstance.get(instance) ?? seat;
    if (first !== seat && !first.twin) seat.twin = first;
    seat.isSource = this.isSourceOn(instance);
    if (seat.twin || seat.isSource) return;
    this.seatOfInstance.set(instance, seat);
    this.creating++;
    try {
      seat.receiver = new Receiver(seat.node, contact, await contact.call('create', this.draft, this.cancellation));
      this.everyDraft.push(seat.receiver);
    } catch (error) {
      seat.error = asFarbufError(error, 'INTERNAL');
    }
    this.creating--;
  }

  private isSourceOn(instance: string): boolean {
    if (instance !== this.source?.session.peer.instance) return false;
    const { name, memory } = this.source.facts;
    return name === this.draft.name && memory === (this.draft.memory ?? memory);
  }
}
