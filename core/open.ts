import { IDENTITY, LOGGER, METRICS, SETTINGS, STORE } from './tokens.js';
import { hostname } from 'node:os';
import { container as root } from 'tsyringe';
import { formatAddress } from './config/address.js';
import { startingKey } from './config/key.js';
import { loadSettings, type ConfigOptions } from './config/load.js';
import { NODE_NAME, type Settings } from './config/settings.js';
import { HOST_PAGES, MEMORY_PROVIDER, type Plugin } from './contracts/plugin.js';
import { advertised } from './directory/entry.js';
import { DirectoryCache } from './directory/cache.js';
import { FarbufError } from './errors.js';
import { createLogger } from './log.js';
import { hostPages } from './memory/host-pages.js';
import { Memories } from './memory/memories.js';
import { Engine } from './native/engine.js';
import { FarbufNode, shutDown } from './node.js';
import type { MetricsServer } from './operating/metrics.js';
import { createIdentity } from './peers/identity.js';
import { listen } from './peers/listen.js';
import { Peers } from './peers/peers.js';
import { loadPlugins, type PluginInterceptor } from './plugins/loader.js';
import { checkServedMemory } from './store/startup.js';
import { Store } from './store/store.js';
import { Statuses, type Diagnosis } from './survey/status.js';
import { ignore } from './waiting.js';

export interface OpenOptions extends ConfigOptions {
  /** Take the chosen target's name and port, as `farbuf serve` does. */
  serve?: boolean;
  /** For tools that watch plugins load, as `farbuf doctor` does. */
  interceptPlugin?: PluginInterceptor;
  /** Answers peers that call `node.diagnose()`. */
  diagnose?: () => Promise<Diagnosis[]>;
}

/** The name that a node which serves takes, if any. */
function servingName({ target, targets, file, name, directory }: Settings): string | undefined {
  if (target || name) return target?.name ?? name;
  if (directory) {
    const host = hostname().replace(/\.local$/i, '');
    if (NODE_NAME.test(host)) return host;
    throw new FarbufError('CONFIG', `the host name "${host}" cannot be a node's name`, { fix: 'Give one with --name' });
  }
  if (targets.length === 0) return undefined;
  throw new FarbufError(
    'CONFIG',
    `this machine is none of the targets in ${file}: ${targets.map(({ name: known }) => known).join(', ')}`,
    {
      fix: 'Choose one with --target NAME',
    },
  );
}

export async function openNode(
  builtIn: readonly Plugin[],
  { serve = false, interceptPlugin, diagnose, ...options }: OpenOptions,
): Promise<FarbufNode> {
  const settings = await loadSettings(options, { serve });
  const name = serve ? servingName(settings) : undefined;
  const key = await startingKey(settings, createLogger(settings, name ?? hostname()));
  const identity = createIdentity(key, name);
  const log = createLogger(settings, identity.name);
  const metrics: { server?: MetricsServer } = {};
  const store = settings.store === undefined ? undefined : await Store.open(settings.store);

  const container = root.createChildContainer();
  container.register(SETTINGS, { useValue: settings });
  container.register(LOGGER, { useValue: log });
  container.register(IDENTITY, { useValue: identity });
  container.register(METRICS, { useValue: metrics });
  container.register(STORE, { useValue: { store } });
  container.register(HOST_PAGES.name, { useValue: hostPages });
  try {
    const plugins = await loadPlugins(container, builtIn, settings, log, interceptPlugin);
    if (store) container.register(MEMORY_PROVIDER.name, { useValue: store.memory });
    container.registerInstance(Statuses, new Statuses(container, plugins, diagnose));
    if (serve) checkServedMemory(container.resolve(Memories), settings.memory, store, log);
    if (settings.metrics)
      metrics.server = await (await import('./operating/metrics.js')).serveMetrics(container, settings.metrics);
    const address = await listen(container.resolve(Peers), settings, serve);
    const node = new FarbufNode(container, plugins, address && formatAddress(address));
    if (name && address && settings.directory)
      await container.resolve(DirectoryCache).join(name, advertised(settings, address));
    if (serve) log.info(`listening on ${node.address}`, { event: 'listening', address: node.address });
    return node;
  } catch (error) {
    // The services may be what failed, so the engine, which keeps the process alive, is closed by itself too.
    await shutDown(container)
      .catch(() => container.resolve(Engine).close())
      .catch(ignore);
    throw error;
  }
}
