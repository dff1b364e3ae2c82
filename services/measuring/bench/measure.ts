import { randomUUID } from 'node:crypto';
import { hasCode, runCopies, type Path, type PortFacts, type View } from '../../../core/index.js';
import type { FarbufNode } from '../../node.js';
import { mapEnds, meanLoad, poorPairings, surveyRoute, withLoad, type Ends, type Load } from './ends.js';
import { Payload } from './payload.js';
import { fixedCopies, freshRequests, bytesFor } from './traffic.js';
import { summarize, type Window } from './windows.js';

export interface Workload {
  readonly op: 'read' | 'write';
  readonly size: number;
  /** The page size, if the workload copies shuffled pages. */
  readonly pageSize?: number;
  /** If set, each copy mimics a KV cache transfer of this many layers. It moves random pages and notifies the peer. */
  readonly layers?: number;
  readonly depth: number;
  readonly memory: string;
  readonly remoteMemory: string;
  /** The transport to force. If it is unset, the planner chooses. */
  readonly transport?: string;
}

export interface Method {
  /** How long each workload is timed in all. The time is split into `windows` equal parts. */
  readonly seconds: number;
  readonly windows: number;
  /** A result is unsteady if the rates of its timing windows have a relative standard deviation above this. */
  readonly tolerance: number;
  /** How many times an unsteady workload may be measured again, each time for twice as long. */
  readonly doublings: number;
  readonly ceiling: boolean;
  readonly data?: Buffer;
  warn(text: string): void;
}

export interface Row extends Workload, Readonly<ReturnType<typeof summarize>> {
  /** Pages per second or, for contiguous copies, copies per second. */
  readonly messagesPerSecond: number;
  /** The compression ratio: payload bytes divided by bytes on the wire. */
  readonly compression: number;
  readonly unsteady: boolean;
  readonly verified: boolean;
  readonly path: Path;
  readonly ports: Ends<readonly PortFacts[]>;
  /** The CPU load at both ends. Null if the first test copy delivered wrong bytes, so that nothing was timed. */
  readonly load: Ends<Load> | null;
  readonly ceilingBytesPerSecond: number | null;
}

// Copies below this size measure latency, so they are not compared with the hardware's raw bandwidth.
const SMALLEST_WITH_CEILING = 64 << 10;
/** Workloads are measured in interleaved groups, whose buffers together take at most this many bytes. */
const INTERLEAVED_BYTES = 2 * 2 ** 30;
const SMOKE_BYTES = 64 << 10;

export async function measure(node: FarbufNode, url: string, workload: Workload, method: Method): Promise<Row> {
  return (await measureRows(node, url, [workload], method))[0] as Row;
}

/** Times the workloads round-robin, one timing window each, so that a temporary slowdown affects them all alike. */
export async function measureRows(
  node: FarbufNode,
  url: string,
  workloads: readonly Workload[],
  method: Method,
): Promise<Row[]> {
  const rows: Row[] = [];
  while (rows.length < workloads.length) {
    const group: Trial[] = [];
    let bytes = 0;
    for (const workload of workloads.slice(rows.length)) {
      bytes += bytesFor(workload);
      if (group.length > 0 && bytes > INTERLEAVED_BYTES) break;
      try {
        group.push(await prepare(node, url, workload, method));
      } catch (error) {
        if (group.length === 0 || !hasCode(error, 'LIMIT', 'OUT_OF_MEMORY')) throw error;
        break;
      }
    }
    let unsteady = group;
    for (let doubled = 0; doubled <= method.doublings; doubled++) {
      for (const trial of unsteady) trial.windows.length = 0;
      for (let turn = 0; turn < method.windows; turn++)
        for (const trial of unsteady) await trial.timeWindow((method.seconds * 2 ** doubled) / method.windows);
      unsteady = unsteady.filter(({ windows }) => summarize(windows, 1).spread > method.tolerance);
    }
    for (const trial of group) rows.push(await trial.finish());
  }
  return rows;
}

type Trial = Awaited<ReturnType<typeof prepare>>;

