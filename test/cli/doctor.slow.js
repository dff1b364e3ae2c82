import assert from 'node:assert/strict';
import { existsSync, readFileSync } from 'node:fs';
import { eventually } from '../support/peers.js';
import { skipUnless } from '../support/skip.js';
import { cells, useDoctor } from './doctor-support.js';

const BLOCK_FOREVER = 'Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);';

describe('farbuf doctor, with plugins that hang or crash', () => {
  const { cli, start, doctor, plugin, listPlugins } = useDoctor();

  it('names plugins and checks that hang, crash or throw, and examines the rest', async () => {
    const check = (name, body) => `ctx.provide(farbuf.DOCTOR_CHECK, { name: '${name}', run() { ${body} } });`;
    listPlugins(
      plugin('hangs', BLOCK_FOREVER),
      {
        use: plugin('crashes', `fs.writeSync(2, 'last words\\n'); process.kill(process.pid, 'SIGKILL');`),
        optional: true,
      },
      plugin('throws', `throw new Error('no device');`),
      plugin(
        'checks',
        check('stuck', 'return new Promise(() => {});') +
          check('exits', 'process.exit(3);') +
          check('rude', `console.log('noise'); return 'fine';`) +
          check('after', `return { status: 'ok', evidence: 'seen' };`),
      ),
    );
    const { code, plugins, checks, matrix } = await doctor(['--timeout', '4']);
    assert.deepEqual(
      plugins.map(({ status }) => status),
      ['available', 'failed', 'failed', 'failed', 'available'],
    );
    assert.match(`${plugins[1].name}: ${plugins[1].reason}`, /hangs\.mjs: .*did not finish within 4 s/);
    assert.match(`${plugins[2].name}: ${plugins[2].reason}`, /crashes\.mjs: .*SIGKILL\nlast words/);
    assert.match(plugins[3].reason, /no device/);
    const theirs = checks.filter((it) => it.plugin === 'checks');
    assert.deepEqual(
      theirs.map(({ status }) => status),
      ['unknown', 'unknown', 'unknown', 'ok'],
    );
    assert.match(theirs.map(({ evidence }) => evidence).join('|'), /within 4 s\|.*code 3\|.*status\|seen/);
    assert.equal(cells(matrix)['host shm read'], 'zero-copy');
    assert.equal(code, 1);
  });

  it('ends a stuck child process when it is interrupted', async function () {
    skipUnless(this, process.platform === 'linux', '/proc');
    listPlugins(plugin('hangs', `fs.writeFileSync('pid', process.pid + '\\n'); ${BLOCK_FOREVER}`));
    const parent = start(['--timeout', '600']);
    const pid = await eventually(() => Number(/^(\d+)\n/.exec(cli.read('pid', 'utf8'))[1]));
    const status = `/proc/${pid}/stat`;
    assert.ok(existsSync(status));
    parent.kill('SIGTERM');
    assert.equal((await parent.result).code, 143);
    // The killed child stays a zombie if init does not reap orphans, as in some containers.
    await eventually(() => assert.ok(!existsSync(status) || / Z /.test(readFileSync(status, 'utf8'))));
  });

  it('names a transport that crashes the far end, and goes on with a new one', async () => {
    const transport = `{ name: 'fatal', capabilities: { sort: 'stream', scope: 'network', bytesPerSecond: 1 },
      connect: (setup) => (setup.role === 'server' ? process.kill(process.pid, 'SIGKILL') : setup.exchange(null)) }`;
    listPlugins(plugin('fatal', `ctx.provide(farbuf.TRANSPORT, ${transport});`));
    const { matrix, chosen } = await doctor();
    assert.match(matrix.at(-1).reason, /at the far end, it crashed with SIGKILL/);
    assert.equal(chosen[0].result, 'zero-copy');
  });
});
