import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { fileURLToPath } from 'node:url';

const folder = (name) => fileURLToPath(new URL(`../../../build/stand-ins/${name}`, import.meta.url));

export const docaStandInIsBuilt = existsSync(join(folder('doca'), 'libdoca_gpunetio_host.so.3'));

function withLibraries(names, overrides, base) {
  const LD_LIBRARY_PATH = [...names.map(folder), base.LD_LIBRARY_PATH].filter(Boolean).join(delimiter);
  return { ...base, LD_LIBRARY_PATH, FAKE_VERBS_DEVICES: '1', ...overrides };
}

/**
 * Returns an environment in which a child process loads a libibverbs whose NICs reach other local processes.
 * The NIC is a thread that copies through the CUDA driver, real or stand-in. The ports, their settings and
 * FAKE_VERBS_TRACE are those of ../verbs.
 *
 *   FAKE_DOCA_UNSTOPPABLE=0   1 if queue pairs refuse to stop, though destroying them reports success
 *   FAKE_DOCA_RETRY_MS=20000   how long a request waits for its answer; its packets may still land after that
 *   FAKE_DOCA_BAD_KEY=0   1 if the keys with which peers write to GPU memory are wrong
 */
export function fabricEnv(overrides = {}, base = process.env) {
  return withLibraries(['fabric'], overrides, base);
}

/**
 * Like `fabricEnv`, and adds the stand-in libdoca_gpunetio_host. Settings are read at each use:
 *
 *   FAKE_DOCA_VERSION=196608      major << 16 | minor << 8 | patch
 *   FAKE_DOCA_OLDEST_DEVICE_CODE  the oldest version of device code that the library accepts, encoded likewise
 *   FAKE_DOCA_GPU_DOORBELL=1      0 if the driver cannot map the doorbell into the GPU
 *   FAKE_DOCA_NO_QUEUES=0         1 if no queue pair can be made, as on a NIC of another make
 *   FAKE_DOCA_STOPS_AFTER         how many requests a queue pair completes before its NIC falls silent
 *
 * The stand-in writes these lines to the trace: "gpu BUS_ID", "create NIC" and
 * "destroy REQUESTS RELAYED_BY_THE_PROXY".
 */
export function docaEnv(overrides = {}, base = process.env) {
  return withLibraries(['doca', 'fabric'], overrides, base);
}
