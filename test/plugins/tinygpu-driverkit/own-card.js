// Wraps the plugin so that each process has its own stand-in card. A conformance test can then copy between two cards.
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
