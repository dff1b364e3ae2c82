// Usage: node scripts/gpunetio-bundle.mjs OUTPUT.tar.xz
// Packs the gpunetio tests for a machine that has a GPU but neither Node nor a NIC. Run `npm run package` first, and
// have the nvcc of CUDA 12.8 or later on PATH. On the GPU machine, unpack the archive and run run.sh.
import { copyFileSync, mkdirSync, mkdtempSync, rmSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { compileKernels } from '../test/plugins/linux-cuda-doca/gpunetio/kernels.js';
import { capture, main, root, run, SetupError } from './lib/commands.mjs';
import { build } from './lib/compile.mjs';
import { docaHeaders } from './lib/doca-compiler.mjs';
import { debianPackages } from './lib/install.mjs';

const TESTS = 'test/plugins/linux-cuda-doca/gpunetio';
const FROM_TREE = [
  'package.json',
  'build/stand-ins/doca',
  'build/stand-ins/fabric',
  'examples/gpunetio',
  'examples/surface',
  'native/gpunetio/kernels.ptx',
  'test/plugins/linux-cuda-doca/adopt-opaque.js',
  'test/stand-ins/doca/index.js',
  'test/support',
  TESTS,
];

await main(() => {
  if (!process.argv[2]) throw new SetupError('name the archive to write');
  build();
  const made = mkdtempSync(join(tmpdir(), 'farbuf-bundle-'));
  try {
    copyFileSync(join(root, 'release/farbuf-linux-x64'), join(made, 'farbuf'));
    symlinkSync(`${TESTS}/on-gpu/run.sh`, join(made, 'run.sh'));
    mkdirSync(join(made, 'kernels'));
    compileKernels(join(made, 'kernels'));
    const includes = ['native', 'native/include', docaHeaders()].map((folder) => `-I${folder}`);
    const source = `${TESTS}/on-gpu/posting_rate.cu`;
    run('nvcc', ['-std=c++20', '-O2', '-arch=sm_90', ...includes, source, '-o', join(made, 'posting_rate')]);
    debianPackages('libvulkan-dev', 'libegl1');
    run('c++', ['-std=c++20', `${TESTS}/on-gpu/vulkan_owner.cc`, '-lvulkan', '-o', join(made, 'vulkan_owner')]);
    mkdirSync(join(made, 'vulkan'));
    for (const loader of ['libvulkan.so.1', 'libEGL.so.1', 'libGLdispatch.so.0'])
      copyFileSync(capture('c++', [`-print-file-name=${loader}`]).trim(), join(made, 'vulkan', loader));
    run('tar', ['-I', 'xz -0 -T2', '-cf', resolve(process.argv[2]), ...FROM_TREE, '-C', made, '.']);
  } finally {
    rmSync(made, { recursive: true });
  }
});
