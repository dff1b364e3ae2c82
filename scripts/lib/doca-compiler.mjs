// Installs pinned versions of nvcc and of DOCA's device headers, and compiles kernels with them.
import { join } from 'node:path';
import { capture } from './commands.mjs';
import { condaEnvironment } from './install.mjs';

// CUDA 12.2 is the first with the store instruction that rings a NIC's doorbell. Its PTX needs driver 535 or later.
const CUDA = ['cuda-nvcc-tools', 'cuda-nvvm-tools', 'cuda-nvvm-impl', 'cuda-crt-dev_linux-64'];
const HEADERS = ['cuda-cudart-dev_linux-64', 'cuda-cccl_linux-64'];
// This NCCL release includes version 2.0.2 of DOCA's device headers. The version matters, because DOCA's host library
// refuses device code that was built with a newer DOCA.
const NCCL = 'nccl=2.30.7.1';

function installed() {
  const pinned = [...CUDA, ...HEADERS].map((name) => `${name}=12.2.140`);
  return condaEnvironment('doca', ['--no-deps', ...pinned, NCCL]);
}

export function docaHeaders() {
  return join(installed(), 'include/nccl_device/gin/gdaki/doca_gpunetio');
}

/** Returns the PTX of a source file that includes farbuf_gpunetio.cuh. `source` is relative to the project's root. */
export function compileWithDoca(source) {
  const prefix = installed();
  const folders = ['native/include', join(prefix, 'targets/x86_64-linux/include'), docaHeaders()];
  const options = ['-std=c++17', '-ptx', '-arch=compute_80', '-allow-unsupported-compiler'];
  const includes = folders.map((folder) => `-I${folder}`);
  return capture(join(prefix, 'bin/nvcc'), [...options, ...includes, source, '-o', '-']);
}
