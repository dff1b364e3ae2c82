// The plugin, changed to give each process its own stand-in card, so that both ends of a conformance copy can use one.
import { definePlugin, MEMORY_PROVIDER } from 'farbuf/plugin';
import plugin from '../../../dist/plugins/tinygpu-driverkit/index.js';
import { standInCard } from '../../stand-ins/tinygpu/index.js';

export default definePlugin({
  ...plugin,
  setup(ctx) {
    const { options } = standInCard({ card: 'ampere' }, ctx.options.locks);
    const provide = (token, value) => {
      if (token === MEMORY_PROVIDER) for (const kind of value.kinds()) kind.exclusive = false;
      ctx.provide(token, value);
    };
    return plugin.setup({ ...ctx, options: { ...ctx.options, ...options }, provide });
  },
});
