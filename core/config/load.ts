import { hostname } from 'node:os';
import type { Json, LogLevel, Plugin } from '../contracts/plugin.js';
import { FarbufError } from '../errors.js';
import { formatAddress, parseAddress } from './address.js';
import { parseDirectoryUrl } from './directory-url.js';
import { resolvePath } from './folders.js';
import { readLayers, type Layer, type Layers } from './layers.js';
import { VARIABLES, type OptionValues } from './schema.js';
import { STORE_MEMORY, type DirectorySettings, type PluginRequest, type Settings, type Timeouts } from './settings.js';

/** Settings given in code. They override FARBUF_* variables, which override the rc file. */
export interface ConfigOptions {
  /** The path of the rc file, or `false` to read none. By default, the working and user folders are searched. */
  config?: string | false;
  /** The target in the rc file whose settings this node uses. By default, the one with this machine's host name. */
  target?: string;
  /** HOST or HOST:PORT to listen on. Port 0 picks a free port, and `false` turns listening off. */
  listen?: string | false;
  /** The cluster's key as 64 hex digits, in place of the key file. */
  key?: string;
  keyFile?: string;
  /** The URL of the directory in which nodes find each other: `etcd://HOST:PORT/PREFIX`, or `etcds://` for TLS. */
  directory?: string | false;
  etcd?: {
    caFile?: string;
    certFile?: string;
    keyFile?: string;
    user?: string;
    passwordFile?: string;
    lease?: number | string;
  };
  /** The node's name, for a node that runs with `serve` and is not one of the rc file's targets. */
  name?: string;
  /** The addresses to publish in the directory, in order of preference. */
  advertise?: string | readonly string[];
  /** The kind of memory to allocate when a call does not specify a kind. */
  memory?: string;
  /** A folder whose files peers can read. It also backs the `disk` kind of memory. */
  store?: string | false;
  /** The plugins to load besides `host`. By default, every built-in plugin that the machine can run. */
  plugins?: readonly (string | Plugin | { use: string | Plugin; options?: unknown; optional?: boolean })[];
  /** `memory` caps the total size that peers may allocate on this node. */
  limits?: { memory?: number | string };
  /** The number of parallel connections to each peer on stream transports such as `tcp`, from 1 to 64. */
  streams?: number;
  poll?: boolean;
  /** Refuse every network path that does not encrypt the payload. */
  encrypt?: boolean;
  /** The default for a copy's `compress` option. With `false`, peers' reads of this node are not compressed either. */
  compress?: 'auto' | boolean;
  timeouts?: Partial<Timeouts>;
  log?: LogLevel | 'silent';
  logFormat?: 'text' | 'json';
  /** Serve Prometheus metrics: `true` for 127.0.0.1:9474, a port on loopback, or HOST:PORT. */
  metrics?: boolean | number | string;
}

export interface ExplainedSetting {
  /** The setting's name as in the rc file, such as `timeouts.stall`. */
  readonly name: string;
  /** `null` if the setting has no value, or if farbuf chooses the value at run time. */
  readonly value: Json;
  /** Where the value came from: `option`, a variable's name, the rc file (and its target), or `default`. */
  readonly source: string;
}

/**
 * Loads the effective settings. Unless `serve` is set, the rc file's `listen`, `store` and `metrics` are ignored, so
 * that the process does not clash with a `farbuf serve` on the same machine.
 */
export async function loadSettings(options: ConfigOptions = {}, { serve = true } = {}): Promise<Settings> {
  const read = await readLayers(options);
  const settings = merge(read);
  if (serve) return settings;
  const inFile = (name: 'listen' | 'store' | 'memory') => settings[name] && layerWith(read.layers, [name])?.inFile;
  return {
    ...settings,
    listen: inFile('listen') ? undefined : settings.listen,
    metrics: options.metrics === undefined ? undefined : settings.metrics,
    store: inFile('store') ? undefined : settings.store,
    memory: inFile('store') && inFile('memory') && settings.memory === STORE_MEMORY ? 'host' : settings.memory,
  };
}

/** Lists each setting's effective value and where it came from. The cluster key is never included. */
export async function explainSettings(options: ConfigOptions = {}): Promise<ExplainedSetting[]> {
  const read = await readLayers(options);
  const settings = merge(read);
  const { file, target, targets, listen, key, plugins, directory } = settings;
  const printable = {
    ...settings,
    config: file,
    target: target?.name,
    key: key && '(hidden)',
    directory: directory?.url,
    metrics: settings.metrics && formatAddress(settings.metrics),
    etcd: directory && { ...directory, lease: directory.leaseMs },
    listen: listen && formatAddress(listen),
    plugins: plugins?.map(
      ({ use, optional }) => `${typeof use === 'string' ? use : use.name}${optional ? ' (optional)' : ''}`,
    ),
  };
  const found: Record<string, string | undefined> = {
    config: file && 'search',
    target: target && `host name ${hostname()}`,
  };
  const explained = [...VARIABLES.values()]
    .filter(([name]) => name !== (key ? 'keyFile' : 'key') && (directory || name !== 'etcd'))
    .map((path) => ({
      name: path.join('.'),
      value: (valueAt(printable, path) ?? null) as Json,
      source: layerWith(read.layers, path)?.source(path) ?? found[path.join('.')] ?? 'default',
    }));
  const addresses = targets.map(({ name, addresses: list }) => ({
    name: `targets.${name}.address`,
    value: list.map(formatAddress),
    source: file!,
  }));
  return [...explained, ...addresses];
}

