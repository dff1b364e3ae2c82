// Serves Prometheus metrics over HTTP. No label contains the name of a peer or a share.
import { once } from 'node:events';
import { createServer, type Server } from 'node:http';
import type { AddressInfo } from 'node:net';
import prometheus, { type Registry } from 'prom-client';
import {
  FarbufError,
  formatAddress,
  ignore,
  isFailure,
  messageOf,
  VERSION,
  type Address,
  type NodeState,
  type ServiceContext,
} from '../../core/index.js';

const MOST_CONNECTIONS = 64;
/** The histogram's buckets in seconds, from 4 µs to 67 s. */
const BUCKETS = prometheus.exponentialBuckets(4e-6, 4, 13);

export interface MetricsServer {
  readonly address: string;
  close(): void;
}

function watchOwnCopies(ctx: ServiceContext, registers: Registry[]): void {
  const counter = (name: string, help: string, ...labelNames: string[]) =>
    new prometheus.Counter({ name, help, labelNames, registers });
  const bytes = counter('farbuf_copy_bytes_total', 'Bytes of the copies that this node made.', 'transport', 'op');
  const errors = counter('farbuf_copy_errors_total', 'Copies that failed on their way.', 'code');
  const fallbacks = counter('farbuf_fallbacks_total', 'Copies that fell back from a failed path.', 'failed', 'taken');
  const seconds = new prometheus.Histogram({
    name: 'farbuf_copy_seconds',
    help: 'Time from the start of a copy until every byte is in place.',
    labelNames: ['transport', 'op'],
    buckets: BUCKETS,
    registers,
  });
  ctx.on('copied', ({ op, bytes: size, path: { transport, rejected }, milliseconds }) => {
    bytes.inc({ transport, op }, size);
    seconds.observe({ transport, op }, milliseconds / 1000);
    for (const it of rejected) if (isFailure(it)) fallbacks.inc({ failed: it.transport, taken: transport });
  });
  ctx.on('copyFailed', ({ code }) => errors.inc({ code }));
}

/** Exports the counts of peers' reads and writes. The native engine keeps them, so they are fetched at each scrape. */
function watchServing(state: NodeState, registers: Registry[]): void {
  const bytes = new prometheus.Counter({
    name: 'farbuf_served_bytes_total',
    help: "Bytes that peers read from and wrote to this node's shares.",
    labelNames: ['transport', 'op'],
    registers,
    collect() {
      bytes.reset();
      for (const [transport, { bytesRead, bytesWritten }] of state.served()) {
        bytes.inc({ transport, op: 'read' }, bytesRead);
        bytes.inc({ transport, op: 'write' }, bytesWritten);
      }
    },
  });
  const errors = new prometheus.Counter({
    name: 'farbuf_served_errors_total',
    help: "Peers' reads, writes and checksums that were refused, cancelled or broken off.",
    labelNames: ['transport'],
    registers,
    collect() {
      errors.reset();
      for (const [transport, { failures }] of state.served()) errors.inc({ transport }, failures);
    },
  });
}

function registryOf(ctx: ServiceContext): Registry {
  const registry = new prometheus.Registry();
  const registers = [registry];
  const { state } = ctx;
  watchOwnCopies(ctx, registers);
  watchServing(state, registers);
  const gauge = (name: string, help: string, read: () => number | boolean) => {
    const made = new prometheus.Gauge({ name, help, registers, collect: (): void => made.set(Number(read())) });
  };
  gauge('farbuf_peers', 'Connected peers.', () => state.peers);
  gauge('farbuf_links', 'Open links.', () => state.links);
  gauge('farbuf_draining', 'Whether the node takes no new work.', () => state.draining);
  gauge('process_resident_memory_bytes', 'Resident memory.', () => process.memoryUsage.rss());
  if (state.directory)
    gauge('farbuf_directory_up', 'Whether the directory answers.', () => state.directory?.up === true);
  const info = new prometheus.Gauge({ name: 'farbuf_info', help: 'The version.', labelNames: ['version'], registers });
  info.set({ version: VERSION }, 1);
  return registry;
}

export async function serveMetrics(ctx: ServiceContext, where: Address): Promise<MetricsServer> {
  const registry = registryOf(ctx);
  const server: Server = createServer(async ({ method, url = '' }, response) => {
    if (url.split('?')[0] !== '/metrics') return void response.writeHead(404).end();
    if (method !== 'GET' && method !== 'HEAD') return void response.writeHead(405, { allow: 'GET, HEAD' }).end();
    const text = await registry.metrics().catch(ignore);
    response.writeHead(text ? 200 : 503, { 'content-type': registry.contentType }).end(text);
  });
  server.maxConnections = MOST_CONNECTIONS;
  try {
    await once(server.listen(where), 'listening');
  } catch (error) {
    throw new FarbufError('IO', `cannot serve metrics on ${formatAddress(where)} (${messageOf(error)})`, {
      fix: 'Choose another port with --metrics PORT',
      cause: error,
    });
  }
  const { address: host, port } = server.on('error', ignore).address() as AddressInfo;
  return { address: formatAddress({ host, port }), close: () => server.close().closeAllConnections() };
}
