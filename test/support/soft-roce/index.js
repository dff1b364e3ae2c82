// Runs tests in QEMU guests that have the real libibverbs and the kernel's Soft-RoCE.
import { execFile } from 'node:child_process';
import { mkdirSync, mkdtempSync, rmSync } from 'node:fs';
import { basename, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';
import { capture } from '../../../scripts/lib/commands.mjs';
import { cacheFolder } from '../install.js';

const RDMA_VM = fileURLToPath(new URL('./rdma-vm', import.meta.url));
const GUEST_SECONDS = '1500';

/** Like `describe`, but skipped on machines that cannot run the guests. */
export function describeOnSoftRoce(title, body) {
  if (process.platform === 'linux' && process.arch === 'x64') return describe(title, body);
  return describe.skip(`${title} (its guests need Linux on x86-64)`, body);
}

/**
 * Installs what guests need, and makes the folder that they all run in. Each of `scripts` is bundled into that folder,
 * because a guest takes far longer to resolve hundreds of modules than to run a test.
 */
export async function prepareGuests(scripts) {
  capture(RDMA_VM, ['--setup']);
  // Bundles must lie three levels below the root, like dist/core/native, since addons are loaded by a relative path.
  const parent = join(cacheFolder, 'soft-roce');
  mkdirSync(parent, { recursive: true });
  const folder = mkdtempSync(join(parent, 'guests-'));
  await build({
    entryPoints: scripts.map((url) => fileURLToPath(url)),
    entryNames: '[name]',
    outdir: folder,
    bundle: true,
    splitting: true,
    minifyWhitespace: true,
    format: 'esm',
    platform: 'node',
    mainFields: ['module', 'main'],
    external: ['typescript'],
    banner: { js: "const require = process.getBuiltinModule('node:module').createRequire(import.meta.url);" },
  });
  return {
    folder,
    /** The command that runs one of the scripts. */
    node: (script) => [process.execPath, join(folder, basename(fileURLToPath(script)))],
    /** Runs rdma-vm with these arguments. Resolves even if the command fails, so the caller can show its output. */
    run: (...args) =>
      new Promise((resolve) => {
        execFile(RDMA_VM, ['--timeout', GUEST_SECONDS, ...args], { cwd: folder }, (error, stdout, stderr) =>
          resolve({ status: error ? (error.code ?? error.signal) : 0, stdout, stderr }),
        );
      }),
    remove: () => rmSync(folder, { recursive: true }),
  };
}
