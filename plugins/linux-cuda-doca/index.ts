import {
  API_VERSION,
  definePlugin,
  DOCTOR_CHECK,
  FarbufError,
  GPU_DRIVER,
  HOST_PAGES,
  KNOWN_FAILURE,
  MEMORY_PROVIDER,
  messageOf,
  MISSING_TRANSPORT,
  RDMA,
  SURVEYOR,
  TESTED_PATH,
  TRANSPORT,
} from '../../plugin.js';
import { noDevices, startCuda } from './addon.js';
import { cudaIpc } from './cuda-ipc.js';
import { checks, knownFailures, testedPaths } from './doctor.js';
import { CudaDriver } from './driver.js';
import * as doca from './gpunetio/doctor.js';
import { gpuNamed } from './gpunetio/gpus.js';
import { gpunetio } from './gpunetio/transport.js';
import { CudaMemory } from './memory.js';
import { options } from './options.js';
import { cudaSurveyor, gpunetioSurveyor } from './survey.js';

export default definePlugin({
  name: 'linux-cuda-doca',
  apiVersion: API_VERSION,
  transportNames: ['cuda-ipc', 'gpunetio'],
  options,
  async setup(ctx) {
    for (const check of checks) ctx.provide(DOCTOR_CHECK, check);
    for (const failure of [...knownFailures, ...doca.knownFailures]) ctx.provide(KNOWN_FAILURE, failure);
    for (const path of [...testedPaths, ...doca.testedPaths]) ctx.provide(TESTED_PATH, path);

    const cuda = await startCuda();
    if (cuda.devices.length === 0) throw noDevices();
    const named = ctx.options.gpu === undefined ? undefined : gpuNamed(cuda, ctx.options.gpu);
    const memory = new CudaMemory(cuda, ctx.resolve(HOST_PAGES));
    const driver = new CudaDriver(cuda, memory);
    ctx.provide(MEMORY_PROVIDER, memory);
    ctx.provide(SURVEYOR, cudaSurveyor(cuda));
    ctx.provide(GPU_DRIVER, driver);
    ctx.provide(TRANSPORT, cudaIpc);

    // Resolve this on each use, since the verbs plugin may be loaded after this plugin.
    const rdma = () => ctx.resolveAll(RDMA).at(-1);
    const postingGpu = () => named ?? memory.firstUsed;
    ctx.provide(DOCTOR_CHECK, doca.gpunetioCheck(cuda, ctx.options, rdma));
    try {
      const transport = gpunetio({ cuda, driver, options: ctx.options, log: ctx.log, postingGpu, rdma });
      ctx.provide(TRANSPORT, transport);
      ctx.provide(SURVEYOR, gpunetioSurveyor(transport, ctx.options));
    } catch (error) {
      const absent = error instanceof FarbufError && error.code === 'NO_PATH';
      ctx.log[absent ? 'debug' : 'warn'](`gpunetio is left out: ${messageOf(error)}`);
      const fix = (error instanceof FarbufError && error.fix) || 'See the GPUNetIO check of "farbuf doctor"';
      ctx.provide(MISSING_TRANSPORT, { name: 'gpunetio', reason: messageOf(error), fix });
    }
  },
});
