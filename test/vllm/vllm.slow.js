import { cpSync, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { capture, root, run } from '../../scripts/lib/commands.mjs';
import { pythonEnvironment } from '../../scripts/lib/install.mjs';
import { embedsNode, packagedWheel } from '../support/executable.js';

describe('vLLM and mlx-lm on a CPU, with farbuf from its wheel', () => {
  const cwd = join(root, 'test/vllm');
  let folder;

  after(() => folder && rmSync(folder, { recursive: true, force: true }));

  it('pass the tests of the KV connector and of the MLX server', function () {
    if (!embedsNode) {
      this.test.title += ' (skipped: needs Linux on x86-64, and micromamba)';
      this.skip();
    }
    // The list is complete. With its dependencies, vLLM would bring several GB of CUDA libraries.
    const pinned = readFileSync(join(cwd, 'rig/requirements.txt'), 'utf8').match(/^\w\S+/gm);
    const python = join(pythonEnvironment('vllm', ['--no-deps', ...pinned]), 'bin/python');
    folder = mkdtempSync(join(tmpdir(), 'farbuf-'));
    // Built from a copy, because a build leaves files beside its source.
    cpSync(join(cwd, 'rig/plugin'), join(folder, 'plugin'), { recursive: true });
    const flags = ['-q', '--no-deps', '--no-build-isolation', '--force-reinstall'];
    capture(python, ['-m', 'pip', 'install', ...flags, join(folder, 'plugin'), packagedWheel()]);
    const env = { ...process.env, PYTHONDONTWRITEBYTECODE: '' };
    run(python, ['-m', 'pytest', '-q', '-p', 'no:cacheprovider', '--basetemp', join(folder, 'tests')], {
      cwd,
      env,
      stdio: 'inherit',
    });
  });
});