/** Allocates a workload's buffers, checks that a test copy arrives intact, and warms the link up. */
async function prepare(node: FarbufNode, url: string, workload: Workload, method: Method) {
  const { op, size, depth, memory, remoteMemory, transport, pageSize } = workload;
  const directed = <T>(local: T, remote: T): [from: T, to: T] => (op === 'write' ? [local, remote] : [remote, local]);
  const bytes = bytesFor(workload);
  const ours = await node.alloc(bytes, { memory });
  const theirs = await node
    .create(`${url}/bench-${randomUUID()}`, bytes, { memory: remoteMemory })
    .catch((error) => ours.free().then(() => Promise.reject(error)));
  const trafficBetween = (local: View, remote: View) =>
    (workload.layers ? freshRequests : fixedCopies)(node, workload, ...directed(local, remote));
  const traffic = trafficBetween(ours, theirs);

  const smoke = (by?: string) => smokeRun(node, traffic.from.slice(0, size), traffic.to.slice(0, size), by);
  let { path, verified } = await smoke(transport);
  if (verified) {
    // The planner may choose another transport for the full size. If it does, test that transport too.
    const smoked = path.transport;
    ({ path } = await traffic.copy(0));
    if (path.transport !== smoked) ({ verified } = await smoke(path.transport));
  }
  const ports = mapEnds(await surveyRoute(node, url, path.transport, workload), (end) => end.ports);
  for (const pairing of poorPairings(ports)) method.warn(`${pairing}, so the figures measure that crossing`);

  const payload = new Payload(node, bytes, method.data);
  if (verified) {
    // Put the payload in the source only after the warm-up, so that only a timed copy can bring it to the destination.
    if (method.data) await payload.fill(traffic.from, 1);
    await runCopies(traffic.copy, depth, 200 * method.seconds);
    await payload.fill(traffic.from);
    traffic.restart?.();
    // Do not report the codec that the untimed test copies used. They may have moved zeros, which always compress.
    path = { ...path, codec: null };
  } else {
    method.warn(`the smoke run over ${path.transport} delivered wrong bytes, so nothing was timed`);
  }

  const windows: Window[] = [];
  const loads: Ends<Load>[] = [];
  const counted = { bytes: 0, wireBytes: 0 };
  const countedCopy = async (lane: number) => {
    const receipt = await traffic.copy(lane);
    counted.bytes += receipt.bytes;
    counted.wireBytes += receipt.wireBytes;
    if (receipt.path.codec) path = receipt.path;
  };

  async function baseline(): Promise<number | null> {
    if (!(await node.describe(url)).sameHost || !node.memories.some(({ name }) => name === remoteMemory)) return null;
    const twin = await node.alloc(bytes, { memory: remoteMemory });
    await node.copy(ours, twin);
    const { from, to } = trafficBetween(ours, twin);
    const options = { remote: theirs, transport: path.transport, milliseconds: method.seconds * 1000 };
    return node.ceiling(from, to, options).finally(() => twin.free());
  }

  return {
    windows,
    async timeWindow(seconds: number): Promise<void> {
      if (!verified) return;
      const [window, load] = await withLoad(node, url, () => runCopies(countedCopy, depth, 1000 * seconds));
      windows.push(window);
      loads.push(load);
    },
    async finish(): Promise<Row> {
      const load = verified ? meanLoad(loads.slice(-windows.length)) : null;
      if (verified) await traffic.copyTheRest?.();
      verified &&= await payload.isIn(traffic.to);
      const hasBaseline = method.ceiling && load && size >= SMALLEST_WITH_CEILING && !workload.layers;
      const ceilingBytesPerSecond = hasBaseline ? await baseline() : null;
      await Promise.all([ours.free(), theirs.discard()]);

      const figures = summarize(windows, size);
      const messagesPerSecond = figures.bytesPerSecond / (pageSize ?? size);
      const unsteady = figures.spread > method.tolerance;
      return {
        ...workload,
        ...figures,
        messagesPerSecond,
        compression: counted.bytes / counted.wireBytes || 1,
        unsteady,
        verified,
        path,
        ports,
        load,
        ceilingBytesPerSecond,
      };
    },
  };
}

/** Copies the first bytes of `from` and checks them, so that a broken path is found before it gets heavy traffic. */
async function smokeRun(node: FarbufNode, from: View, to: View, transport?: string) {
  const size = Math.min(from.size, SMOKE_BYTES);
  const payload = new Payload(node, size);
  await payload.fill(from.slice(0, size));
  const { path } = await node.copy(from.slice(0, size), to.slice(0, size), { transport });
  return { path, verified: await payload.isIn(to.slice(0, size)) };
}
