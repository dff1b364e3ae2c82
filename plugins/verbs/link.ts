import {
  FarbufError,
  untilDrained,
  type Json,
  type KeptLocalKey,
  type LinkSetup,
  type MemoryRange,
  type Move,
  type NativeTable,
  type OneSidedLink,
  type Registration,
} from '../../plugin.js';
import { addon, type Job } from './addon.js';
import { release, releaseAll, type HeldRegistration } from './cache.js';
import type { Connection } from './connect.js';
import { explained } from './failures.js';
import { Granting } from './granting.js';
import { keptKey, localTable, parsed } from './keys.js';
import { cancelled, obtainAny, obtainEach, whilePinning } from './obtaining.js';
import { cutsOf, touched, type Cut } from './parts.js';
import { PeerKeys } from './peer-keys.js';
import { choose, placementOf, type Choice } from './placement.js';
import type { Nic } from './ports.js';
import { answers, question, type Nearness, type Question } from './questions.js';
import { Rails, type PumpedRail } from './rails.js';
import { summarize } from './registration.js';
import type { Resources } from './resources.js';
import { DISTANCES, placeOfNic } from './topology.js';

/** The rails chosen for copies between two kinds of memory. `ours` is the local kind, and `theirs` is the peer's. */
interface KindsChoice extends Choice {
  readonly number: number;
  readonly ours: string;
  readonly theirs: string;
}

/** The rails and local registrations that a copy needs before it can be posted. */
interface Prepared {
  readonly choice: KindsChoice;
  readonly rails: readonly PumpedRail[];
  readonly cuts: readonly Cut[];
  /** For each NIC, one registration per range in `cuts`, or undefined for a range that the copy does not touch. */
  readonly held: Map<Nic, (HeldRegistration | undefined)[]>;
}

const useOf = ({ op }: Move) => (op === 'write' ? 'source' : 'destination');
const releasePrepared = ({ held }: Prepared) => releaseAll([...held.values()].flat());

export class VerbsLink implements OneSidedLink {
  readonly type = 'one-sided';
  readonly poster: NativeTable;
  readonly #rails: Rails;
  readonly #granting: Granting;
  readonly #moves = new Set<Move>();
  readonly #keys = new WeakMap<object, PeerKeys>();
  readonly #choosing = new Map<string, Promise<KindsChoice>>();
  readonly #choices: KindsChoice[] = [];

  constructor(
    private readonly connection: Connection,
    private readonly setup: Pick<LinkSetup, 'ask' | 'peer'>,
    private readonly resources: Resources,
  ) {
    this.#rails = new Rails(connection, setup, resources.options, () => this.#moves.forEach((move) => move.progress()));
    this.#granting = new Granting(this.#rails, resources);
    this.poster = this.#rails.poster;
  }

  grant(...request: Parameters<Granting['grant']>) {
    return this.#granting.grant(...request);
  }

  async answer(asked: Json): Promise<Json> {
    const it = parsed(question, asked);
    if (it.about === 'rail') return this.#rails.answerRail(it);
    if (it.about === 'proof') return this.#rails.answerProof(it);
    return it.about === 'keys' ? this.#granting.answerKeys(it) : this.#granting.answerNearness(it);
  }

