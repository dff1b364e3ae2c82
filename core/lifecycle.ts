// The order in which a node's parts start, drain and stop.
import type { DependencyContainer } from 'tsyringe';
import { GPU_DRIVER, MEMORY_PROVIDER, TRANSPORT, type Logger } from './contracts/plugin.js';
import { DirectoryCache } from './directory/cache.js';
import { FarbufError } from './errors.js';
import { LOGGER } from './injection.js';
import { Regions } from './memory/regions.js';
import { Engine } from './native/engine.js';
import { IdleCloser } from './peers/idle.js';
import { Links } from './peers/links.js';
import { Peers } from './peers/peers.js';
import { Recheck } from './peers/recheck.js';
import { resolveEach } from './plugins/loader.js';
import { Services } from './services.js';
import { Leases } from './shares/leases.js';
import { Names } from './shares/names.js';
import { PeerAllocations } from './shares/peer-allocations.js';
import { Copies } from './transfer/copies.js';

export function closed(): FarbufError {
  return new FarbufError('CLOSED', 'the node was closed');
}

/** Instantiates the classes that handle peers' calls. Each registers its handlers in its constructor. */
export function answerPeers(container: DependencyContainer): void {
  for (const part of [Copies, Leases, PeerAllocations, IdleCloser, Recheck]) container.resolve<unknown>(part);
}

export async function drain(container: DependencyContainer): Promise<boolean> {
  container.resolve(Peers).draining = true;
  container.resolve<Logger>(LOGGER).info('draining', { event: 'draining' });
  await container.resolve(DirectoryCache).leave();
  return container.resolve(Services).drain();
}

/** Shuts the node down. The engine is closed even if an earlier step fails, since it keeps the process alive. */
export async function shutDown(container: DependencyContainer): Promise<void> {
  const engine = container.resolve(Engine);
  try {
    engine.stopWork(closed());
    await container.resolve(Services).stop(closed());
    await container.resolve(DirectoryCache).close();
    container.resolve(IdleCloser).close();
    container.resolve(Names).close();
    // Free regions before closing links, since this node uses the links to ask peers to unmap the regions.
    await container.resolve(Regions).close();
    await engine.quiesce();
    container.resolve(Peers).close(closed());
    await container.resolve(Links).close();
  } finally {
    await engine.close();
    const parts = [TRANSPORT, GPU_DRIVER, MEMORY_PROVIDER].flatMap((token) =>
      resolveEach<{ close?(): void | Promise<void> }>(container, token),
    );
    for (const part of parts) await part.close?.();
  }
}
