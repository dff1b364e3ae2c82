import type { Plugin } from '../plugin.js';
import disk from './disk/index.js';
import etcd from './etcd/index.js';
import host from './host/index.js';
import linuxCudaDoca from './linux-cuda-doca/index.js';
import macosMetal from './macos-metal/index.js';
import tinygpuDriverkit from './tinygpu-driverkit/index.js';
import verbs from './verbs/index.js';

/** The plugins that the `plugins` setting can name. The first, `host`, is loaded even if the setting omits it. */
export const builtInPlugins: readonly Plugin[] = [host, linuxCudaDoca, verbs, macosMetal, tinygpuDriverkit];

/** Plugins that are enabled by the `store` and `directory` settings, regardless of the `plugins` setting. */
export const unlistedPlugins: readonly Plugin[] = [disk, etcd];

export { perftest, type PerftestOptions, type PerftestRow } from './verbs/index.js';
export { handOver } from './disk/index.js';
