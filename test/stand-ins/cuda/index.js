import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { fileURLToPath } from 'node:url';

const folder = fileURLToPath(new URL('../../../build/stand-ins/cuda', import.meta.url));

/**
 * Returns an environment in which a child process loads the stand-in libcuda. Settings, with their defaults:
 *
 *   FAKE_CUDA_DEVICES=2          how many GPUs there are
 *   FAKE_CUDA_MEMORY=2147483648  bytes that a process can allocate on each
 *   FAKE_CUDA_PEER_ACCESS=1      whether they can address each other
 *   FAKE_CUDA_COMPUTE_MODE=0     the CUcomputemode that they report
 *   FAKE_CUDA_LOCKS              a folder of lock files, by which compute mode 3 limits each GPU to one process
 *   FAKE_CUDA_VERSION=12040      what cuDriverGetVersion reports
 *   FAKE_CUDA_INIT_ERROR=0       what cuInit returns
 *   FAKE_CUDA_STALLED=0          while 1, cuEventQuery lets no queued work run
 *   FAKE_CUDA_RDMA=1             whether they support GPUDirect RDMA
 *   FAKE_CUDA_DMABUF=1           whether they export dma-bufs; 2 if they claim to and then fail
 *   FAKE_CUDA_WRITE_ORDERING=100 the CUGPUDirectRDMAWritesOrdering that they report; set it to 0 to require flushes
 *   FAKE_CUDA_TRACE              a file that gets a line for each context, kernel, copy and IPC mapping
 */
export function cudaStandInEnv(overrides = {}) {
  if (!existsSync(join(folder, 'libcuda.so.1'))) throw new Error('The stand-in libcuda is not built: run "npm test"');
  const LD_LIBRARY_PATH = [folder, process.env.LD_LIBRARY_PATH].filter(Boolean).join(delimiter);
  return { ...process.env, LD_LIBRARY_PATH, ...overrides };
}
