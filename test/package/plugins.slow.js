import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { cpSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { bin, root } from '../../scripts/lib/commands.mjs';
import { assertConforms } from '../support/conformance.js';
import { useExecutable } from '../support/executable.js';
import { writeFiles } from '../support/safetensors.js';

const GUIDE_ADDRESS = '127.0.0.1:7400';

describe('plugins and the executable', () => {
  const farbuf = useExecutable();
  const inFolder = (command, ...args) => execFileSync(command, args, { cwd: farbuf.folder, encoding: 'utf8' });

  it('follows docs/plugins.md from an empty folder', async () => {
    assert.deepEqual(readdirSync(farbuf.folder), []);
    const guide = readFileSync(join(root, 'docs/plugins.md'), 'utf8');
    const printed = new Map();
    let address;
    for (const [, language, text] of guide.matchAll(/^```(\w+)\n(.*?)^```/gms)) {
      if (language !== 'sh') {
        farbuf.write(/^\S+ (\S+)/.exec(text)[1], text);
        continue;
      }
      for (const line of text.trim().split('\n')) {
        const [command, ...args] = line.replace(GUIDE_ADDRESS, address).split(' ');
        if (command !== 'farbuf') inFolder(command, ...args);
        else if (args[0] === 'serve') address = await farbuf.serve();
        else printed.set(line, await farbuf.run(...args));
      }
    }

    const printedBy = (start) => [...printed].filter(([line]) => line.startsWith(start)).map(([, text]) => text);
    const [typescript, native, transport] = printedBy('farbuf plugin test');
    assert.match(typescript, /^tcp my-memory:0 to my-memory:0 +\d+ passed$/m);
    assert.match(native, /^tcp fast-memory:0 to fast-memory:0 +\d+ passed$/m);
    assert.match(transport, /^unix my-memory:0 to my-memory:0 +\d+ passed/m);
    assert.match(printedBy('farbuf plugin list')[0], /^my-memory +memory +my-memory:0$/m);
    assert.equal(printedBy('farbuf run')[0].trim(), /It prints `(.*)`/.exec(guide)[1]);
    const [share] = await farbuf.json('ls', `far://${address}`);
    assert.deepEqual([share.name, share.memory], ['greeting', 'my-memory:0']);
    for (const folder of ['my-memory', 'fast-memory']) inFolder(bin('tsc'), '-p', folder);
  });

  for (const example of ['plugin-typescript', 'plugin-native']) {
    it(`runs examples/${example} with no node_modules`, async () => {
      const filter = (path) => !path.endsWith('/build');
      cpSync(join(root, 'examples', example), farbuf.path(example), { recursive: true, dereference: true, filter });
      if (example === 'plugin-native') {
        inFolder('cmake', '-S', example, '-B', `${example}/build`);
        inFolder('cmake', '--build', `${example}/build`);
      }
      const report = await farbuf.json('plugin', 'test', example, '--grep', '^(memory|node|tcp example:0 to ex)');
      assertConforms(report, ['memory example:0', 'tcp example:0 to example:0']);
    });
  }

  it('loads installed packages, both ESM and CommonJS', async () => {
    const body = (name) => `definePlugin({ name: '${name}', apiVersion: 1, setup() {} })`;
    writeFiles(farbuf.path('node_modules'), {
      'esm/package.json': JSON.stringify({ name: 'esm', exports: { import: './p.mjs' } }),
      'esm/p.mjs': `import { definePlugin } from 'farbuf/plugin'; export default ${body('esm')}`,
      'cjs/package.json': JSON.stringify({ name: 'cjs', main: 'p.js' }),
      'cjs/p.js': `const { definePlugin } = require('farbuf/plugin'); module.exports = ${body('cjs')}`,
    });
    farbuf.write('.farbufrc', 'plugins: [esm, cjs]');
    const listed = await farbuf.json('plugin', 'list');
    assert.deepEqual(
      listed.map(({ name, reason }) => reason ?? name),
      ['host', 'esm', 'cjs'],
    );
  });
});
