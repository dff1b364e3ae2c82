import type { PluginRequest } from '../config/settings.js';
import { API_VERSION, type Plugin } from '../contracts/plugin.js';
import { FarbufError } from '../errors.js';
import { importFile } from '../modules.js';
import { locate } from './locate.js';

/** Resolves and imports the plugin that a request names, and checks its shape and API version. */
export async function importPlugin({ use, base }: PluginRequest, builtIn: readonly Plugin[]): Promise<Plugin> {
  let plugin: unknown =
    typeof use === 'string'
      ? (builtIn.find(({ name }) => name === use) ?? (await importFile(await locate(use, base))))
      : use;
  // A module compiled to CommonJS nests its default export inside another `default`.
  while (isObject(plugin) && !('setup' in plugin) && 'default' in plugin) plugin = plugin.default;
  if (!isObject(plugin) || typeof plugin.name !== 'string' || typeof plugin.setup !== 'function') {
    throw new FarbufError('CONFIG', 'it is not a plugin', {
      fix: 'Export definePlugin({ name, apiVersion, setup }) as the default',
    });
  }
  if (plugin.apiVersion !== API_VERSION) {
    throw new FarbufError(
      'CONFIG',
      `it is written for plugin API version ${String(plugin.apiVersion)}, and this farbuf has version ${API_VERSION}`,
      { fix: 'Upgrade the older of the two' },
    );
  }
  return plugin as unknown as Plugin;
}

function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null;
}
