import {
  API_VERSION,
  definePlugin,
  DOCTOR_CHECK,
  GPU_DRIVER,
  HOST_PAGES,
  KNOWN_FAILURE,
  MEMORY_PROVIDER,
  PAGE_USER,
  TESTED_PATH,
  TRANSPORT,
  type TestedPath,
} from '../../plugin.js';
import { checksOf } from './doctor.js';
import { MetalDriver } from './driver.js';
import { knownFailures } from './known-failures.js';
import { MetalMemory } from './memory.js';
import { openMetal } from './metal.js';
import { options } from './options.js';
import { Rdma } from './rdma.js';
import { Thunderbolt } from './thunderbolt.js';

const testedPaths = ['metal', 'iosurface', 'thunderbolt'].map((name): TestedPath => ({
  name,
  level: 'stand-in',
  detail: 'on Linux; it has not run on a Mac',
}));

export default definePlugin({
  name: 'macos-metal',
  apiVersion: API_VERSION,
  transportNames: ['thunderbolt'],
  options,
  setup(ctx) {
    for (const failure of knownFailures) ctx.provide(KNOWN_FAILURE, failure);
    for (const path of testedPaths) ctx.provide(TESTED_PATH, path);

    const metal = openMetal();
    const rdma = Rdma.load(ctx.options);
    const pages = ctx.resolve(HOST_PAGES);
    const memory = new MetalMemory(metal, pages, rdma?.expose);
    ctx.provide(MEMORY_PROVIDER, memory);
    if (rdma) ctx.provide(PAGE_USER, rdma);
    ctx.provide(GPU_DRIVER, new MetalDriver(metal, memory));
    ctx.provide(TRANSPORT, new Thunderbolt(rdma, ctx.options, ctx.log));
    for (const check of checksOf(metal, pages, rdma)) ctx.provide(DOCTOR_CHECK, check);
  },
});
