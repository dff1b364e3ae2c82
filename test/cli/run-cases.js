// Tests of `farbuf run` and `farbuf types`, which run against both the npm package and the executable.
import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { bin } from '../../scripts/lib/commands.mjs';

export function runCases(cli) {
  it('runs TypeScript with its arguments, one copy of farbuf for import and require, and its exit code', async () => {
    cli.write('package.json', '{ "type": "commonjs" }');
    cli.write('node_modules/farbuf/index.js', 'throw new Error("another copy")');
    cli.write('lib/old.cjs', `module.exports = [require('farbuf').FarbufError, require('farbuf/plugin').FarbufError];`);
    cli.write('lib/size.ts', 'export enum Size { Page = 4096 }');
    cli.write(
      'main.ts',
      `#!/usr/bin/env -S farbuf run\r
      import { FarbufError, open, type Region } from 'farbuf';\r
      import * as plugin from 'farbuf/plugin';
      import old from './lib/old.cjs';
      import { Size } from './lib/size.ts';
      const node = await open({ plugins: [], key: 'ab'.repeat(32) });
      const region: Region = await node.alloc(Size.Page);
      const same = [plugin.FarbufError, ...old].every((it) => it === FarbufError);
      console.log(JSON.stringify({ argv: process.argv.slice(1), size: region.size, same }));
      await node.close();
      process.exitCode = 7;`,
    );
    const args = ['a b', '--json', '--help', '--', '--config', 'x'];
    const { code, stdout, stderr } = await cli.run(['run', 'main.ts', ...args]);
    assert.equal(stderr, '');
    assert.deepEqual(JSON.parse(stdout), { argv: [`${cli.folder}/main.ts`, ...args], size: 4096, same: true });
    assert.equal(code, 7);
  });

  it('gives --config and --target to the script, and to a script that it forks from another folder', async () => {
    cli.write('etc/cluster.yaml', 'targets: { a: { streams: 3 }, b: { streams: 5 } }');
    cli.write(
      'main.ts',
      `import { fork } from 'node:child_process';
      import { loadSettings } from 'farbuf';
      console.log(process.argv[2], (await loadSettings()).streams as number);
      if (process.argv[2] === 'parent') fork(process.argv[1], ['child'], { cwd: 'etc' });`,
    );
    const result = await cli.run(['run', '--config', 'etc/cluster.yaml', '--target', 'b', 'main.ts', 'parent']);
    assert.deepEqual(result, { code: 0, stdout: 'parent 5\nchild 5\n', stderr: '' });
  });

  it('shows the line of an uncaught error, also after an enum, and ends though a node is open', async () => {
    cli.write(
      'main.ts',
      `import { FarbufError, open } from 'farbuf';
      enum Kind { Host }
      await open({ plugins: [] });
      function fail(kind: Kind): never {
        throw new FarbufError('CONFIG', 'mine ' + kind);
      }
      fail(Kind.Host);`,
    );
    const { code, stderr } = await cli.run(['run', 'main.ts']);
    assert.match(stderr, /mine 0\n\s+at fail \(.*main\.ts:5:15\)\n\s+at .*main\.ts:7:/);
    assert.equal(code, 1);
  });

  it('tells an await that never settles from an exit during one', async () => {
    cli.write('stuck.mjs', 'await new Promise(() => {});');
    cli.write('exit.mjs', 'await new Promise(() => setTimeout(() => process.exit()));');
    const [stuck, exit] = await Promise.all([cli.run(['run', 'stuck.mjs']), cli.run(['run', 'exit.mjs'])]);
    assert.match(stuck.stderr, /top-level await/);
    assert.deepEqual([stuck.code, exit.code, exit.stderr], [13, 0, '']);
  });

  it('names a script that is missing, and the line of a syntax error', async () => {
    cli.write('bad.ts', '\nconst a: = 1;');
    const [missing, bad] = await Promise.all([cli.run(['run', 'none.ts']), cli.run(['run', 'bad.ts'])]);
    assert.deepEqual([missing.code, missing.stderr], [2, 'farbuf: none.ts does not exist [INVALID]\n']);
    assert.match(bad.stderr, /bad\.ts:2/);
    assert.equal(bad.code, 1);
  });

  it('writes declarations with which the compiler finds the one mistake in a script', async () => {
    cli.write(
      'scripts/main.mts',
      `import { open } from 'farbuf';
      import { definePlugin, z } from 'farbuf/plugin';
      const options = z.object({ lanes: z.number() });
      const plugin = definePlugin({ name: 'p', apiVersion: 1, options, setup: (ctx) => void ctx.options.lanes.toFixed() });
      const node = await open({ plugins: [plugin], target: process.argv[2] });
      node.on('notify', ({ data }) => data.readUInt8());
      await node.alloc(true);`,
    );
    assert.equal((await cli.run(['types', 'scripts'])).code, 0);
    const flags = ['--noEmit', '--strict', '--module', 'nodenext', '--target', 'es2023', 'scripts/main.mts'];
    const { stdout } = spawnSync(bin('tsc'), flags, { cwd: cli.folder, encoding: 'utf8' });
    assert.match(stdout, /^scripts\/main\.mts\(7,\d+\): error TS2345: .*boolean.*\n$/);
  });
}