  async move(move: Move): Promise<Registration | undefined> {
    const { ranges, local, remote } = move;
    const writes = move.op === 'write';
    const keys = this.#keys.get(move.key as object) ?? new PeerKeys(move.key, this.#rails.paired);
    this.#keys.set(move.key as object, keys);
    const prepared = await whilePinning(move, this.#prepare(move, keys), releasePrepared);
    const { choice, rails, cuts, held } = prepared;
    try {
      const spans = cuts.map(({ range }) => range);
      const railKeys = rails.map(({ index, nic, theirs }) => ({
        rail: index,
        local: localTable(spans, held.get(nic)!),
        remote: keys.tableOn(theirs)!,
      }));
      await this.#run({ writes, localIsHost: ranges.every(({ memory }) => memory.cpu), local, remote, railKeys }, move);
      const registrations = [...held.values()].flat().filter((it) => it !== undefined);
      move.report({ remote: keys.registration, placement: placementOf(this.#rails, { ...choice, rails }, writes) });
      if (rails.length === choice.rails.length && registrations.every(({ withdrawals }) => withdrawals))
        move.keep?.(
          this.#keptRemoteKey(move, keys),
          ranges.map((range) => this.#keptLocalKey(move, range)),
        );
      return summarize(registrations);
    } finally {
      await releasePrepared(prepared);
    }
  }

  async close(): Promise<void> {
    await this.#rails.close();
    await this.#granting.close();
  }

  async #prepare(move: Move, keys: PeerKeys): Promise<Prepared> {
    const choice = await this.#choiceFor(move, keys);
    const ask = this.connection.peerAnswers ? (it: Question) => this.#ask(it) : undefined;
    const keyed = await keys.cover(choice.rails, move, ask);
    const cuts = cutsOf(move.ranges);
    const needed = new Set(cuts.length === move.ranges.length ? cuts : touched(cuts, move.local));
    const pin = async (nic: Nic, cut: Cut) => {
      if (move.signal.aborted) throw cancelled();
      return needed.has(cut) ? this.resources.cache.acquire(nic, cut, useOf(move)) : undefined;
    };
    const nics = keyed.map(({ nic }) => nic);
    const held = await obtainAny(nics, (nic) => obtainEach(cuts, (cut) => pin(nic, cut), release));
    return { choice, rails: keyed.filter(({ nic }) => held.has(nic)), cuts, held };
  }

  /**
   * Sends the peer a request. A STALE error can mean a closed link or a revoked share, so it is rethrown as PEER_LOST,
   * which makes the core find out the cause.
   */
  #ask(it: Question): Promise<Json> {
    return this.setup.ask(it).catch((error: FarbufError) => {
      throw error.code === 'STALE' ? new FarbufError('PEER_LOST', error.reason) : error;
    });
  }

  #choiceFor(move: Move, keys: PeerKeys): Promise<KindsChoice> {
    const name = JSON.stringify([move.ranges[0]?.memory.name, move.share.memory]);
    let choosing = this.#choosing.get(name);
    if (!choosing) {
      this.#choosing.set(name, (choosing = this.#choose(move, keys)));
      choosing.catch(() => this.#choosing.delete(name));
    }
    return choosing;
  }

  async #choose({ ranges, share }: Move, keys: PeerKeys): Promise<KindsChoice> {
    const { survey, peerAnswers } = this.connection;
    const { memory } = ranges[0] as MemoryRange;
    const ours = this.resources.nearness(survey, memory.busId);
    const theirs = await this.#peerNearness(share.id, keys);
    const chosen = await choose(this.#rails, ours, theirs, peerAnswers && this.resources.options.crossNics);
    const choice = { ...chosen, number: this.#choices.length, ours: memory.name, theirs: share.memory };
    this.#choices.push(choice);
    this.#followNics();
    return choice;
  }

  async #peerNearness(share: string, keys: PeerKeys): Promise<Nearness> {
    const { theirs, peerAnswers } = this.connection;
    // An older peer grants keys only on the ports nearest its memory. Rank its other ports so that none is chosen.
    if (!peerAnswers) return { ranks: theirs.map((_, port) => (keys.tableOn(port) ? 0 : 2 * DISTANCES.length)) };
    const complete = answers.nearness.refine(({ ranks }) => ranks.length === theirs.length);
    const { ranks, reason } = parsed(complete, await this.#ask({ about: 'nearness', share }));
    return { ranks, reason: reason && `at ${this.setup.peer.name}, ${reason}` };
  }

  /** Keeps the posting thread on the NUMA nodes of the NICs that it posts to. */
  #followNics(): void {
    const { machine } = this.resources;
    const nics = new Set(this.#choices.flatMap(({ rails }) => rails.map(({ nic }) => nic.name)));
    const nodes = new Set([...nics].map((name) => placeOfNic(machine, name)?.numaNode ?? -1));
    const cpus = nodes.has(-1) ? [] : [...nodes].flatMap((node) => machine.cpusOf(node));
    addon().runPumpOn(this.#rails.pump, Uint32Array.from(cpus));
  }

  async #run(job: Job, move: Move): Promise<void> {
    if (move.signal.aborted) throw cancelled();
    const { pump } = this.#rails;
    const { id, done } = addon().submit(pump, job);
    this.#moves.add(move);
    try {
      await untilDrained(move.signal, done, {
        cancel: () => addon().cancel(pump, id),
        sever: () => addon().sever(pump, 'a cancelled copy did not drain'),
      });
    } catch (error) {
      const { code } = error as FarbufError;
      throw code === 'ABORTED' ? cancelled() : explained(error, code);
    } finally {
      this.#moves.delete(move);
    }
  }

  /** Returns every rail chosen so far for copies that have memory of `kind` at the given end. */
  #railsFor(end: 'ours' | 'theirs', kind: string) {
    return this.#choices
      .filter((choice) => choice[end] === kind)
      .flatMap(({ number, rails }) => rails.map((rail) => ({ ...rail, choice: number })));
  }

  #keptRemoteKey({ share }: Move, keys: PeerKeys): BigUint64Array {
    const nothing = BigUint64Array.of(0n, 1n, 0n);
    const rails = this.#railsFor('theirs', share.memory);
    return keptKey(
      rails.map(({ choice, index, theirs }) => ({ choice, rail: index, table: keys.tableOn(theirs) ?? nothing })),
    );
  }

  #keptLocalKey(move: Move, { memory, allocation, size }: MemoryRange): KeptLocalKey {
    const rails = this.#railsFor('ours', memory.name);
    const byRail = rails.map(({ nic }) => this.resources.cache.resident(nic, allocation, useOf(move)));
    const tables = rails.map(({ choice, index }, at) => {
      const stretches = byRail[at]!.flatMap((it) => it.stretches);
      return { choice, rail: index, table: localTable([{ offset: 0, length: size }], [{ stretches }]) };
    });
    const parts = byRail.flat();
    return {
      words: keptKey(tables, size, memory.cpu),
      registration: summarize(parts),
      beforeEnd(withdraw) {
        for (const { withdrawals } of parts) withdrawals.add(withdraw);
        return () => parts.forEach(({ withdrawals }) => withdrawals.delete(withdraw));
      },
    };
  }
}
