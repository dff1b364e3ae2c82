// Times writes from every node to every other. The buffers are drafts, so no name appears on any node.
import { randomBytes, randomUUID } from 'node:crypto';
import { FarbufError, ignore, type Draft } from '../../../core/index.js';
import type { FarbufNode } from '../../node.js';
import { failureOf, type LinkReport, type NodeReport, type PairReport } from './report.js';

const LATENCY_BYTES = 8;
const DEPTH = 2;
const DISCARD_WAIT_MS = 1000;
const SEED_BYTES = 64 << 10;

export interface Method {
  /** The copy sizes to measure, in ascending order. */
  readonly sizes: readonly number[];
  /** How long to measure each size on each link. */
  readonly seconds: number;
  readonly transport?: string;
  readonly signal: AbortSignal;
  onLink?(done: number, total: number): void;
}

interface Buffers {
  /** The buffer that this end sends. It holds random bytes, so one sender's data cannot pass for another's. */
  readonly out: Draft;
  readonly in: Draft;
}

/** Yields every ordered pair of nodes once, in batches. Pairs in a batch share no machine, and so share no NIC. */
export function* schedule<T>(all: readonly T[], machineOf: (node: T) => unknown): Generator<[T, T][]> {
  for (let offset = 1; offset < all.length; offset++) {
    let left = all.map((from, index): [T, T] => [from, all[(index + offset) % all.length] as T]);
    while (left.length > 0) {
      const busy = new Set<unknown>();
      const batch = left.filter((pair) => {
        const machines = pair.map(machineOf);
        return !machines.some((machine) => busy.has(machine)) && machines.map((machine) => busy.add(machine));
      });
      left = left.filter((pair) => !batch.includes(pair));
      yield batch;
    }
  }
}

/** One kind of memory on one node. */
interface End {
  readonly report: NodeReport;
  readonly memory: string;
}

export async function measureLinks(
  node: FarbufNode,
  all: readonly NodeReport[],
  memory: string,
  method: Method,
): Promise<LinkReport[]> {
  const ends = all.map((report) => ({ report, memory }));
  const links = await measureBatches(node, ends, [...schedule(ends, ({ report }) => report.status?.machine)], method);
  const order = new Map(all.map(({ name }, index) => [name, index]));
  const rank = ({ from, to }: LinkReport) => (order.get(from) ?? 0) * all.length + (order.get(to) ?? 0);
  return links.sort((a, b) => rank(a) - rank(b));
}

/** Measures writes both ways between two nodes. Each pairing of their memories (GPUs and host) is measured in turn. */
export async function measurePairs(
  node: FarbufNode,
  both: readonly NodeReport[],
  method: Method,
): Promise<PairReport[]> {
  const ends = both.flatMap((report) => {
    // Skip GPUs whose free space (`room`) is null. Only one process at a time can use such a GPU. A test copy would
    // lock the GPU, and might have to boot it.
    const usable = (kind: string) => report.status?.memories.some(({ name, room }) => name === kind && room !== null);
    const gpus = report.status?.gpus.map(({ kind }) => kind).filter(usable) ?? [];
    return [...gpus, 'host'].map((memory) => ({ report, memory }));
  });
  const pairs = ends.flatMap((from) =>
    ends.filter((to) => to.report !== from.report).map((to): [End, End] => [from, to]),
  );
  const oneAtATime = pairs.map((pair) => [pair]);
  const links = await measureBatches(node, ends, oneAtATime, method);
  return pairs.map(([from, to], at) => ({ ...links[at]!, fromMemory: from.memory, toMemory: to.memory }));
}

async function measureBatches(
  node: FarbufNode,
  ends: readonly End[],
  batches: readonly [End, End][][],
  method: Method,
): Promise<LinkReport[]> {
  const drafts: Draft[] = [];
  const buffers = new Map(ends.map((end) => [end, prepare(node, end, method, drafts)]));
  await Promise.allSettled(buffers.values());
  const measure = async ([from, to]: [End, End]): Promise<LinkReport> => {
    const named = { from: from.report.name, to: to.report.name, marks: [] };
    try {
      const [sender, receiver] = (await Promise.all([buffers.get(from), buffers.get(to)])) as [Buffers, Buffers];
      return { ...named, ...(await measureLink(node, sender.out, receiver.in, method)) };
    } catch (error) {
      method.signal.throwIfAborted();
      const { peer } = error as FarbufError;
      const failure = failureOf(error);
      const message = `${peer ? `${peer}: ` : ''}${failure.message}`;
      return { ...named, sizes: [], verified: false, error: { ...failure, message } };
    }
  };
  const total = batches.flat().length;
  const links: LinkReport[] = [];
  try {
    for (const batch of batches) {
      links.push(...(await Promise.all(batch.map(measure))));
      method.onLink?.(links.length, total);
    }
    return links;
  } finally {
    await Promise.all(drafts.map((draft) => draft.discard({ timeout: DISCARD_WAIT_MS }).catch(ignore)));
  }
}

/** Creates one end's send and receive buffers, and adds them to `drafts` for the caller to discard. */
async function prepare(node: FarbufNode, { report, memory }: End, method: Method, drafts: Draft[]): Promise<Buffers> {
  const { sizes, signal } = method;
  const size = Math.max(LATENCY_BYTES, ...sizes);
  const create = async () => {
    const draft = await node.create(`far://${report.node}/cluster-${randomUUID()}`, size, { memory, signal });
    drafts.push(draft);
    return draft;
  };
  const buffers = { out: await create(), in: await create() };
  const seed = node.wrap(Uint8Array.from(randomBytes(Math.min(size, SEED_BYTES))));
  await node.copy(seed, buffers.out.slice(0, seed.size), { signal });
  for (let filled = seed.size; filled < size; filled *= 2) {
    const length = Math.min(filled, size - filled);
    await node.copy(buffers.out.slice(0, length), buffers.out.slice(filled, length), { signal });
  }
  await seed.free();
  return buffers;
}

async function measureLink(node: FarbufNode, from: Draft, to: Draft, { sizes, seconds, transport, signal }: Method) {
  const time = (size: number, depth: number, milliseconds = seconds * 1000) =>
    node.time(from.slice(0, size), to.slice(0, size), { milliseconds, depth, transport, signal });
  await time(LATENCY_BYTES, 1, 0); // opens the link
  const { p50Us, p99Us, path: first } = await time(LATENCY_BYTES, 1);
  let path = first;
  const rates = [];
  for (const size of sizes) {
    const timing = await time(size, DEPTH);
    rates.push({ size, bytesPerSecond: (timing.copies * size) / timing.seconds });
    path = timing.path;
  }
  if (!(await node.equal(from, to, { signal })))
    throw new FarbufError('CHECKSUM', 'the bytes arrived wrong', { fix: 'Run "farbuf plugin test" on both nodes' });
  return { path, bytesPerSecond: rates.at(-1)?.bytesPerSecond, p50Us, p99Us, sizes: rates, verified: true };
}
