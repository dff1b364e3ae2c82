import type { Plugin } from '../plugin.js';
import host from './host/index.js';
import linuxCudaDoca from './linux-cuda-doca/index.js';
import macosMetal from './macos-metal/index.js';
import tinygpuDriverkit from './tinygpu-driverkit/index.js';
import verbs from './verbs/index.js';

/** The first, `host`, is always loaded. */
export const builtInPlugins: readonly Plugin[] = [host, linuxCudaDoca, verbs, macosMetal, tinygpuDriverkit];
