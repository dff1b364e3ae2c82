import { randomUUID } from 'node:crypto';
import { concat, runCopies, type Path, type PortFacts, type View } from '../../../core/index.js';
import type { FarbufNode } from '../../node.js';
import { mapEnds, poorPairings, surveyRoute, withLoad, type Ends, type Load } from './ends.js';
import { Payload } from './payload.js';
import { summarize, type Copy, type Window } from './windows.js';

export interface Workload {
  readonly op: 'read' | 'write';
  readonly size: number;
  /** The page size, if the workload copies shuffled pages. */
  readonly pageSize?: number;
  readonly depth: number;
  readonly memory: string;
  readonly remoteMemory: string;
  /** The transport that was asked for, if one was. */
  readonly transport?: string;
}

export interface Method {
  /** The total duration of a row's windows. */
  readonly seconds: number;
  readonly windows: number;
  /** The largest spread at which a row still counts as steady. */
  readonly tolerance: number;
  /** How often an unsteady row may be measured again, each time for twice as long. */
  readonly doublings: number;
  readonly ceiling: boolean;
  warn(text: string): void;
}

export interface Row extends Workload, Readonly<ReturnType<typeof summarize>> {
  /** Pages per second or, for contiguous copies, copies per second. */
  readonly messagesPerSecond: number;
  readonly unsteady: boolean;
  readonly verified: boolean;
  readonly path: Path;
  readonly ports: Ends<readonly PortFacts[]>;
  /** The CPU load at both ends. Null if the smoke run failed, so that nothing was timed. */
  readonly load: Ends<Load> | null;
  readonly ceilingBytesPerSecond: number | null;
}

// Smaller copies measure latency, so they get no bandwidth ceiling.
const SMALLEST_WITH_CEILING = 64 << 10;
const LARGEST_WORKING_SET = 4 * 2 ** 30;
const SMOKE_BYTES = 64 << 10;

export async function measure(node: FarbufNode, url: string, workload: Workload, method: Method): Promise<Row> {
  const { op, size, depth, memory, remoteMemory, transport, pageSize } = workload;
  // Copies in flight get buffers of their own, or they would warm each other's caches.
  const slots = Math.max(1, Math.min(depth, Math.floor(LARGEST_WORKING_SET / size)));
  const split = (whole: View) =>
    Array.from({ length: slots }, (_, slot) => shape(whole.slice(slot * size, size), pageSize));
  const directed = <T>(local: T, remote: T): [from: T, to: T] => (op === 'write' ? [local, remote] : [remote, local]);

  const ours = await node.alloc(slots * size, { memory });
  const theirs = await node.create(`${url}/bench-${randomUUID()}`, slots * size, { memory: remoteMemory });
  const local = split(ours);
  const [from, to] = directed(local, split(theirs));
  const copy = (lane: number) => node.copy(from[lane % slots] as View, to[lane % slots] as View, { transport });

  const smoke = (by?: string) => smokeRun(node, from[0] as View, to[0] as View, by);
  let { path, verified } = await smoke(transport);
  if (verified) {
    // The planner may choose another transport for the full size.
    const smoked = path.transport;
    ({ path } = await copy(0));
    if (path.transport !== smoked) ({ verified } = await smoke(path.transport));
  }
  const ports = mapEnds(await surveyRoute(node, url, path.transport, workload), (end) => end.ports);
  for (const pairing of poorPairings(ports)) method.warn(`${pairing}, so the figures measure that crossing`);

  let [windows, load]: [Window[], Row['load']] = [[], null];
  if (verified) {
    // Fill the source after the warm-up, so that only the timed copies can have moved the data that is verified.
    await runCopies(copy, depth, 200 * method.seconds);
    const payload = new Payload(node, slots * size);
    await payload.fill(concat(from));
    [windows, load] = await withLoad(node, url, () => timeWindows(copy, workload, method));
    verified = await payload.isIn(concat(to));
  } else {
    method.warn(`the smoke run over ${path.transport} delivered wrong bytes, so nothing was timed`);
  }

  let ceilingBytesPerSecond: number | null = null;
  const measurable = (await node.describe(url)).sameHost && node.memories.some(({ name }) => name === remoteMemory);
  if (method.ceiling && load && measurable && size >= SMALLEST_WITH_CEILING) {
    const twin = await node.alloc(slots * size, { memory: remoteMemory });
    await node.copy(ours, twin);
    const options = { remote: theirs, transport: path.transport, milliseconds: method.seconds * 1000 };
    ceilingBytesPerSecond = await node.ceiling(...directed(concat(local), concat(split(twin))), options);
    await twin.free();
  }
  await Promise.all([ours.free(), theirs.discard()]);

  const figures = summarize(windows, size);
  const messagesPerSecond = figures.bytesPerSecond / (pageSize ?? size);
  const unsteady = figures.spread > method.tolerance;
  return { ...workload, ...figures, messagesPerSecond, unsteady, verified, path, ports, load, ceilingBytesPerSecond };
}

/** Copies and checks the start of a view, so that a broken path gets no sustained traffic. */
async function smokeRun(node: FarbufNode, from: View, to: View, transport?: string) {
  const size = Math.min(from.size, SMOKE_BYTES);
  const payload = new Payload(node, size);
  await payload.fill(from.slice(0, size));
  const { path } = await node.copy(from.slice(0, size), to.slice(0, size), { transport });
  return { path, verified: await payload.isIn(to.slice(0, size)) };
}

async function timeWindows(copy: Copy, { depth, size }: Workload, method: Method): Promise<Window[]> {
  for (let doubled = 0; ; doubled++) {
    const seconds = (method.seconds * 2 ** doubled) / method.windows;
    const windows: Window[] = [];
    while (windows.length < method.windows) windows.push(await runCopies(copy, depth, 1000 * seconds));
    if (doubled === method.doublings || summarize(windows, size).spread <= method.tolerance) return windows;
  }
}

function shape(view: View, pageSize?: number): View {
  if (!pageSize) return view;
  const order = new Uint32Array(view.size / pageSize);
  for (let i = 0; i < order.length; i++) {
    const j = Math.floor(Math.random() * (i + 1));
    order[i] = order[j] as number;
    order[j] = i;
  }
  return view.pages(pageSize, order);
}
