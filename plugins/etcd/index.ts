// Provides a directory of nodes in etcd, configured by the `directory` and `etcd` settings.
import { API_VERSION, definePlugin, DIRECTORY, formatAddress, NODE_SETTINGS } from '../../plugin.js';

export default definePlugin({
  name: 'etcd',
  apiVersion: API_VERSION,
  setup(ctx) {
    const { directory, timeouts } = ctx.resolve(NODE_SETTINGS);
    if (!directory) return;
    ctx.provide(DIRECTORY, {
      servers: directory.endpoints.map(formatAddress),
      entryTtlMs: directory.leaseMs,
      // Import on first use, since gRPC is slow to load.
      connect: async (server) => (await import('./directory.js')).connect(server, directory, timeouts.connect),
    });
  },
});
