// Runs rounds of copies among real nodes while injecting faults. The seed fixes the rounds and the order of the faults,
// but not their timing, so a run is not exactly repeatable.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { deferred, within } from '../../dist/core/waiting.js';
import { Cluster } from './cluster.js';
import { FAULTS } from './faults.js';
import { chooser, planRound } from './plan.js';

const ROUNDS_AT_ONCE = 6;
const FAULTS_AT_ONCE = 2;
/**
 * The pause between a round of copies and its last checks, which catch bytes that land after their copy has ended. Too
 * short a pause can miss a bug, but cannot make correct code fail.
 */
const LINGER_MS = 30;
const GPU_POOL = 32;

const count = (counts, key) => (counts[key] = (counts[key] ?? 0) + 1);

class Chaos {
  report = {
    operations: 0,
    faults: 0,
    compared: 0,
    compressed: 0,
    posted: 0,
    bytes: 0,
    succeeded: {},
    failed: {},
    faultKinds: {},
    takenBack: {},
  };
  #broken = deferred();
  #rounds = new Map();
  #lastRound = 0;
  #ended = false;

  constructor(options) {
    this.options = options;
    this.choose = chooser(options.seed);
    this.cluster = new Cluster({
      planted: options.planted,
      rdma: options.rdma,
      onBroken: (what) => this.#broken.reject(new Error(what)),
      onFenced: ({ id, index }) => this.#rounds.get(id)?.reuse(index),
    });
  }

  async run() {
    try {
      return await Promise.race([this.#allPhases(), this.#broken.promise]);
    } finally {
      this.#ended = true;
      await this.cluster.close();
    }
  }

  async #allPhases() {
    const { cluster, options, report } = this;
    await cluster.start(options.nodes);
    const before = cluster.members[0].holdings();
    const faultChoices = chooser(~options.seed);
    await Promise.all([
      ...Array.from({ length: ROUNDS_AT_ONCE }, () => this.#keepCopying()),
      ...Array.from({ length: FAULTS_AT_ONCE }, () => this.#keepBreaking(faultChoices)),
    ]);

    // Every region has been freed, so any memory still held is a leak. Descriptors and threads are checked below.
    const { leaks } = options;
    const noMemory = { mappings: 0, gpuAllocations: 0, gpuPool: GPU_POOL * (options.rdma ? 2 : 1) };
    await Promise.all(cluster.members.map((_, index) => cluster.expectHoldings(index, noMemory, leaks)));
    await Promise.all(cluster.members.slice(1).map((member) => member.kill()));
    // Node.js keeps a spare descriptor once it has accepted a connection. A NIC stays open after its first use, with
    // one descriptor for commands and one for events.
    const most = { descriptors: before.descriptors + 1, nicFiles: 2, threads: before.threads, rings: 0 };
    report.holdings = { before, after: await cluster.expectHoldings(0, most, leaks) };
    await this.#settles('close()', cluster.members[0].call('close'));
    return report;
  }

  get #over() {
    return this.#ended || this.options.signal?.aborted;
  }

  #settles(what, promise) {
    const { settleMs } = this.options;
    return within(settleMs, promise, () => assert.fail(`${what} did not settle within ${settleMs} ms`));
  }

  async #keepCopying() {
    const { report, options } = this;
    const { batch, largeOdds, rdma } = options;
    let retiring;
    while (!this.#over && (report.operations < options.operations || report.faults < options.faults)) {
      const round = { id: ++this.#lastRound, seed: this.choose.next(), batch, largeOdds, rdma };
      const retire = await this.#settles(`round ${JSON.stringify(round)}`, this.#play(round));
      const earlier = retiring;
      retiring = this.#settles(`the end of round ${JSON.stringify(round)}`, sleep(LINGER_MS).then(retire));
      retiring.catch(this.#broken.reject);
      await earlier;
    }
    await retiring;
  }

  async #keepBreaking(choose) {
    const { report, options } = this;
    const names = Object.keys(FAULTS);
    while (!this.#over && report.faults < options.faults) {
      await sleep(10);
      if (report.operations < ((report.faults + 0.5) * options.operations) / options.faults) continue;
      // Injects each kind of fault once, then picks at random. Restarts (`names[0]`) are slow, so they are made rare.
      const name = names[report.faults++] ?? choose.one(choose.chance(0.25) ? names : names.slice(1));
      count(report.faultKinds, name);
      await FAULTS[name](this.cluster, chooser(choose.next()));
      options.onProgress?.(report);
    }
  }

  /** Runs one round of copies. Returns a function that makes the round's last checks and frees its memory. */
  async #play(round) {
    const { cluster, report } = this;
    const { id } = round;
    const plan = planRound(round);
    const up = chooser(~round.seed)
      .shuffled([...cluster.members.keys()])
      .filter((index) => cluster.isUp(index));
    if (up.length < plan.parties.length) return () => {};
    const indices = up.slice(0, plan.parties.length);
    const parties = indices.map((index) => cluster.members[index]);
    const everyone = (call, ...args) => Promise.all(parties.map((member) => member.call(call, ...args)));
    const [initiator] = parties;

    const names = await Promise.all(parties.map((member, party) => member.call('prepare', round, party)));
    const urls = indices.map((index, party) => `${cluster.roads[indices[0]][index].url}/${names[party]}`);
    this.#rounds.set(id, { reuse: (index) => parties[plan.copies[index].to.party].call('reuse', id, index) });
    const found = await initiator.call('lookUp', id, urls.slice(1));
    const takeBack = found && plan.takeBack;
    const [outcomes = []] = found
      ? await Promise.all([initiator.call('run', id), takeBack && parties[takeBack.party].call('takeBack', id)])
      : [];
    this.#rounds.delete(id);

    const succeeded = [];
    for (const [index, { transport, codec, posted, code, reason }] of outcomes.entries()) {
      const undisturbed = !takeBack && parties.every(({ alive }) => alive);
      assert.ok(!(code === 'STALE' && undisturbed), `STALE, though nothing was taken back: ${reason}`);
      if (posted) report.posted++;
      count(code ? report.failed : report.succeeded, code ?? transport);
      if (code) continue;
      succeeded.push(index);
      if (codec) report.compressed++;
      report.bytes += plan.copies[index].size;
    }
    report.operations += outcomes.length;
    if (takeBack) count(report.takenBack, takeBack.how);
    await everyone('conclude', id, succeeded);

    return async () => {
      for (const compared of await everyone('retire', id, succeeded)) report.compared += compared ?? 0;
      if (id % 16 === 0) await initiator.call('useOldHandles');
    };
  }
}

/**
 * Runs until it has made `operations` copies and `faults` faults. Resolves with the counts, or rejects at the first
 * violated guarantee. `signal` ends the run early. `planted` names a bug from planted.js to inject into every node.
 * `rdma` sends most copies over NICs: 'model' uses the verbs stand-in, and 'soft-roce' uses a QEMU guest's devices.
 * The report's `posted` counts the RDMA copies that the engine posted without calling the TypeScript plugin.
 */
export function runChaos(options) {
  return new Chaos({ nodes: 4, batch: 96, largeOdds: 0.01, settleMs: 120_000, ...options }).run();
}
