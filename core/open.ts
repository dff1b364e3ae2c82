import { hostname } from 'node:os';
import { formatAddress } from './config/address.js';
import { startingKey } from './config/key.js';
import { loadSettings, type ConfigOptions } from './config/load.js';
import { NODE_NAME, type Settings } from './config/settings.js';
import { HOST_PAGES, SERVICE, STORAGE, type Plugin } from './contracts/plugin.js';
import type { Service } from './contracts/service.js';
import { advertised } from './directory/advertised.js';
import { DirectoryCache } from './directory/cache.js';
import { FarbufError } from './errors.js';
import { IDENTITY, LOGGER, rootContainer, SETTINGS } from './injection.js';
import { answerPeers, shutDown } from './lifecycle.js';
import { createLogger } from './log.js';
import { hostPages } from './memory/host-pages.js';
import { Memories } from './memory/memories.js';
import { checkServedMemory } from './memory/served.js';
import type { CoreNode } from './node.js';
import { createIdentity } from './peers/identity.js';
import { listen } from './peers/listen.js';
import { Peers } from './peers/peers.js';
import { loadPlugins, loadUnlisted, resolveEach, type PluginInterceptor } from './plugins/loader.js';
import { Services } from './services.js';
import { ignore } from './waiting.js';

export interface CoreOptions extends ConfigOptions {
  /** Run as a server, as `farbuf serve` does: take the name and port of this machine's target in the rc file. */
  serve?: boolean;
  /** A hook that can observe, replace or skip each plugin before it loads. `farbuf doctor` uses it. */
  interceptPlugin?: PluginInterceptor;
}

/** The node class, services and plugins that a package adds to the core. */
export interface Distribution<Node extends CoreNode> {
  readonly Node: new (...args: ConstructorParameters<typeof CoreNode>) => Node;
  readonly services: readonly Service[];
  /** The built-in plugins. The first is always loaded. The others are loaded if the `plugins` setting is unset. */
  readonly plugins: readonly Plugin[];
  /** Plugins that are always loaded, after the others, and are not listed in `node.plugins`. */
  readonly unlistedPlugins: readonly Plugin[];
}

/** Returns the name for a node that runs with `serve`, or undefined if the node should generate a unique name. */
function servingName({ target, targets, file, name, directory }: Settings): string | undefined {
  if (target || name) return target?.name ?? name;
  if (directory) {
    const host = hostname().replace(/\.local$/i, '');
    if (NODE_NAME.test(host)) return host;
    throw new FarbufError('CONFIG', `the host name "${host}" cannot be a node's name`, { fix: 'Give one with --name' });
  }
  if (targets.length === 0) return undefined;
  const names = targets.map(({ name: known }) => known).join(', ');
  throw new FarbufError('CONFIG', `this machine is none of the targets in ${file}: ${names}`, {
    fix: 'Choose one with --target NAME',
  });
}

export async function openCore<Node extends CoreNode>(
  distribution: Distribution<Node>,
  { serve = false, interceptPlugin, ...options }: CoreOptions,
): Promise<Node> {
  const settings = await loadSettings(options, { serve });
  const name = serve ? servingName(settings) : undefined;
  const key = await startingKey(settings, createLogger(settings, name ?? hostname()));
  const identity = createIdentity(key, name);
  const log = createLogger(settings, identity.name);

  const container = rootContainer.createChildContainer();
  container.register(SETTINGS, { useValue: settings });
  container.register(LOGGER, { useValue: log });
  container.register(IDENTITY, { useValue: identity });
  container.register(HOST_PAGES.name, { useValue: hostPages });
  try {
    const plugins = await loadPlugins(container, distribution.plugins, settings, log, interceptPlugin);
    await loadUnlisted(container, distribution.unlistedPlugins, log);
    const directory = container.resolve(DirectoryCache);
    if (serve && directory.enabled && !name)
      throw new FarbufError('CONFIG', 'a node needs a name to enter the directory', { fix: 'Give one with --name' });
    if (serve)
      await checkServedMemory(container.resolve(Memories), settings.memory, resolveEach(container, STORAGE), log);
    answerPeers(container);
    const address = await listen(container.resolve(Peers), settings, serve, directory.enabled);
    const node = new distribution.Node(container, plugins, address && formatAddress(address));
    const services = [...distribution.services, ...resolveEach(container, SERVICE)];
    await container.resolve(Services).start(services, node, container);
    if (name && address && directory.enabled) await directory.join(name, advertised(settings, address));
    if (serve) log.info(`listening on ${node.address}`, { event: 'listening', address: node.address });
    return node;
  } catch (error) {
    await shutDown(container).catch(ignore);
    throw error;
  }
}
