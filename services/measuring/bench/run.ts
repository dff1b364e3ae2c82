// Runs `farbuf bench`: opens the nodes, measures each workload and builds the report.
import { VERSION, type ConfigOptions } from '../../../core/index.js';
import type { FarbufNode, Open, OpenOptions } from '../../node.js';
import { freshKey } from '../processes.js';
import { requireCommonRows } from './compare.js';
import { askBoth, mapEnds } from './ends.js';
import { explain, type Explanation, type Rig } from './explain.js';
import { measureRows, type Method, type Row } from './measure.js';
import { startOwnPeer } from './own-peer.js';
import { readData } from './payload.js';
import { overriding, type PluginOptions } from './plugin-options.js';
import { FORMAT, type Saved } from './saved.js';
import { choosesRows, MOST_STREAMS, workloadOf, workloadsFor, type WorkloadOptions } from './workloads.js';

export const BENCH_DEFAULTS = { duration: 0.7, windows: 5, tolerance: 5 };
const DOUBLINGS = 3;

export interface BenchOptions extends WorkloadOptions, Pick<ConfigOptions, 'config' | 'target'> {
  /** The node to copy to and from, as `far://NODE`. By default, it is a second process on this machine. */
  peer?: string;
  streams?: number;
  compress?: 'auto' | boolean;
  /** A file whose bytes are repeated to fill the buffers. By default the buffers hold random bytes. */
  data?: string;
  /** How many seconds each row of the report is timed for. */
  duration?: number;
  windows?: number;
  /** If a result's rate has a standard deviation above this percentage, its workload is timed for longer. */
  tolerance?: number;
  /** An earlier benchmark. Its workloads, `duration` and `windows` are reused unless other options override them. */
  saved?: Saved;
  pluginOptions?: PluginOptions;
  /** The NUMA node that the caller has bound the process to. It only goes into the report. */
  numa?: number;
  /** Chooses the default kind of memory, once the node is open. */
  defaultMemory?(node: FarbufNode): string | undefined;
  signal?: AbortSignal;
  onWarning?(text: string): void;
}

export interface ExplainedRow extends Row {
  readonly explanation?: Explanation;
}

export type BenchReport = Awaited<ReturnType<typeof measureAll>>;

export async function runBench(open: Open, options: BenchOptions): Promise<BenchReport> {
  const { peer, config, target, streams, pluginOptions = {}, signal } = options;
  // With no peer, both processes are ours, so they use a throwaway key and not the key file.
  const common = { config, target, key: peer ? undefined : freshKey() };
  // To explain a result, bench may retry with more streams. A link uses the lower of its two ends' stream limits, so
  // give the peer that is started here the highest limit.
  const own = peer ? undefined : startOwnPeer({ ...common, streams: streams && MOST_STREAMS }, pluginOptions);
  async function withRig<T>(given: OpenOptions, work: (rig: Rig) => Promise<T>): Promise<T> {
    const node = await open({ ...given, listen: false });
    const close = () => void node.close();
    signal?.addEventListener('abort', close);
    try {
      signal?.throwIfAborted();
      const url = peer ?? ((await own?.url) as string);
      return await work({ node, url, options: given, reopened: (more, next) => withRig({ ...given, ...more }, next) });
    } catch (error) {
      throw signal?.reason ?? error;
    } finally {
      signal?.removeEventListener('abort', close);
      await node.close();
    }
  }
  const first = { ...common, streams, compress: options.compress, ...overriding(pluginOptions) };
  return withRig(first, (rig) => measureAll(rig, options)).finally(() => own?.stop());
}

/** Collects warnings in a set. The returned `warn` adds a warning, and passes it to `onWarning` if it is new. */
export function warner(onWarning?: (text: string) => void) {
  const warnings = new Set<string>();
  const warn = (text: string) => {
    if (!warnings.has(text)) onWarning?.(text);
    warnings.add(text);
  };
  return { warn, warnings };
}

async function measureAll(rig: Rig, options: BenchOptions) {
  const { saved } = options;
  const { node, url } = rig;
  const { duration, windows } = saved?.settings ?? BENCH_DEFAULTS;
  const settings = {
    duration: options.duration ?? duration,
    windows: options.windows ?? windows,
    streams: options.streams,
    numa: options.numa,
    compress: options.compress,
    data: options.data,
  };
  const { warn, warnings } = warner(options.onWarning);
  const method: Method = {
    seconds: settings.duration,
    windows: settings.windows,
    tolerance: (options.tolerance ?? BENCH_DEFAULTS.tolerance) / 100,
    doublings: options.tolerance === undefined ? 0 : DOUBLINGS,
    ceiling: true,
    data: options.data === undefined ? undefined : await readData(options.data),
    warn,
  };

  const gpu = options.defaultMemory?.(node);
  const peer = await node.describe(url);
  const workloads =
    saved && !choosesRows(options)
      ? saved.rows.map(workloadOf)
      : workloadsFor({ memory: gpu, ...options }, node, peer, !options.peer);
  if (saved) requireCommonRows(saved, workloads);
  const rows: ExplainedRow[] = [];
  for (const row of await measureRows(node, url, workloads, method)) {
    rows.push(options.explain ? { ...row, explanation: await explain(rig, row, method) } : row);
  }
  return {
    ...FORMAT,
    version: VERSION,
    date: new Date().toISOString(),
    command: ['farbuf', ...process.argv.slice(2)],
    settings,
    tolerance: method.tolerance,
    peer: peer.name,
    sameHost: peer.sameHost,
    gpus: node.plugins.flatMap((plugin) => plugin.gpus).map((kind) => node.gpu(kind).device),
    environment: mapEnds(await askBoth(url, (at) => node.survey({ peer: at })), (end) => end.environment),
    warnings: [...warnings],
    rows,
  };
}
