// `bench --explain`: repeats a measurement with one parameter changed at a time. limits.ts interprets the results.
import { FarbufError, hasCode, type PostingThreads } from '../../../core/index.js';
import type { FarbufNode, OpenOptions } from '../../node.js';
import { surveyRoute } from './ends.js';
import { FACTOR, judge, type Probe, type Verdict } from './limits.js';
import { measure, type Method, type Row, type Workload } from './measure.js';
import { MOST_STREAMS, workloadOf } from './workloads.js';

export interface Explanation extends Verdict {
  readonly probes: readonly Probe[];
}

export interface Rig {
  readonly node: FarbufNode;
  readonly url: string;
  /** The options that `node` was opened with. */
  readonly options: OpenOptions;
  /** Opens another node, with `options` overriding the current ones, and runs `work` with it. */
  reopened<T>(options: OpenOptions, work: (rig: Rig) => Promise<T>): Promise<T>;
}

/** The largest message size, in bytes, that `--explain` scales up to. Beyond it, per-copy overhead is negligible. */
const LARGEST_GROWN = 256 << 20;

/** Multiplies a workload's copy size by `factor`. For a paged workload, it multiplies the page size instead. */
function resized({ size, pageSize }: Workload, factor: number): Partial<Workload> {
  if (!pageSize) return { size: Math.ceil(size * factor) };
  const page = Math.ceil(pageSize * factor);
  return { pageSize: page, size: page * Math.max(1, Math.floor(size / page)) };
}

function withValue(options: unknown, [key, ...rest]: string[], value: number): unknown {
  if (key === undefined) return value;
  const given = (options ?? {}) as Record<string, unknown>;
  return { ...given, [key]: withValue(given[key], rest, value) };
}

/** Returns node options that make the transport's plugin post its work from `count` threads. */
function withThreads(
  { node, options }: Rig,
  transport: string,
  { option }: PostingThreads,
  count: number,
): OpenOptions {
  const owner = node.plugins.findIndex(({ transports }) => transports.includes(transport));
  let index = 0;
  return {
    async interceptPlugin(asked) {
      const request = options.interceptPlugin ? await options.interceptPlugin(asked) : asked;
      if (!request || index++ !== owner) return request;
      return { ...request, options: withValue(request.options, option.split('.'), count) };
    },
  };
}

export async function explain(rig: Rig, row: Row, method: Method): Promise<Explanation> {
  const transport = row.path.transport;
  const base = { ...workloadOf(row), transport };
  const probes: Probe[] = [];
  const untried: string[] = [];
  const run = ({ node, url }: Rig, change: Partial<Workload> = {}) =>
    measure(node, url, { ...base, ...change }, { ...method, ceiling: false });
  async function probe(varied: Probe['varied'], change: string, measured: () => Promise<Row>): Promise<void> {
    try {
      probes.push({ varied, change, row: await measured() });
    } catch (error) {
      if (!hasCode(error, 'NO_PATH', 'LIMIT', 'OUT_OF_MEMORY', 'CONFIG')) throw error;
      untried.push(`${change} could not be tried: ${error.reason}`);
    }
  }

  const { local, remote } = await surveyRoute(rig.node, rig.url, transport, row);
  const { memories } = rig.node;
  const onDevice = [row.memory, row.remoteMemory].some((kind) => !memories.find(({ name }) => name === kind)?.cpu);
  if (row.verified) {
    const message = row.pageSize ?? row.size;
    if (message >= FACTOR) await probe('smaller', `1/${FACTOR} the size`, () => run(rig, resized(row, 1 / FACTOR)));
    if (message * FACTOR <= LARGEST_GROWN)
      await probe('larger', `${FACTOR} times the size`, () => run(rig, resized(row, FACTOR)));
    await probe('depth', `depth ${row.depth * FACTOR}`, () => run(rig, { depth: row.depth * FACTOR }));
    if (local.threads) {
      const count = local.threads.count * 2;
      const options = withThreads(rig, transport, local.threads, count);
      const change = `${count} ${local.threads.on.toUpperCase()} threads`;
      await probe(local.threads.on === 'gpu' ? 'gpu-threads' : 'threads', change, () => rig.reopened(options, run));
    } else if (remote?.streams && remote.streams < MOST_STREAMS) {
      const streams = Math.min(MOST_STREAMS, remote.streams * 2);
      const attempt = async (other: Rig) => {
        const granted = (await surveyRoute(other.node, other.url, transport, row)).remote?.streams;
        if (granted !== streams) throw new FarbufError('LIMIT', `the peer's settings allow ${granted}`);
        return run(other);
      };
      await probe('threads', `${streams} streams`, () => rig.reopened({ streams }, attempt));
    }
    if (onDevice) await probe('host', 'host memory', () => run(rig, { memory: 'host', remoteMemory: 'host' }));
    await probe('nothing', 'no change', () => run(rig));
  }

  const { sameHost } = await rig.node.describe(rig.url);
  const verdict = judge({ row, probes, sameHost, onDevice });
  return { ...verdict, evidence: [...verdict.evidence, ...untried], probes };
}
