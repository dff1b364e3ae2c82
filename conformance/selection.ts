// Which plugins the suite's nodes load, and which of them are under test.
import { existsSync } from 'node:fs';
import { dirname, parse, resolve } from 'node:path';
import { FarbufError, loadSettings, open, type ConfigOptions, type OpenOptions, type Plugin } from '../index.js';

export interface Wanted {
  /** The name, path or package of the plugin to test. By default, every plugin that can run is tested. */
  readonly plugin?: string;
  /** Replaces the plugin's options from the rc file. */
  readonly options?: unknown;
  /** Where to find the settings, which list the other plugins to load. */
  readonly config?: ConfigOptions;
}

/**
 * A plugin to load. `use` is a name, a path, or an index into the settings' `plugins`. The index is needed because that
 * list may hold plugin objects, which cannot be sent to a child process.
 */
interface Entry {
  readonly use: string | number;
  readonly options?: unknown;
}

export interface Selection {
  readonly config: ConfigOptions;
  /** The folder from which packages are resolved. */
  readonly base: string;
  readonly entries: readonly Entry[];
  /** The index of the plugin under test in a node's plugins. Index 0 is always `host`. */
  readonly subject?: number;
  /** The configured plugins that cannot run on this machine. */
  readonly unavailable: readonly { readonly name: string; readonly reason: string }[];
}

async function listed(config: ConfigOptions) {
  return (await loadSettings(config)).plugins?.filter(({ use }) => use !== 'host');
}

function samePlugin(use: string | Plugin | undefined, path: string): boolean {
  const folderOf = (file: string) => (parse(file).name === 'index' ? dirname(file) : file);
  return typeof use === 'string' && folderOf(use) === folderOf(path);
}

/** Loads the configured plugins once, to learn their names and which of them can run. */
export async function select({ plugin, options, config: given = {} }: Wanted, key: string): Promise<Selection> {
  const { file, target } = await loadSettings(given);
  const config = { ...given, config: file ?? (false as const), target: target?.name };
  const requests = await listed(config);
  const path = plugin === undefined ? undefined : resolve(plugin);
  const base = requests?.[0]?.base ?? process.cwd();
  const interceptPlugin: OpenOptions['interceptPlugin'] = (request) => ({ ...request, optional: true });
  const node = await open({ ...config, key, listen: false, memory: 'host', log: 'silent', interceptPlugin });
  await node.close();

  const known = node.plugins.slice(1).map((status, index) => ({ ...status, use: requests ? index : status.name }));
  const chosen =
    known.find(({ name }) => name === plugin) ??
    known.find((_, index) => requests?.[index]?.use === plugin || (path && samePlugin(requests?.[index]?.use, path)));
  const others = known.filter((it) => plugin === undefined || it !== chosen);
  const unavailable = others.filter((it) => !it.available).map(({ name, reason = '' }) => ({ name, reason }));
  const entries: Entry[] = others.filter((it) => it.available).map(({ use }) => ({ use }));
  const selection = { config, base, entries, unavailable };

  if (plugin === undefined || plugin === 'host') {
    if (options !== undefined) throw new FarbufError('CONFIG', 'options need the name of a plugin that takes them');
    return { ...selection, subject: plugin ? 0 : undefined };
  }
  // The plugin under test keeps its position in the load order, since a later plugin may depend on it.
  const place = chosen ? known.slice(0, known.indexOf(chosen)).filter((it) => it.available).length : entries.length;
  entries.splice(place, 0, { use: chosen?.use ?? (existsSync(path!) ? path! : plugin), options });
  return { ...selection, subject: place + 1 };
}

export async function openOptions({ config, base, entries }: Selection, last: Plugin): Promise<OpenOptions> {
  const requests = await listed(config);
  const plugins = entries.map(({ use, options }) =>
    typeof use === 'string'
      ? { use, options }
      : { use: requests![use]!.use, options: options ?? requests![use]!.options },
  );
  return { ...config, plugins: [...plugins, last], interceptPlugin: (request) => ({ ...request, base }) };
}
