import assert from 'node:assert/strict';
import { mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { capture, root, run } from '../../scripts/lib/commands.mjs';
import { cudaStandInEnv } from '../stand-ins/cuda/index.js';
import { KEY } from '../support/peers.js';
import { pythonTools } from './environment.js';

describe('the Python package', () => {
  const cwd = join(root, 'python');
  let tools, folder, wheel, env;
  const tool = (name, ...args) => run(join(tools, name), args, { cwd, env, stdio: 'inherit' });

  before(() => {
    tools = pythonTools();
    folder = mkdtempSync(join(tmpdir(), 'farbuf-'));
    capture(join(tools, 'python'), ['-m', 'pip', 'wheel', '--wheel-dir', folder, cwd]);
    wheel = join(folder, readdirSync(folder)[0]);
    env = {
      ...(process.platform === 'linux' && !process.env.FARBUF_TEST_GPU ? cudaStandInEnv() : process.env),
      FARBUF_EXECUTABLE: join(root, 'dist/cli/main.js'),
      FARBUF_CONFIG: 'false',
      FARBUF_KEY: KEY,
      FARBUF_SOCKET: join(folder, 'none.sock'),
    };
  });
  after(() => folder && rmSync(folder, { recursive: true, force: true }));

  it('passes ruff', () => tool('ruff', 'check', '--no-cache', '.', '../examples/python'));

  it('passes mypy', () => tool('mypy', '--cache-dir', join(folder, 'mypy')));

  it('runs from its wheel in an empty environment', () => {
    const python = join(folder, 'empty/bin/python');
    capture('python3', ['-m', 'venv', '--without-pip', join(folder, 'empty')]);
    capture(join(tools, 'python'), ['-m', 'pip', '--python', python, 'install', '--no-index', wheel]);
    assert.match(capture(python, ['-I', 'examples/python/hello.py'], { env }), /^b'done' b'hello' by shm$/m);
  });

  it('passes pytest, examples included, as installed from its wheel', () => {
    tool('python', '-m', 'pip', 'install', '-q', '--no-index', '--force-reinstall', wheel);
    tool('pytest', '-q', '-p', 'no:cacheprovider');
  });
});
