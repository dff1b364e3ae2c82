// The library search path is fixed when a process starts, so every node with CUDA runs in a child.
import { readFileSync } from 'node:fs';
import { cudaStandInEnv } from '../../stand-ins/cuda/index.js';
import { useFolder } from '../../support/folder.js';
import { useNodes } from '../../support/peers.js';

export const KiB = 1024;
export const MiB = 1024 * KiB;

const realGpu = process.env.FARBUF_TEST_GPU === '1';

export function describeCuda(title, body) {
  if (process.platform !== 'linux') return describe.skip(`${title} (CUDA needs Linux)`, body);
  return describe(`${title}, on ${realGpu ? 'the real driver' : 'the stand-in libcuda'}`, body);
}

/** Settings that make a peer use the stand-in libcuda even when the other tests run on a real GPU. */
export const STAND_IN = { FAKE_CUDA_DEVICES: '2' };

export function cudaEnv(standInSettings) {
  return realGpu && !standInSettings ? process.env : cudaStandInEnv(standInSettings);
}

/** Returns a function that starts a peer with the CUDA plugin. */
export function useGpuPeers(hook) {
  const nodes = useNodes(hook);
  return (standInSettings, options = { plugins: ['linux-cuda-doca'] }) =>
    nodes.peer(options, { env: cudaEnv(standInSettings) });
}

/** Traces the driver calls of peers that start with `trace.settings`. `trace.take()` returns and clears the calls. */
export function useTrace() {
  const box = useFolder('farbuf-cuda-', { shared: true });
  const trace = {
    take(filter = /./) {
      const lines = readFileSync(box.path('trace'), 'utf8').split('\n');
      box.write('trace', '');
      return lines.filter((line) => filter.test(line));
    },
  };
  before(() => void (trace.settings = { FAKE_CUDA_TRACE: box.path('trace') }));
  beforeEach(() => void box.write('trace', ''));
  return trace;
}

export function shuffled(count) {
  const indices = Uint32Array.from({ length: count }, (_, i) => i);
  for (let i = count - 1; i > 0; i--) {
    const other = (Math.imul(i, 0x9e3779b1) >>> 4) % (i + 1);
    [indices[i], indices[other]] = [indices[other], indices[i]];
  }
  return indices;
}
