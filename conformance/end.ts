// One end of the copies under test. It runs in a child process, and the checks call its methods over IPC.
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { open, type CopyOptions, type FarbufNode, type OpenOptions, type Share, type View } from '../index.js';
import type { Move } from '../plugin.js';
import { Area, expectBytes, load, piecesOf, type AreaSpec } from './area.js';
import { GPU_CHECKS } from './checks/gpu.js';
import { MEMORY_CHECKS } from './checks/memory.js';
import type { Route } from './checks/route.js';
import { takeInventory } from './inventory.js';
import { expectSuccess, ensure, settled, Skip, type Outcome } from './outcome.js';
import { Probe } from './probe.js';
import { openOptions, select, type Selection } from './selection.js';
import { payloadSize, pieceCount, type State } from './shapes.js';

export type Op = 'read' | 'write';

/** Describes a copy to the process that will start it. */
export interface CopySpec {
  readonly op: Op;
  readonly transport: string;
  readonly local: AreaSpec;
  readonly url: string;
  readonly remote: AreaSpec;
  /** If true, whole regions are shared and the initiator selects the pieces. If false, only the pieces are shared. */
  readonly whole: boolean;
}

const VIOLATIONS = {
  write: (move: Move): Move => ({ ...move, op: 'write' }),
  beyond(move: Move): Move {
    const { local, remote } = move.runs();
    // Shift the remote range by 32 bytes, past the share's end. Each run is six numbers in the table: index 0 is its
    // offset, and indices 4 and 5 are its bounds.
    const table = remote.table.map((value, index) => value + ([0, 4, 5].includes(index % 6) ? 32 : 0));
    return {
      ...move,
      remote: move.remote.map((value, index) => value + (index % 2 ? 0 : 32)),
      runs: () => ({ local, remote: { ...remote, table } }),
    };
  },
};

const FLOOD_DEPTH = 4;

export class End {
  readonly #probe = new Probe();
  #node!: FarbufNode;
  #area?: Area;
  #share?: Share;
  #spec!: CopySpec;
  #remote: View[] = [];
  #flood?: { readonly aborter: AbortController; readonly outcomes: Promise<Outcome[]> };
  #notified: Promise<unknown>[] = [];

  select = select;