function valueAt(values: object, path: readonly string[]): unknown {
  return path.reduce<unknown>((inner, key) => (inner as Record<string, unknown> | undefined)?.[key], values);
}

function layerWith(layers: readonly Layer[], path: readonly string[]): Layer | undefined {
  return layers.find(({ values }) => valueAt(values, path) !== undefined);
}

/** Returns a function that reads a setting from the first layer that has it. */
function firstOf(layers: readonly Layer[]) {
  return <T>(pick: (values: OptionValues, base: Layer['base']) => T | undefined) =>
    layers.map(({ values, base }) => pick(values, base)).find((value) => value !== undefined);
}

function directoryOf(layers: readonly Layer[]): DirectorySettings | undefined {
  const first = firstOf(layers);
  const url = first(({ directory }) => directory);
  if (!url) return undefined;
  const [caFile, certFile, keyFile, passwordFile] = (['caFile', 'certFile', 'keyFile', 'passwordFile'] as const).map(
    (name) => first(({ etcd }, base) => etcd?.[name] && resolvePath(etcd[name], base)),
  );
  const user = first(({ etcd }) => etcd?.user);
  const parsed = parseDirectoryUrl(url);
  if (!certFile !== !keyFile) throw new FarbufError('CONFIG', 'etcd.certFile and etcd.keyFile go together');
  if (!user !== !passwordFile) throw new FarbufError('CONFIG', 'etcd.user and etcd.passwordFile go together');
  if ((caFile || certFile) && !parsed.tls)
    throw new FarbufError('CONFIG', 'etcd has certificates, but the directory does not use TLS', {
      fix: 'Begin its URL with etcds://',
    });
  const lease = first(({ etcd }) => etcd?.lease)!;
  return { url, ...parsed, caFile, certFile, keyFile, user, passwordFile, leaseMs: Math.max(1000, lease) };
}

function merge({ layers, file, target, targets }: Layers): Settings {
  const first = firstOf(layers);
  const timeout = (name: keyof Timeouts) => first(({ timeouts }) => timeouts?.[name])!;
  const listen = first((values) => values.listen);
  return {
    file,
    target,
    targets,
    directory: directoryOf(layers),
    name: first(({ name }) => name),
    advertise: first(({ advertise }) => advertise),
    listen: typeof listen === 'string' ? parseAddress(listen, target?.addresses[0]?.port) : listen,
    keyFile: first(({ keyFile }, base) => keyFile && resolvePath(keyFile, base))!,
    // `keyFile` overrides a `key` of lower precedence. For example, a `keyFile` option overrides FARBUF_KEY.
    key: layers.find(({ values }) => values.key ?? values.keyFile)?.values.key,
    memory: first(({ memory }) => memory)!,
    store: first(({ store }, base) => store && resolvePath(store, base)) || undefined,
    plugins: first(({ plugins }, base) => plugins?.map((plugin) => requestFor(plugin, base))),
    limits: { memory: first(({ limits }) => limits?.memory) },
    streams: first(({ streams }) => streams),
    poll: first(({ poll }) => poll),
    encrypt: first(({ encrypt }) => encrypt)!,
    compress: first(({ compress }) => compress)!,
    timeouts: {
      connect: timeout('connect'),
      stall: timeout('stall'),
      peer: timeout('peer'),
      fence: timeout('fence'),
      idle: timeout('idle'),
      drain: timeout('drain'),
    },
    log: first(({ log }) => log)!,
    logFormat: first(({ logFormat }) => logFormat)!,
    metrics: first(({ metrics }) => metrics) || undefined,
  };
}

function requestFor(plugin: NonNullable<OptionValues['plugins']>[number], base: Layer['base']): PluginRequest {
  const entry = typeof plugin === 'string' || 'setup' in plugin ? { use: plugin } : plugin;
  const { use, options, optional = false } = entry as { use: string | Plugin; options?: unknown; optional?: boolean };
  const isPath = typeof use === 'string' && /^(\.{1,2}|~)(\/|$)|^\/|^[^@/]+\.[cm]?[jt]s$/.test(use);
  return { use: isPath ? resolvePath(use, base) : use, options: options ?? undefined, optional, base: base ?? '/' };
}
