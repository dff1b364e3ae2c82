import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { cpSync, existsSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { bin, capture, root } from '../../scripts/lib/commands.mjs';
import { useFolder } from '../support/folder.js';

const PROGRAM = `import { open } from 'farbuf';
import { definePlugin } from 'farbuf/plugin';

const node = await open({ plugins: [definePlugin({ name: 'mine', apiVersion: 1, setup() {} })] });
const [from, to] = [await node.alloc(4), await node.alloc(4)];
from.bytes().set([1, 2, 3, 4]);
const copied: number = (await node.copy(from, to)).bytes;
console.log(copied, to.bytes().join());
await node.close();

// @ts-expect-error This would pass if the types were missing.
export const wrong = () => open({ streams: 'many' });
`;

describe('the npm package', () => {
  // Drops the npm_* variables, which would point a nested npm at this project, and the user's FARBUF_* settings.
  const inherited = Object.entries(process.env).filter(([name]) => !/^(npm_|FARBUF_)/.test(name));
  const env = { ...Object.fromEntries(inherited), FARBUF_KEY: randomBytes(32).toString('hex'), FARBUF_CONFIG: 'false' };
  env.CCACHE_BASEDIR = tmpdir(); // so that the second build reuses the first's objects
  const box = useFolder('farbuf-install-');

  function installAndUse(source) {
    const options = { cwd: box.path('app'), env };
    box.write('app/package.json', '{ "private": true, "type": "module" }');
    box.write('app/program.ts', PROGRAM);
    capture('npm', ['install', '--no-audit', '--no-fund', source], options);

    const bench = ['bench', '--size', '1MiB', '--duration', '0.2', '--json'];
    const { rows } = JSON.parse(capture('node_modules/.bin/farbuf', bench, options));
    assert.ok(rows.length > 0 && rows.every((row) => row.verified));
    capture(
      bin('tsc'),
      ['--strict', '--module', 'nodenext', '--target', 'es2023', '--types', 'node', 'program.ts'],
      options,
    );
    assert.equal(capture(process.execPath, ['program.js'], options), '4 1,2,3,4\n');
    const has = (path) => existsSync(join(options.cwd, 'node_modules/farbuf', path));
    assert.deepEqual(['farbuf.schema.json', 'LICENSE', 'test'].map(has), [true, true, false]);
  }

  it('works when installed from a tarball', () => {
    const tarball = capture('npm', ['pack', '--silent', '--pack-destination', box.folder], { env }).trim();
    installAndUse(box.path(tarball));
  });

  it('works when installed from git', () => {
    // Commits the working tree to a new repository, so that uncommitted changes are tested too.
    const cwd = box.path('repository');
    const files = capture('git', ['ls-files', '-z', '--cached', '--others', '--exclude-standard']).split('\0');
    for (const file of files) if (file && existsSync(join(root, file))) cpSync(join(root, file), join(cwd, file));
    const identity = ['-c', 'user.name=test', '-c', 'user.email=test@example.invalid', '-c', 'commit.gpgsign=false'];
    for (const args of [['init'], ['add', '.'], [...identity, 'commit', '-m', 'Test']]) capture('git', args, { cwd });
    installAndUse(`git+file://${cwd}`);
  });
});