  async open(selection: Selection, overrides: OpenOptions) {
    await this.close();
    const node = (this.#node = await open({ ...(await openOptions(selection, this.#probe)), ...overrides }));
    node.on('notify', ({ data }) => {
      const looking = this.#area!.expect(data.toString() as State, 'when the notification arrived');
      this.#notified.push(looking.catch((error: unknown) => error));
    });
    return { name: node.name, address: node.address! };
  }

  inventory() {
    return takeInventory(this.#node, this.#probe);
  }

  async close(): Promise<void> {
    this.#area = undefined;
    await this.#node?.close();
  }

  declines(route: Route, bytes: number): boolean {
    return (['read', 'write'] as const).every((op) => this.#refusal(route, op, bytes, 1));
  }

  async checkLocally(sort: 'memory' | 'gpu', title: string, kind: string, light: boolean): Promise<void> {
    await (sort === 'gpu' ? GPU_CHECKS : MEMORY_CHECKS)[title]!({ node: this.#node, probe: this.#probe, kind, light });
  }

  /** Allocates and fills a new `Area` in place of the last one, shares it, and returns the share's URL. */
  async offer(spec: AreaSpec, state: State, { access, whole }: { access: Op; whole: boolean }): Promise<string> {
    const area = await this.#replace(spec, state);
    this.#share = await this.#node.share(whole ? area.regions : area.pieces, { access });
    return this.#share.url;
  }

  /** Allocates a new `Area` in place of the last one, and looks up the share that later copies read or write. */
  async prepareCopy(spec: CopySpec): Promise<void> {
    await this.#replace(spec.local, spec.op === 'write' ? 'source' : 'blank');
    const remote = await this.#node.lookup(spec.url);
    this.#remote = spec.whole ? piecesOf(spec.remote.shape, remote.parts) : [remote];
    this.#spec = spec;
  }

  fill(state: State): Promise<unknown> {
    return this.#area!.fill(state);
  }

  expect(state: State, when: string): Promise<void> {
    return this.#area!.expect(state, when);
  }

  /** Runs one copy, and returns its receipt or its error. */
  async attempt(options: CopyOptions = {}): Promise<Outcome> {
    const outcome = await settled(this.#copy(this.#area!.pieces, this.#remote, options));
    if (outcome.fault?.code === 'NO_PATH') this.#skipIfDeclined();
    return outcome;
  }

  /**
   * Runs a copy, and tests that it did not resolve too early. Right after a read, it checks the destination. Right
   * after a write, it overwrites the source, which would corrupt any bytes not yet sent.
   */
  async copy(options: CopyOptions = {}) {
    const area = this.#area!;
    const next =
      this.#spec.op === 'write' ? area.prepare('reused') : () => area.expect('landed', 'when the copy resolved');
    const receipt = expectSuccess(await this.attempt(options));
    await next();
    return receipt;
  }

  /** Splits the prepared copy into `count` equal copies, and runs them all at once. */
  async copyInSlices(count: number): Promise<void> {
    const [[local], [remote]] = [this.#area!.pieces, this.#remote] as [[View], [View]];
    const size = local.size / count;
    const slice = (view: View, index: number) => [view.slice(index * size, size)];
    const copies = Array.from({ length: count }, (_, index) => this.#copy(slice(local, index), slice(remote, index)));
    const outcomes = await Promise.all(copies.map(settled));
    if (outcomes.some(({ fault }) => fault?.code === 'NO_PATH')) this.#skipIfDeclined(size);
    outcomes.forEach(expectSuccess);
  }

  /** Runs a copy on a one-sided link, after altering the copy to do something that its RDMA key forbids. */
  async violateKey(how: keyof typeof VIOLATIONS): Promise<Outcome> {
    this.#probe.alter = VIOLATIONS[how];
    return this.attempt().finally(() => (this.#probe.alter = undefined));
  }

  /** Starts several loops that repeat the copy. Each stops on a failure, or runs one last copy after `endFlood`. */
  async startFlood(): Promise<void> {
    const aborter = new AbortController();
    const { pieces } = this.#area!;
    const repeat = async (): Promise<Outcome> => {
      while (true) {
        const last = aborter.signal.aborted || this.#flood?.aborter !== aborter;
        const outcome = await settled(this.#copy(pieces, this.#remote, { signal: aborter.signal }));
        if (outcome.fault || last) return outcome;
        await nextTurn();
      }
    };
    this.#flood = {
      aborter,
      outcomes: nextTurn().then(() => Promise.all(Array.from({ length: FLOOD_DEPTH }, repeat))),
    };
  }

  /** Ends `startFlood`'s loops, then fills the memory with `refill`. Returns the outcome of each loop's last copy. */
  async endFlood({ cancel = false, refill }: { cancel?: boolean; refill?: State } = {}): Promise<Outcome[]> {
    const { aborter, outcomes } = this.#flood!;
    const fill = refill && this.#area!.prepare(refill);
    this.#flood = undefined;
    if (cancel) aborter.abort();
    await outcomes;
    await fill?.();
    return outcomes;
  }

  /** Revokes the share, and immediately overwrites the memory. */
  async revoke(refill: State): Promise<void> {
    const fill = this.#area!.prepare(refill);
    await this.#share!.revoke();
    await fill();
  }

  /** Frees this end's regions and allocates identical ones, which are likely to reuse the same memory. */
  async reallocate(): Promise<void> {
    await this.#replace(this.#area!.spec, 'blank');
  }

  /** Counts the notifications since the last call. Throws if the memory held wrong bytes when one of them arrived. */
  async notifications(): Promise<number> {
    for (let tries = 0; tries < 1000 && this.#notified.length === 0; tries++) await sleep(10);
    await nextTurn();
    const faults = await Promise.all(this.#notified.splice(0));
    for (const fault of faults) if (fault) throw fault;
    return faults.length;
  }

  /** Creates and fills a draft on a peer, and checks that its name appears at the commit and not before. */
  async createAndCommit(peer: string, spec: AreaSpec): Promise<void> {
    const names = async () => (await this.#node.list(peer)).map(({ name }) => name);
    const { pieces } = await this.#replace({ ...spec, memory: 'host' }, 'source');
    const draft = await this.#node.create(`${peer}/created`, payloadSize(spec.shape), { memory: spec.memory });
    await this.#node.copy(pieces, draft, { verify: true });
    ensure((await names()).length === 0, 'the name appeared before the commit');
    await draft.commit();
    ensure((await names()).includes('created'), 'the name did not appear at the commit');
    await this.#node.remove(`${peer}/created`);
  }

  /** Maps a share, checks that the mapping shows the owner's bytes, and overwrites them with the `blank` pattern. */
  async clearThroughMapping(url: string, spec: AreaSpec): Promise<void> {
    const own = await this.#replace(spec, 'source');
    const mapped = await this.#node.map(url);
    expectBytes(await load(this.#node, mapped), await load(this.#node, own.regions[0]!), 'in the mapping');
    await own.fill('blank');
    await this.#node.copy(own.regions, mapped);
    await mapped.free();
  }

  /** Measures this process's idle CPU use, as a fraction of one core. */
  async idleLoad(milliseconds: number): Promise<number> {
    const before = process.cpuUsage();
    await sleep(milliseconds);
    const { user, system } = process.cpuUsage(before);
    return (user + system) / 1000 / milliseconds;
  }

  async #replace(spec: AreaSpec, state: State): Promise<Area> {
    await this.#area?.free();
    return (this.#area = await Area.make(this.#node, spec, state));
  }

  #copy(local: View[], remote: View[], options: CopyOptions = {}) {
    const { op, transport } = this.#spec;
    const [from, to] = op === 'write' ? [local, remote] : [remote, local];
    return this.#node.copy(from, to, { transport, ...options });
  }

  /** Call this after a NO_PATH error. Throws `Skip` if the transport's `refuse` hook declines this copy. */
  #skipIfDeclined(bytes = payloadSize(this.#spec.local.shape)): void {
    const { op, transport, local, remote } = this.#spec;
    const [source, destination] = op === 'write' ? [local.memory, remote.memory] : [remote.memory, local.memory];
    const pieces = Math.max(pieceCount(local.shape), pieceCount(remote.shape));
    const refusal = this.#refusal({ transport, source, destination }, op, bytes, pieces);
    if (!refusal) return;
    ensure(refusal.reason && refusal.fix, 'a refusal must have a reason and a fix');
    throw new Skip(`${transport} declines it: ${refusal.reason}`);
  }

  #refusal(route: Route, op: Op, bytes: number, pieces: number) {
    const kind = (memory: string) => this.#node.memories.find(({ name }) => name === memory)!;
    const [source, destination] = [kind(route.source), kind(route.destination)];
    const transport = this.#probe.transports.find(({ name }) => name === route.transport)!;
    return transport.refuse?.({ peer: { name: 'peer', sameHost: true }, op, source, destination, bytes, pieces });
  }
}
