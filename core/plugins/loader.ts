import type { DependencyContainer } from 'tsyringe';
import { workingFolder } from '../config/folders.js';
import type { PluginRequest, Settings } from '../config/settings.js';
import type { DoctorCheck, KnownFailure, TestedPath } from '../contracts/doctor.js';
import {
  DOCTOR_CHECK,
  GPU_DRIVER,
  KNOWN_FAILURE,
  MEMORY_PROVIDER,
  MISSING_TRANSPORT,
  STORAGE,
  TARGET_TRANSPORT,
  TESTED_PATH,
  TRANSPORT,
  type Logger,
  type Plugin,
  type Token,
} from '../contracts/plugin.js';
import { asFarbufError, FarbufError } from '../errors.js';
import { reachAll } from '../memory/memories.js';
import { Engine } from '../native/engine.js';
import { importPlugin } from './import.js';

export interface PluginStatus {
  readonly name: string;
  readonly available: boolean;
  /** Why the plugin is not available. */
  readonly reason?: string;
  readonly fix?: string;
  readonly memories: readonly string[];
  readonly transports: readonly string[];
  readonly gpus: readonly string[];
  readonly checks: readonly DoctorCheck[];
  readonly knownFailures: readonly KnownFailure[];
  readonly testedPaths: readonly TestedPath[];
}

/** Called before each plugin is loaded. Returns what to load instead, or nothing to skip it. */
export type PluginInterceptor = (
  request: PluginRequest,
) => PluginRequest | undefined | Promise<PluginRequest | undefined>;

type Provided = Map<string, unknown[]>;

/**
 * Loads the plugins that the `plugins` setting lists or, if it is unset, every usable built-in plugin. `builtIn[0]`,
 * the `host` plugin, is always loaded first.
 */
export async function loadPlugins(
  container: DependencyContainer,
  builtIn: readonly Plugin[],
  settings: Settings,
  log: Logger,
  intercept: PluginInterceptor = (it) => it,
): Promise<PluginStatus[]> {
  const request = (use: Plugin, optional: boolean): PluginRequest => ({ use, optional, base: workingFolder() ?? '/' });
  const [always, ...others] = builtIn as [Plugin, ...Plugin[]];
  const listed = settings.plugins ?? others.map((plugin) => request(plugin, true));
  const statuses: PluginStatus[] = [];
  const explainMissing = (plugin: Plugin | undefined, reason: string, fix: string) => {
    for (const name of plugin?.transportNames ?? [])
      container.register(MISSING_TRANSPORT.name, { useValue: { name, reason, fix } });
  };

  for (const asked of [request(always, false), ...listed.filter(({ use }) => use !== always.name && use !== always)]) {
    const wanted = await intercept(asked);
    if (!wanted) continue;
    let name = typeof wanted.use === 'string' ? wanted.use : String(wanted.use.name);
    const provided: Provided = new Map();
    let plugin: Plugin | undefined;
    try {
      plugin = await importPlugin(wanted, builtIn);
      name = plugin.name;
      if (statuses.some((status) => status.name === name))
        throw new FarbufError('CONFIG', 'another plugin has the same name', {
          fix: `Rename it, or take ${typeof wanted.use === 'string' ? wanted.use : 'it'} off the list`,
        });
      await setUp(plugin, await checkOptions(plugin, wanted.options), container, provided, log);
      const status = describe(name, provided);
      refuseClashes(status, statuses);
      for (const { kind } of own(provided, STORAGE))
        if (!status.memories.includes(kind))
          throw new FarbufError('CONFIG', `its storage keeps "${kind}" memory, which it does not provide`);
      for (const provider of own(provided, MEMORY_PROVIDER)) reachAll(provider, container.resolve(Engine));
      register(provided, container);
      statuses.push(status);
    } catch (error) {
      const { code, reason, fix } = asFarbufError(error, 'CONFIG');
      await withdraw(provided);
      if (!wanted.optional)
        throw new FarbufError('CONFIG', `plugin "${name}" cannot be used: ${reason}`, { fix, cause: error });
      log[code === 'UNAVAILABLE' ? 'debug' : 'warn'](`plugin "${name}" is left out: ${reason}`);
      statuses.push({ ...describe(name, provided), available: false, reason, fix });
      explainMissing(plugin, reason, fix ?? 'Run "farbuf doctor" on that machine');
    }
  }
  for (const plugin of others.filter(({ name }) => !statuses.some((status) => status.name === name)))
    explainMissing(plugin, `the plugin ${plugin.name} is not loaded`, 'Add it to "plugins" in the rc file');
  for (const useValue of resolveEach(container, TARGET_TRANSPORT)) {
    const provided = statuses.some(({ transports }) => transports.includes(useValue.name));
    if (!provided) container.register(TRANSPORT.name, { useValue });
  }
  return statuses;
}

