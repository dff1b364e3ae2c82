// Provides the `disk` kind of memory, which is backed by the files in the folder given by the `store` setting.
import { existsSync } from 'node:fs';
import {
  API_VERSION,
  definePlugin,
  FarbufError,
  MEMORY_PROVIDER,
  MISSING_MEMORY,
  NODE_SETTINGS,
  STORAGE,
} from '../../plugin.js';
import { Store } from './store.js';

export default definePlugin({
  name: 'disk',
  apiVersion: API_VERSION,
  async setup(ctx) {
    const { store: folder } = ctx.resolve(NODE_SETTINGS);
    if (folder === undefined) {
      const fix = 'Start that node with "farbuf serve --store DIR", or set "store" in its target';
      return ctx.provide(MISSING_MEMORY, { name: 'disk', fix });
    }
    const store = await Store.open(folder);
    ctx.provide(MEMORY_PROVIDER, store.memory);
    ctx.provide(STORAGE, store);
  },
});

/**
 * Treats a store's existing files as peer-created, so that peers may replace and remove them. Each name is a file, a
 * folder, or empty for the whole store. Returns the files whose ownership changed. Safe while a node is serving.
 */
export async function handOver(folder: string, names: readonly string[]): Promise<string[]> {
  if (!existsSync(folder)) throw new FarbufError('NOT_FOUND', `there is no store at ${folder}`);
  const store = await Store.open(folder);
  try {
    const given: string[][] = [];
    for (const name of names) given.push(await store.handOver(name.replace(/^\.(\/|$)|\/+$/g, '')));
    return given.flat();
  } finally {
    store.memory.close();
  }
}
