// Makes every node write to every other. The bytes never pass through this process, and no share is published.
import { randomBytes, randomUUID } from 'node:crypto';
import { FarbufError, ignore, type Draft } from '../../../core/index.js';
import type { FarbufNode } from '../../node.js';
import { failureOf, type LinkReport, type NodeReport } from './report.js';

const LATENCY_BYTES = 8;
const DEPTH = 2;
const DISCARD_WAIT_MS = 1000;
const SEED_BYTES = 64 << 10;

export interface Method {
  /** The copy sizes to measure, in ascending order. */
  readonly sizes: readonly number[];
  /** How long to measure each size on each link. */
  readonly seconds: number;
  readonly memory: string;
  readonly transport?: string;
  readonly signal: AbortSignal;
  onLink?(done: number, total: number): void;
}

interface Buffers {
  /** The buffer that this node sends. Its bytes differ from every other node's. */
  readonly out: Draft;
  readonly in: Draft;
}

/** Yields every ordered pair once, in batches. The pairs in a batch share no machine, so they compete for no port. */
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

export async function measureLinks(
  node: FarbufNode,
  all: readonly NodeReport[],
  method: Method,
): Promise<LinkReport[]> {
  const drafts: Draft[] = [];
  const buffers = new Map(all.map((report) => [report, prepare(node, report, method, drafts)]));
  await Promise.allSettled(buffers.values());
  try {
    return await measurePairs(node, all, buffers, method);
  } finally {
    await Promise.all(drafts.map((draft) => draft.discard({ timeout: DISCARD_WAIT_MS }).catch(ignore)));
  }
}

async function measurePairs(
  node: FarbufNode,
  all: readonly NodeReport[],
  buffers: ReadonlyMap<NodeReport, Promise<Buffers>>,
  method: Method,
): Promise<LinkReport[]> {
  const links: LinkReport[] = [];
  for (const batch of schedule(all, ({ status }) => status?.machine)) {
    const measuring = batch.map(async ([from, to]): Promise<LinkReport> => {
      const ends = { from: from.name, to: to.name, marks: [] };
      try {
        const [sender, receiver] = (await Promise.all([buffers.get(from), buffers.get(to)])) as [Buffers, Buffers];
        return { ...ends, ...(await measureLink(node, sender.out, receiver.in, method)) };
      } catch (error) {
        method.signal.throwIfAborted();
        const { peer } = error as FarbufError;
        const failure = failureOf(error);
        return {
          ...ends,
          sizes: [],
          verified: false,
          error: { ...failure, message: `${peer ? `${peer}: ` : ''}${failure.message}` },
        };
      }
    });
    links.push(...(await Promise.all(measuring)));
    method.onLink?.(links.length, all.length * (all.length - 1));
  }
  const order = new Map(all.map(({ name }, index) => [name, index]));
  const rank = ({ from, to }: LinkReport) => (order.get(from) ?? 0) * all.length + (order.get(to) ?? 0);
  return links.sort((a, b) => rank(a) - rank(b));
}

/** Creates a node's two buffers, and adds them to `drafts`. */
async function prepare(
  node: FarbufNode,
  report: NodeReport,
  { sizes, memory, signal }: Method,
  drafts: Draft[],
): Promise<Buffers> {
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
