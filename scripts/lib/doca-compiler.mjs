// NVIDIA's compiler and DOCA's device headers, both pinned.
import { join } from 'node:path';
import { capture } from './commands.mjs';
import { condaEnvironment } from './install.mjs';

// CUDA 12.2 is the first with the store that rings a doorbell, and its PTX loads on drivers from 535 on.
const CUDA = ['cuda-nvcc-tools', 'cuda-nvvm-tools', 'cuda-nvvm-impl', 'cuda-crt-dev_linux-64'];
const HEADERS = ['cuda-cudart-dev_linux-64', 'cuda-cccl_linux-64'];
// It carries DOCA's device code 2.0.2. A host library refuses device code that is newer than itself.
const NCCL = 'nccl=2.30.7.1';

function installed() {
  const pinned = [...CUDA, ...HEADERS].map((name) => `${name}=12.2.140`);
  return condaEnvironment('doca', ['--no-deps', ...pinned, NCCL]);
}

export function docaHeaders() {
  return join(installed(), 'include/nccl_device/gin/gdaki/doca_gpunetio');
}

/** The PTX of a source file that includes farbuf_gpunetio.cuh. Paths count from the root. */
export function compileWithDoca(source) {
  const prefix = installed();
  const folders = ['native/include', join(prefix, 'targets/x86_64-linux/include'), docaHeaders()];
  const options = ['-std=c++17', '-ptx', '-arch=compute_80', '-allow-unsupported-compiler'];
  const includes = folders.map((folder) => `-I${folder}`);
  return capture(join(prefix, 'bin/nvcc'), [...options, ...includes, source, '-o', '-']);
}
