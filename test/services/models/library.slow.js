import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { cudaEnv, describeCuda } from '../../plugins/linux-cuda-doca/gpu-peers.js';
import { useCommandLine } from '../../support/command-line.js';
import { pythonEnvironment } from '../../support/install.js';
import { KEY, useNodes } from '../../support/peers.js';

const WRITE = `
import numpy as np, os
from safetensors.numpy import save_file
os.mkdir("m")
rng = np.random.default_rng(1)
for n, types in enumerate([["u1", "f2", "f8", "?"], ["i2", "f4", "i8"]]):
    tensors = {f"w.{t}": (rng.random((7, 3, 5)) * 100).astype(t) for t in types}
    save_file({**tensors, f"scalar.{n}": np.array(n, "f4")}, f"m/{n}.safetensors", {"format": "np"})
`;
const READ = `
import json, sys
from safetensors.numpy import load_file
tensors = {name: t for path in sys.argv[1:] for name, t in load_file(path).items() if name.startswith("w.")}
print(json.dumps({name: [list(t.shape), t.tobytes().hex(), t[2:6, 1:].tobytes().hex()] for name, t in tensors.items()}))
`;

describeCuda('files of the safetensors library', () => {
  const cli = useCommandLine();
  const nodes = useNodes();
  let python;
  before(() => {
    const program = join(pythonEnvironment('safetensors', ['safetensors', 'numpy']), 'bin/python');
    python = (...args) => execFileSync(program, ['-c', ...args], { cwd: cli.folder, encoding: 'utf8' });
  });

  it('arrive in GPU memory, whole and sliced, as it loads them, and it loads what --tensors writes', async () => {
    python(WRITE);
    const expected = JSON.parse(python(READ, 'm/0.safetensors', 'm/1.safetensors'));
    assert.equal(Object.keys(expected).length, 7);
    const { url } = await nodes.node({ store: cli.folder });
    const reader = await nodes.peer({ plugins: ['linux-cuda-doca'] }, { env: cudaEnv() });
    const fetched = await reader.run(async ({ node, load }, model) => {
      const viaGpu = async (view) => {
        const region = await node.alloc(view.size, { memory: 'cuda:0' });
        await node.copy(view, region, { verify: true });
        return (await load(node, region)).toString('hex');
      };
      const all = {};
      for (const tensor of await node.tensors(model)) {
        if (tensor.shape.length > 0)
          all[tensor.name] = [tensor.shape, await viaGpu(tensor), await viaGpu(tensor.rows(2, 6).columns(1))];
      }
      return all;
    }, `${url}/m`);
    assert.deepEqual(fetched, expected);

    const { code, stderr } = await cli.run(['cp', `${url}/m`, 'one.safetensors', '--tensors', 'w.*'], {
      env: { FARBUF_KEY: KEY },
    });
    assert.equal(code, 0, stderr);
    assert.deepEqual(JSON.parse(python(READ, 'one.safetensors')), expected);
  });
});
