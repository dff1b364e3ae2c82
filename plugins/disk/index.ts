// The kind of memory `disk`: the files in the folder that the setting `store` names.
import { API_VERSION, definePlugin, MEMORY_PROVIDER, MISSING_MEMORY, NODE_SETTINGS, STORAGE } from '../../plugin.js';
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
