import assert from 'node:assert/strict';
import { chmodSync, readdirSync } from 'node:fs';
import { pairsOf } from '../../dist/services/measuring/doctor/matrix.js';
import { cudaStandInEnv } from '../stand-ins/cuda/index.js';
import { KEY, useNodes } from '../support/peers.js';
import { cells, named, useDoctor } from './doctor-support.js';

describe('farbuf doctor', () => {
  const { cli, start, doctor, plugin, listPlugins } = useDoctor();
  const nodes = useNodes();

  it('finds the registration matrix by trying, and leaves no file, not even a key', async () => {
    const { LD_LIBRARY_PATH } = cudaStandInEnv();
    const env = { LD_LIBRARY_PATH, FAKE_CUDA_DEVICES: '1', FARBUF_PLUGINS: 'linux-cuda-doca', TMPDIR: cli.folder };
    const { code, matrix, chosen, checks, plugins } = await doctor([], {
      ...env,
      FARBUF_STORE: 'store',
      FARBUF_MEMORY: 'disk',
    });
    assert.match(named(checks, 'Store').evidence, /does not exist/);
    const found = cells(matrix);
    for (const op of ['write', 'read']) {
      const row = (memory) =>
        ['shm', 'tcp', 'tls', 'cuda-ipc'].map((transport) => found[`${memory} ${transport} ${op}`]);
      assert.deepEqual(row('host'), ['zero-copy', 'zero-copy', 'staged', 'refused']);
      assert.deepEqual(row('cuda:0'), ['refused', 'staged', 'staged', 'zero-copy']);
    }
    assert.ok(matrix.every((it) => (it.result === 'refused' ? it.reason && it.fix : it.verifiedBytes > 1 << 20)));
    assert.equal(chosen.find(({ memory }) => memory === 'cuda:0').path.transport, 'cuda-ipc');
    assert.equal(named(checks, 'Cluster key').status, 'warning');
    assert.match(named(checks, 'Open files').evidence, /^up to \d+|^no limit/);
    assert.equal(named(plugins[0].testedPaths, 'shm').level, 'hardware');
    assert.deepEqual(readdirSync(cli.folder), []);
    assert.equal(code, 0);
  });

  it('prints evidence of several lines as text, and tells a broken path from a refused one', async () => {
    listPlugins(
      plugin(
        'odd',
        `ctx.provide(farbuf.DOCTOR_CHECK, { name: 'Tree', run: () => ({ status: 'warning', evidence: 'root\\n  leaf \\x1b[2J', fix: 'Move it' }) });
        ctx.provide(farbuf.TESTED_PATH, { name: 'lossy', level: 'stand-in' });
        const capabilities = { sort: 'direct', scope: 'network', bytesPerSecond: 1 };
        const link = { type: 'one-sided', grant: () => ({ key: 1, revoke() {} }), async move() {} };
        ctx.provide(farbuf.TRANSPORT, { name: 'lossy', capabilities, connect: async () => link });
        ctx.provide(farbuf.TRANSPORT, { name: 'down', capabilities, connect() { throw new Error('no cable'); } });
        ctx.provide(farbuf.TRANSPORT, { name: 'picky', capabilities, refuse: () => ({ reason: 'too small', fix: 'Send more' }) });`,
      ),
    );
    const { code, stdout } = await start([], { FARBUF_MEMORY: 'rocm:0' }).result;
    assert.match(stdout, /failure +Default memory +no plugin provides rocm:0/);
    assert.match(stdout, /^ +warning +Tree +root\n +leaf \\u\{1b\}\[2J\n +Fix: Move it$/m);
    assert.match(stdout, /^ +host +zero-copy +zero-copy +staged \(2\) +failed +failed +refused +shm$/m);
    assert.match(stdout, /failed +lossy +host: byte \d+ arrived wrong/);
    assert.match(stdout, /failed +down +host: .*no cable/);
    assert.match(stdout, /refused +picky +host: too small\n +Fix: Send more/);
    assert.match(stdout, /odd +lossy +stand-in/);
    assert.equal(code, 1);
  });

  it('moves verified bytes on every path that a pair shares, and leaves nothing there', async () => {
    const peer = await nodes.node({ encrypt: true, store: `${cli.folder}/store` });
    const env = { FARBUF_KEY: KEY, FARBUF_PLUGINS: 'host', FARBUF_LISTEN: peer.address };
    const report = await doctor([`far://${peer.address}`], env);
    const on = (kind) => cells(report.matrix.filter(({ remoteMemory }) => remoteMemory === kind));
    assert.deepEqual([on('disk')['host tls write'], on('disk')['host tls read']], ['staged', 'staged']);
    assert.deepEqual(on('host'), {
      'host shm write': 'zero-copy',
      'host shm read': 'zero-copy',
      'host tcp write': 'refused',
      'host tcp read': 'refused',
      'host tls write': 'staged',
      'host tls read': 'staged',
    });
    assert.match(named(report.checks, 'Port').evidence, /is running, and answers on/);
    assert.deepEqual([report.code, report.peer], [0, peer.name]);
    assert.deepEqual(await (await nodes.node()).list(peer.url), []);
    assert.ok(!JSON.stringify(report).includes(KEY));
  });

  it('says what keeps a pair apart: another key, no key or an unsafe key file', async () => {
    const { url } = await nodes.node();
    chmodSync(cli.write('loose', KEY), 0o644);
    const keys = [{ FARBUF_KEY: '01'.repeat(32) }, {}, { FARBUF_KEY_FILE: 'loose' }];
    const [other, none, loose] = await Promise.all(
      keys.map((env) => doctor([url], { FARBUF_PLUGINS: 'host', ...env })),
    );
    assert.match(named(other.checks, 'Peer').evidence, /does not have the same cluster key/);
    assert.match(named(none.checks, 'Peer').fix, /farbuf key set/);
    assert.match(named(loose.checks, 'Cluster key').fix, /chmod 600/);
    assert.deepEqual([other.code, none.code, loose.code], [1, 1, 1]);
    assert.deepEqual(readdirSync(cli.folder), ['loose']);
  });

  it('pairs each kind with its like, or with the kinds that only the other end has', () => {
    const pairs = (here, there) => pairsOf(here, there).map((pair) => pair.join('>'));
    assert.deepEqual(pairs(['host', 'metal'], ['host', 'cuda:0']), ['host>host', 'metal>cuda:0']);
    assert.deepEqual(pairs(['host'], ['host', 'cuda:0']), ['host>host', 'host>cuda:0']);
  });

  describe('--explain', () => {
    it("matches a log saved on Windows against listed and built-in plugins' failures", async () => {
      listPlugins(
        plugin(
          'mine',
          `ctx.provide(farbuf.KNOWN_FAILURE, { pattern: /lane \\d down$/g, cause: 'A cable', fix: 'Push it in' });`,
        ),
      );
      const lines = [
        'fine',
        'lane 1 \x1b[31mdown\x1b[0m',
        'lane 2 down',
        `${'x'.repeat(100_000)} key=${KEY} CUDA_ERROR_INVALID_HANDLE`,
      ];
      cli.write('log', Buffer.from(`\uFEFF${lines.join('\r\n')}`, 'utf16le'));
      const { matches } = await doctor(['--explain', 'log']);
      assert.deepEqual(
        matches.map(({ plugin, line, count }) => [plugin, line, count]),
        [
          ['mine', 2, 2],
          ['linux-cuda-doca', 4, 1],
        ],
      );
      assert.match(matches[1].text, /key=\(hidden\) CUDA_ERROR_INVALID_HANDLE$/);
    });

    it("explains farbuf's own errors from standard input", async () => {
      const [owner, stranger] = [await nodes.node(), await nodes.node({ key: '01'.repeat(32) })];
      const errors = [
        await stranger.list(owner.url).catch(String),
        await nodes.node({ listen: owner.address }).catch(String),
      ];
      const { code, stdout } = await cli.run(['doctor', '--explain', '-'], { input: errors.join('\n') });
      assert.match(
        stdout,
        /^Line 1: .*\n.*different cluster keys.*\n +Fix: .*\n\nLine 2: .*\n.*Another process listens/,
      );
      assert.equal(code, 0);
    });

    it('refuses a file that it cannot read', async () => {
      const { code, error } = await doctor(['--explain', 'none']);
      assert.match(error.message, /cannot read none/);
      assert.equal(code, 2);
    });
  });
});
