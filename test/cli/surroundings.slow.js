import assert from 'node:assert/strict';
import { once } from 'node:events';
import { existsSync, readdirSync } from 'node:fs';
import { MAIN, useCommandLine } from '../support/command-line.js';
import { KEY, useNodes } from '../support/peers.js';
import { skipUnless } from '../support/skip.js';

const INDEX = JSON.stringify(import.meta.resolve('farbuf'));
const FARBUF = [process.execPath, MAIN];
const SERVE = [...FARBUF, 'serve', '--json', '--listen', '127.0.0.1:0'];
const program = (code) => [process.execPath, '--input-type=module', '-e', `import * as farbuf from ${INDEX}; ${code}`];
/** A program that opens a node, prints its address as `serve --json` does, and closes the node on SIGTERM. */
const LIBRARY_NODE = program(`const node = await farbuf.open();
    process.on('SIGTERM', () => node.close());
    console.log(JSON.stringify({ address: node.address }));`);

describe("a node's surroundings", () => {
  const cli = useCommandLine();
  const nodes = useNodes();

  /** Runs `command` after the shell code in `shell`, which can set the command's output, folder or environment. */
  function spawnAfter(shell, command, env) {
    const usual = { PATH: process.env.PATH, XDG_RUNTIME_DIR: cli.folder, FARBUF_KEY: KEY };
    return cli.spawn(['sh', '-c', `${shell}; exec "$@"`, 'sh', ...command], {
      env: { ...usual, FARBUF_PLUGINS: 'host', FARBUF_LOG: 'info', ...env },
    });
  }
  const run = (...args) => spawnAfter(...args).result;
  const start = (...args) => cli.ready(spawnAfter(...args));

  /** Connects two new peers, each of which makes the server write to its log, then expects a clean exit on SIGTERM. */
  async function assertServesAndStops({ child, address }) {
    for (let peers = 0; peers < 2; peers++) assert.deepEqual(await (await nodes.node()).list(`far://${address}`), []);
    child.kill();
    assert.equal((await child.result).code, 0);
  }

  for (const [who, command] of [
    ['serve', SERVE],
    ['a library node', LIBRARY_NODE],
  ]) {
    it(`${who} outlives the reader of its output`, async () => {
      const server = await start(':', command);
      await Promise.all([server.child.stdout, server.child.stderr].map((pipe) => once(pipe.destroy(), 'close')));
      await assertServesAndStops(server);
    });

    it(`${who} outlives a full disk under its log`, async function () {
      skipUnless(this, existsSync('/dev/full'), '/dev/full');
      await assertServesAndStops(await start('exec 2>/dev/full', command));
    });
  }

  it('a library node outlives a log whose descriptor is not open for writing', async () => {
    await assertServesAndStops(await start('exec 2</dev/null', LIBRARY_NODE));
  });

  it('serve outlives the hang-up of its terminal', async () => {
    const server = await start(':', SERVE);
    server.child.kill('SIGHUP');
    await assertServesAndStops(server);
  });

  it('a log that nobody reads holds about 1 MiB, and does not keep serve from stopping', async () => {
    const flood = `for (let line = 0; line < 4000; line++) ctx.log.warn('x'.repeat(4000));`;
    const record = `writeFileSync('unread-' + Math.round(process.stderr.writableLength / 2 ** 20), '');`;
    cli.write(
      'loud.mjs',
      `import { writeFileSync } from 'node:fs';
      export default { name: 'loud', apiVersion: 1, setup(ctx) { ${flood} ${record} } };`,
    );
    const server = await start('mkfifo log; exec 2<>log', SERVE, { FARBUF_PLUGINS: './loud.mjs' });
    assert.deepEqual(
      readdirSync(cli.folder).filter((name) => name.startsWith('unread')),
      ['unread-1'],
    );
    await assertServesAndStops(server);
  });

  it('a command says so when its result cannot be written', async function () {
    skipUnless(this, existsSync('/dev/full'), '/dev/full');
    const { code, stderr } = await run('exec >/dev/full', [...FARBUF, 'key', 'new']);
    assert.match(stderr, /cannot write to standard output \(ENOSPC/);
    assert.equal(code, 1);
  });

  it('serve starts with no HOME and no passwd entry', async function () {
    const stranger = ['unshare', '--user', '--map-user=1000770000', '--map-group=1000770000'];
    skipUnless(this, (await run(':', [...stranger, 'true'])).code === 0, 'user namespaces');
    await assertServesAndStops(await start('unset HOME', [...stranger, ...SERVE]));
    const { stderr } = await run('unset HOME', [...stranger, ...SERVE, '--store', '~/models']);
    assert.match(stderr, /cannot find ~\/models: this user has no home folder/);
  });

  it('an empty HOME does not put the key in the working folder', async () => {
    const { stdout } = await run(':', [...FARBUF, 'config', '--json'], { HOME: '', FARBUF_KEY: '' });
    assert.equal(JSON.parse(stdout).find(({ name }) => name === 'keyFile').value, '/etc/farbuf/key');
  });

  it('a home that cannot be written gets the fix for the key that is missing', async () => {
    const { url } = await nodes.node();
    const env = { HOME: '/dev/null', FARBUF_KEY: '' };
    assert.match((await run(':', SERVE, env)).stderr, /cannot write the key file.*\n.*FARBUF_KEY/);
    assert.match((await cli.run(['ls', url], { env })).stderr, /this machine has none yet/);
  });

  it('serve starts in a deleted folder, where only relative paths fail', async () => {
    const deleted = 'mkdir gone; cd gone; rmdir ../gone';
    const env = { FARBUF_CONFIG: cli.write('rc.yaml', 'streams: 2') };
    await assertServesAndStops(await start(deleted, SERVE, env));
    for (const command of [
      [...SERVE, '--store', 'models'],
      [...FARBUF, 'run', 'script.js'],
    ])
      assert.match((await run(deleted, command)).stderr, /^farbuf: .*the working folder has been deleted/);
  });

  it('processes share memory although TMPDIR does not exist', async () => {
    const peer = await nodes.peer({ plugins: [] }, { env: { TMPDIR: cli.path('missing') } });
    const node = await nodes.node();
    const remote = await node.create(`${peer.url}/x`, 4096);
    const { path } = await node.copy(await node.alloc(4096), remote, { transport: 'shm' });
    assert.equal(path.transport, 'shm');
  });
});
