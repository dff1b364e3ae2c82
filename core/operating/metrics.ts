// Prometheus metrics over HTTP. Imported only when they are turned on. No label holds a peer's or a share's name.
import { once } from 'node:events';
import { createServer, type Server } from 'node:http';
import type { AddressInfo } from 'node:net';
import prometheus, { type Registry } from 'prom-client';
import type { DependencyContainer } from 'tsyringe';
import { formatAddress } from '../config/address.js';
import type { Address, Settings } from '../config/settings.js';
import { DirectoryCache } from '../directory/cache.js';
import { asFarbufError, FarbufError, messageOf } from '../errors.js';
import { Links } from '../peers/links.js';
import { Peers } from '../peers/peers.js';
import { SETTINGS } from '../tokens.js';
import { isFailure } from '../transfer/receipt.js';
import { VERSION } from '../version.js';
import { ignore } from '../waiting.js';
import { Meter } from './meter.js';

const MOST_CONNECTIONS = 64;
/** From 4 µs to 67 s. */
const BUCKETS = prometheus.exponentialBuckets(4e-6, 4, 13);

export interface MetricsServer {
  readonly address: string;
  close(): void;
}

function watchOwnCopies(meter: Meter, registers: Registry[]): void {
  const counter = (name: string, help: string, ...labelNames: string[]) =>
    new prometheus.Counter({ name, help, labelNames, registers });
  const bytes = counter('farbuf_copy_bytes_total', 'Bytes of the copies that this node made.', 'transport', 'op');
  const errors = counter('farbuf_copy_errors_total', 'Copies that failed on their way.', 'code');
  const fallbacks = counter('farbuf_fallbacks_total', 'Copies that passed over a failed path.', 'failed', 'taken');
  const seconds = new prometheus.Histogram({
    name: 'farbuf_copy_seconds',
    help: 'Time from the start of a copy until every byte is in place.',
    labelNames: ['transport', 'op'],
    buckets: BUCKETS,
    registers,
  });
  meter.observer = {
    copied(op, size, { transport, rejected }, milliseconds) {
      bytes.inc({ transport, op }, size);
      seconds.observe({ transport, op }, milliseconds / 1000);
      for (const it of rejected) if (isFailure(it)) fallbacks.inc({ failed: it.transport, taken: transport });
    },
    failed: (error) => errors.inc({ code: asFarbufError(error, 'INTERNAL').code }),
  };
}

/** The engine serves peers without JavaScript, so its counts are fetched at each scrape. */
function watchServing(links: Links, registers: Registry[]): void {
  const bytes = new prometheus.Counter({
    name: 'farbuf_served_bytes_total',
    help: "Bytes that peers read from and wrote to this node's shares.",
    labelNames: ['transport', 'op'],
    registers,
    collect() {
      bytes.reset();
      for (const [transport, { bytesRead, bytesWritten }] of links.served()) {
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
      for (const [transport, { failures }] of links.served()) errors.inc({ transport }, failures);
    },
  });
}

function registryOf(container: DependencyContainer): Registry {
  const registry = new prometheus.Registry();
  const registers = [registry];
  const [peers, links, directory] = [
    container.resolve(Peers),
    container.resolve(Links),
    container.resolve(DirectoryCache),
  ];
  watchOwnCopies(container.resolve(Meter), registers);
  watchServing(links, registers);
  const gauge = (name: string, help: string, read: () => number | boolean) => {
    const made = new prometheus.Gauge({ name, help, registers, collect: (): void => made.set(Number(read())) });
  };
  gauge('farbuf_peers', 'Connected peers.', () => peers.connected().length);
  gauge('farbuf_links', 'Open links.', () => links.everyOpen().length);
  gauge('farbuf_draining', 'Whether the node takes no new work.', () => peers.draining);
  gauge('process_resident_memory_bytes', 'Resident memory.', () => process.memoryUsage.rss());
  if (container.resolve<Settings>(SETTINGS).directory)
    gauge('farbuf_directory_up', 'Whether etcd answers.', () => !directory.trouble);
  const info = new prometheus.Gauge({ name: 'farbuf_info', help: 'The version.', labelNames: ['version'], registers });
  info.set({ version: VERSION }, 1);
  return registry;
}

export async function serveMetrics(container: DependencyContainer, where: Address): Promise<MetricsServer> {
  const registry = registryOf(container);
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