/**
 * Loads the plugins that implement the `store` and `directory` settings. They are not listed in `node.plugins`, so
 * users' plugins can have the same names.
 */
export async function loadUnlisted(
  container: DependencyContainer,
  plugins: readonly Plugin[],
  log: Logger,
): Promise<void> {
  for (const plugin of plugins) {
    const provided: Provided = new Map();
    await setUp(plugin, {}, container, provided, log);
    register(provided, container);
  }
}

function register(provided: Provided, container: DependencyContainer): void {
  for (const [token, values] of provided) for (const useValue of values) container.register(token, { useValue });
}

function refuseClashes(status: PluginStatus, earlier: readonly PluginStatus[]): void {
  for (const sort of ['transports', 'memories', 'gpus'] as const) {
    const noun = { transports: 'transport', memories: 'memory', gpus: 'GPU' }[sort];
    for (const [index, name] of status[sort].entries()) {
      if (status[sort].indexOf(name) !== index)
        throw new FarbufError('CONFIG', `it provides the ${noun} "${name}" twice`);
      const rival = earlier.find((other) => other[sort].includes(name));
      if (rival) throw new FarbufError('CONFIG', `plugin "${rival.name}" already provides the ${noun} "${name}"`);
    }
  }
}

/** Closes a failed plugin's transports, drivers and memory providers. Left open, they could keep the process alive. */
async function withdraw(provided: Provided): Promise<void> {
  for (const token of [TRANSPORT, GPU_DRIVER, MEMORY_PROVIDER]) {
    const parts = own<{ close?(): void | Promise<void> }>(provided, token);
    provided.delete(token.name);
    await Promise.allSettled(parts.map(async (part) => part.close?.()));
  }
}

async function checkOptions({ options: schema }: Plugin, given: unknown = {}): Promise<unknown> {
  if (!schema) {
    if (Object.keys(given ?? {}).length > 0) throw new FarbufError('CONFIG', 'it takes no options');
    return {};
  }
  const result = await schema['~standard'].validate(given);
  if (!result.issues) return result.value;
  const problems = result.issues.map(({ path = [], message }) => {
    const keys = path.map((step) => String(typeof step === 'object' ? step.key : step));
    return `${['options', ...keys].join('.')}: ${message}`;
  });
  throw new FarbufError('CONFIG', problems.join('; '));
}

/** Runs a plugin's `setup`. What the plugin provides is collected, and registered only if the whole set-up succeeds. */
async function setUp(
  plugin: Plugin,
  options: unknown,
  container: DependencyContainer,
  provided: Provided,
  log: Logger,
): Promise<void> {
  const resolveAll = <T>(token: Token<T>) => [...resolveEach(container, token), ...own(provided, token)];
  await plugin.setup({
    options,
    log,
    provide: (token, value) => void provided.set(token.name, [...own(provided, token), value]),
    resolveAll,
    resolve(token) {
      const found = resolveAll(token).at(-1);
      if (found === undefined)
        throw new FarbufError('UNAVAILABLE', `nothing provides "${token.name}"`, {
          fix: 'List the plugin that does before this one',
        });
      return found;
    },
  });
}

export function resolveEach<T>(container: DependencyContainer, { name }: Token<T>): T[] {
  return container.isRegistered(name) ? container.resolveAll<T>(name) : [];
}

function own<T>(provided: Provided, token: Token<T>): T[] {
  return (provided.get(token.name) ?? []) as T[];
}

function describe(name: string, provided: Provided): PluginStatus {
  return {
    name,
    available: true,
    memories: own(provided, MEMORY_PROVIDER).flatMap((provider) => provider.kinds().map((kind) => kind.name)),
    transports: own(provided, TRANSPORT).map((transport) => transport.name),
    gpus: own(provided, GPU_DRIVER).flatMap((driver) => driver.devices().map((device) => device.kind)),
    checks: own(provided, DOCTOR_CHECK),
    knownFailures: own(provided, KNOWN_FAILURE),
    testedPaths: own(provided, TESTED_PATH),
  };
}
