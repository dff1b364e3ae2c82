import { cpSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { capture, root, run } from '../../scripts/lib/commands.mjs';
import { pythonEnvironment } from '../../scripts/lib/install.mjs';
import { embedsNode, packagedWheel } from '../support/executable.js';
import { useFolder } from '../support/folder.js';
import { skipUnless } from '../support/skip.js';

describe('vLLM and mlx-lm on a CPU, with farbuf from its wheel', () => {
  const cwd = join(root, 'test/vllm');
  const box = useFolder();

  it('pass the tests of the KV connector and of the MLX server', function () {
    skipUnless(this, embedsNode, 'Linux on x86-64, and micromamba');
    // requirements.txt lists every package needed. Without --no-deps, vLLM would install several GB of CUDA libraries.
    const pinned = readFileSync(join(cwd, 'rig/requirements.txt'), 'utf8').match(/^\w\S+/gm);
    const python = join(pythonEnvironment('vllm', ['--no-deps', ...pinned]), 'bin/python');
    // Built from a copy, because a build leaves files beside its source.
    cpSync(join(cwd, 'rig/plugin'), box.path('plugin'), { recursive: true });
    const flags = ['-q', '--no-deps', '--no-build-isolation', '--force-reinstall'];
    capture(python, ['-m', 'pip', 'install', ...flags, box.path('plugin'), packagedWheel()]);
    const env = { ...process.env, PYTHONDONTWRITEBYTECODE: '' };
    const pytest = ['-m', 'pytest', '-q', '-p', 'no:cacheprovider', '--basetemp', box.path('tests')];
    run(python, pytest, { cwd, env, stdio: 'inherit' });
  });
});
