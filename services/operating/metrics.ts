import type { Service, ServiceHooks } from '../../core/index.js';
import type { MetricsServer } from './prometheus.js';

interface Metrics extends ServiceHooks {
  server?: MetricsServer;
}

/** Serves Prometheus metrics if the `metrics` setting is on. prom-client is not even imported otherwise. */
export const metrics: Service<Metrics> = {
  name: 'metrics',
  setup: (ctx) => ({
    async start() {
      const where = ctx.settings.metrics;
      if (where) this.server = await (await import('./prometheus.js')).serveMetrics(ctx, where);
    },
    stop() {
      this.server?.close();
    },
  }),
};
