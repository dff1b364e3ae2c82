import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { capture, root } from '../../scripts/lib/commands.mjs';
import { digestOf } from '../../scripts/package/bases.mjs';
import { useExecutable } from '../support/executable.js';
import { cacheFolder, pythonEnvironment } from '../support/install.js';

const text = (path) => readFileSync(join(root, path), 'utf8');

describe('the executable, in an empty folder with an empty PATH', () => {
  const farbuf = useExecutable();

  it('prints its version', async () => {
    assert.ok((await farbuf.run('--version')).includes(JSON.parse(text('package.json')).version));
  });

  it('runs bench, and leaves no file behind', async () => {
    const { rows } = await farbuf.json('bench');
    assert.ok(rows.length > 0);
    for (const row of rows) assert.ok(row.verified && row.bytesPerSecond > 0, JSON.stringify(row));
    for (const folder of [farbuf.folder, farbuf.temporary]) assert.deepEqual(readdirSync(folder), []);
  });

  it('copies a file to a node and back', async () => {
    const bytes = randomBytes(5_000_003);
    farbuf.write('in', bytes);
    const node = `far://${await farbuf.serve()}`;
    await farbuf.run('cp', 'in', `${node}/data`);
    const listed = await farbuf.json('ls', node);
    assert.deepEqual(
      listed.map(({ name, size }) => [name, size]),
      [['data', bytes.length]],
    );
    await farbuf.run('cp', `${node}/data`, 'out');
    assert.ok(farbuf.read('out').equals(bytes));
  });

  for (const [name, content] of Object.entries({
    '.farbufrc': 'strems: 1',
    '.farbufrc.json': '{ "strems": 1, /* comment */ }',
    'farbuf.config.cjs': `module.exports = { strems: require('farbuf/plugin').API_VERSION };`,
    'farbuf.config.ts': `import { open } from 'farbuf';\nconst strems: number = open.length;\nexport default { strems };`,
  })) {
    it(`reads ${name}`, async () => {
      farbuf.write(name, content, 0o644);
      await assert.rejects(farbuf.run('key', 'show'), { code: 2, stderr: /Did you mean "streams"/ });
    });
  }

  it("takes distilgpt2's weights through two nodes and back, unchanged", async () => {
    const python = join(pythonEnvironment('hub', ['huggingface_hub>=0.30,<2']), 'bin/python');
    const download = `import sys, huggingface_hub as hub
print(hub.hf_hub_download('distilbert/distilgpt2', 'model.safetensors', cache_dir=sys.argv[1]))`;
    const model = capture(python, ['-c', download, join(cacheFolder, 'models')]).trim();
    const [first, second] = await Promise.all([farbuf.serve(), farbuf.serve()]);
    await farbuf.run('cp', model, `far://${first}/model`);
    await farbuf.run('cp', `far://${first}/model`, `far://${second}/model`);
    await farbuf.run('cp', `far://${second}/model`, 'back.safetensors');
    assert.equal(digestOf(farbuf.path('back.safetensors')), digestOf(model));
  });

  it('has its licences beside it, and the same notices as the repository', () => {
    assert.match(text('release/LICENSE.node'), /^Node\.js is licensed/);
    const current = text('release/THIRD_PARTY_NOTICES.md') === text('THIRD_PARTY_NOTICES.md');
    assert.ok(current, 'THIRD_PARTY_NOTICES.md is out of date: run "npm run notices"');
  });
});
