// A link's rails. The initial rails (`paired`) open with the link, and either end may add more later.
import { deferred, FarbufError, ignore, type Json, type LinkSetup, type NativeTable } from '../../plugin.js';
import { addon, type PumpHandle } from './addon.js';
import { Attempt, type Failure, type OpenRail } from './attempt.js';
import { closeRails, type Connection } from './connect.js';
import { parsed } from './keys.js';
import type { Options } from './options.js';
import type { End, PortOffer } from './pairing.js';
import { answers, type Question } from './questions.js';

const PROOF_MS = 10_000;

/** A rail that this end can post on. */
export interface PumpedRail extends OpenRail {
  /** The rail's index in the pump, which is the native thread that posts the link's requests. */
  readonly index: number;
}

function endIn(offers: readonly PortOffer[], named: Question<'rail'>['asker']): End {
  const port = offers[named.port];
  const gid = port?.gids.find(({ index }) => index === named.gid);
  if (port && gid) return { port, gid };
  throw new FarbufError('PROTOCOL', 'the peer named a port that was not offered');
}

export class Rails {
  readonly pump: PumpHandle;
  readonly poster: NativeTable;
  readonly paired: readonly PumpedRail[];
  readonly #all: OpenRail[];
  readonly #asked = new Map<string, Promise<PumpedRail | Failure>>();
  /** Rails being opened at the peer's request. An entry becomes null once the peer reports its test of the rail. */
  readonly #answered = new Map<string, Promise<Attempt> | null>();
  readonly #closing = new AbortController();
  readonly #closed = deferred<never>();

  constructor(
    readonly connection: Connection,
    private readonly setup: Pick<LinkSetup, 'ask' | 'peer'>,
    private readonly options: Options,
    progress: () => void,
  ) {
    this.#all = [...connection.rails];
    this.paired = connection.rails.map((rail, index) => ({ ...rail, index }));
    this.pump = addon().startPump(
      this.paired.map(({ handle }) => handle),
      progress,
    );
    this.poster = addon().posterTable(this.pump);
  }

  /** Returns a working rail on one of this end's ports. */
  on(port: number): OpenRail {
    const rail = this.#all.find(({ ours }) => ours === port);
    if (rail) return rail;
    throw new FarbufError('PROTOCOL', 'the peer named a port that has no rail');
  }

  /** Opens and tests a rail between two ports. The result, even a failure, is cached until the link closes. */
  join(ours: End, theirs: End): Promise<PumpedRail | Failure> {
    const name = `${ours.port.name} ${theirs.port.name}`;
    if (!this.#asked.has(name)) this.#asked.set(name, this.#open(ours, theirs));
    return this.#asked.get(name) as Promise<PumpedRail | Failure>;
  }

  async answerRail({ asker, answerer, address }: Question<'rail'>): Promise<Json> {
    const name = `${answerer.port} ${asker.port}`;
    if (this.#answered.has(name)) throw new FarbufError('PROTOCOL', 'the peer asked for one rail twice');
    const attempt = this.#attempt(endIn(this.connection.ours, answerer), endIn(this.connection.theirs, asker));
    const connect = () => attempt.create().then(() => attempt.connect(address));
    const opening = attempt.unlessFailed(connect).then(() => attempt);
    this.#answered.set(name, opening);
    await opening;
    return attempt.failure ? { failure: attempt.failure } : { address: attempt.address! };
  }

  async answerProof({ asker, answerer, passed }: Question<'proof'>): Promise<null> {
    await this.#settle(`${answerer.port} ${asker.port}`, passed);
    return null;
  }

  async close(): Promise<void> {
    this.#closing.abort(new FarbufError('CLOSED', 'the link was closed'));
    this.#closed.reject(this.#closing.signal.reason);
    await addon().stopPump(this.pump);
    await Promise.all([...this.#answered.keys()].map((name) => this.#settle(name, false)));
    await Promise.all([...this.#asked.values()].map((opening) => opening.catch(ignore)));
    await closeRails(this.#all);
  }

  #attempt(ours: End, theirs: End): Attempt {
    this.#closing.signal.throwIfAborted();
    return new Attempt(this.connection, this.options, ours, theirs);
  }

  async #settle(name: string, passed: boolean): Promise<void> {
    const opening = this.#answered.get(name);
    if (!opening) return;
    this.#answered.set(name, null);
    await this.#finish(await opening, passed);
  }

  async #finish(attempt: Attempt, passed: boolean): Promise<OpenRail | undefined> {
    const keep = passed && !attempt.failure && !this.#closing.signal.aborted;
    const rail = keep ? attempt.opened() : undefined;
    if (rail) this.#all.push(rail);
    await attempt.cleanUp(keep);
    return rail;
  }

  async #open(ours: End, theirs: End): Promise<PumpedRail | Failure> {
    const attempt = this.#attempt(ours, theirs);
    const named = (offers: readonly PortOffer[], { port, gid }: End) => ({
      port: offers.indexOf(port),
      gid: gid.index,
    });
    const ends = { asker: named(this.connection.ours, ours), answerer: named(this.connection.theirs, theirs) };
    let rail: OpenRail | undefined;
    let answered = false;
    try {
      await attempt.unlessFailed(() => attempt.create());
      if (!attempt.failure) await this.#prove(attempt, ends);
      answered = true;
    } finally {
      rail = await this.#finish(attempt, answered);
    }
    if (rail) return { ...rail, index: await addon().addRail(this.pump, rail.handle) };
    this.#closing.signal.throwIfAborted();
    return attempt.failure as Failure;
  }

  async #prove(attempt: Attempt, ends: Pick<Question<'rail'>, 'asker' | 'answerer'>): Promise<void> {
    const answer = parsed(answers.rail, await this.#ask({ about: 'rail', ...ends, address: attempt.address! }));
    if ('failure' in answer) {
      attempt.failAt(this.setup.peer.name, answer.failure);
    } else {
      const signal = AbortSignal.any([this.#closing.signal, AbortSignal.timeout(PROOF_MS)]);
      await attempt.unlessFailed(() => attempt.connect(answer.address));
      await attempt.unlessFailed(() => attempt.probe(answer.address, signal));
    }
    await this.#ask({ about: 'proof', ...ends, passed: !attempt.failure });
  }

  /** Sends the peer a request. Rejects as soon as the link closes, so that a frozen peer cannot delay `close`. */
  async #ask(question: Question): Promise<Json> {
    this.#closing.signal.throwIfAborted();
    return Promise.race([this.setup.ask(question), this.#closed.promise]);
  }
}
