import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { SCRIPTED } from '../conformance/faults.js';
import { useCommandLine } from '../support/command-line.js';

describe('farbuf plugin', () => {
  const cli = useCommandLine();
  const plugin = (...args) => cli.run(['plugin', ...args]);

  it('lists what plugins provide, and the reason for one that would stop other commands', async () => {
    cli.write(
      'conf/bad.mjs',
      `export default { name: 'bad', apiVersion: 1, setup() { throw new Error('no \\x1b card') } }`,
    );
    cli.write('conf/rc.json', JSON.stringify({ plugins: [SCRIPTED, './bad.mjs'] }));
    const stdout = await cli.succeeds(['plugin', 'list', '--config', 'conf/rc.json']);
    assert.match(stdout, /^scripted +memory +scripted:0\n +GPUs +scripted:0\nbad +unavailable +no \\u\{1b\} card$/m);
  });

  it('writes a plugin named after its folder, and tests it by that name once it is in the rc file', async () => {
    assert.match((await plugin('new', "Ann's GPU")).stdout, /farbuf plugin test '\.\/Ann'\\''s GPU'/);
    cli.write('.farbufrc', `plugins: ["./Ann's GPU"]`);
    const { code, stdout } = await plugin('test', 'ann-s-gpu', '--grep', 'zeroed', '--light', '--json');
    assert.deepEqual([code, JSON.parse(stdout).results.map(({ group }) => group)], [0, ['memory ann-s-gpu:0']]);
  });

  it('writes nothing in a folder that is not empty', async () => {
    cli.write('taken/notes.txt', '');
    await cli.fails(['plugin', 'new', 'taken'], /taken is not empty/, { code: 1 });
    assert.deepEqual(readdirSync(cli.path('taken')), ['notes.txt']);
  });

  it("takes options from the flag in place of the rc file's, and exits 1 with a report of what failed", async () => {
    cli.write('.farbufrc', JSON.stringify({ plugins: [{ use: SCRIPTED, options: { fault: 'leak' } }] }));
    const { code, stdout } = await plugin('test', SCRIPTED, '--options', '{"fault":"dirty"}', '--grep', 'zeroed');
    assert.equal(code, 1);
    assert.match(stdout, /FAILED: is zeroed.*\n +1 new bytes, after a free: .*\n\nFAIL: 1 failed\n$/);
  });

  it('exits 2 for a plugin that does not exist', async () => {
    const message = /plugin "nonesuch" cannot be used: it is not a built-in plugin/;
    await cli.fails(['plugin', 'test', 'nonesuch'], message, { code: 2 });
  });
});
