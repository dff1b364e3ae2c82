import type { PeerDescription } from '../../../core/index.js';
import type { FarbufNode } from '../../node.js';
import type { Workload } from './measure.js';

export const MOST_DEPTH = 65536;
export const MOST_SECONDS = 3600;
export const MOST_STREAMS = 64;
export const MOST_WINDOWS = 1000;

/** The KV cache of a 256-token request to Llama-3.1-8B, in blocks of 16 tokens. */
const REQUEST = { layers: 32, pageSize: 64 << 10, size: 32 * 16 * (64 << 10) };

export interface Pages {
  readonly count: number;
  readonly size: number;
}

export interface WorkloadOptions {
  op?: 'read' | 'write';
  size?: number[];
  pages?: Pages;
  latency?: boolean;
  memory?: string;
  remoteMemory?: string;
  transport?: string;
  depth?: number;
  explain?: boolean;
}

export function choosesRows(options: WorkloadOptions): boolean {
  const { op, size, pages, latency, memory, remoteMemory, transport, depth } = options;
  return [op, size, pages, latency, memory, remoteMemory, transport, depth].some((flag) => flag !== undefined);
}

/** Copies only the `Workload` fields out of a larger object, such as a benchmark result. */
export function workloadOf({ op, size, pageSize, layers, depth, memory, remoteMemory, transport }: Workload): Workload {
  return { op, size, pageSize, layers, depth, memory, remoteMemory, transport };
}

/**
 * Chooses the workloads. The defaults are bulk writes and reads, shuffled pages, 8-byte latency and a KV cache request.
 * If the peer is our own child process, the defaults run over TCP as well as on the best path.
 */
export function workloadsFor(
  options: WorkloadOptions,
  node: FarbufNode,
  peer: PeerDescription,
  ownPeer: boolean,
): Workload[] {
  const gpus = node.plugins.flatMap((plugin) => plugin.gpus);
  const memory = options.memory ?? gpus[0] ?? 'host';
  const remoteMemory = options.remoteMemory ?? (ownPeer || peer.memories.includes(memory) ? memory : 'host');
  const tour = !options.size && !options.pages && !options.latency;
  // `explain` measures each workload several times over, so its default is a single workload.
  if (tour && options.explain) return workloadsFor({ op: 'write', ...options, size: [16 << 20] }, node, peer, ownPeer);
  const bulk = memory === 'host' ? 64 << 20 : 256 << 20;

  // On a transport that GPU kernels drive, only writes are possible.
  const asked = node.transports.find(({ name }) => name === options.transport);
  const byKernel = asked?.channels;
  const ops = options.op ? [options.op] : byKernel ? (['write'] as const) : (['write', 'read'] as const);
  const once = tour ? ops.slice(0, 1) : ops;
  const pages = options.pages ?? (tour ? { count: bulk / 4096, size: 4096 } : undefined);
  const sizes = options.size ?? (tour ? [bulk] : options.latency && !pages ? [8] : []);
  const depth = options.depth ?? (options.latency ? 1 : 4);
  const shapes = [
    ...sizes.flatMap((size) => ops.map((op) => ({ op, size, depth }))),
    ...(pages ? once.map((op) => ({ op, size: pages.count * pages.size, pageSize: pages.size, depth })) : []),
    ...(tour ? once.map((op) => ({ op, size: 8, depth: 1 })) : []),
    ...(tour ? ops.slice(-1).map((op) => ({ op, ...REQUEST, depth: 1 })) : []),
  ];
  const network = node.transports.find(
    ({ sort, scope, encrypted }) => sort === 'stream' && scope === 'network' && !encrypted,
  );
  const transports = [options.transport];
  if (tour && ownPeer && !options.transport && network) transports.push(network.name);
  if (asked?.postedByCpu) transports.push(asked.postedByCpu);
  return transports.flatMap((transport) => shapes.map((shape) => ({ ...shape, memory, remoteMemory, transport })));
}
