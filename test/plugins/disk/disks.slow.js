// Tests stores on full, read-only and unreadable file systems. Each node mounts a tmpfs in its own mount namespace.
import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import * as fs from 'node:fs';
import { MAIN, useCommandLine } from '../../support/command-line.js';
import { pattern, store } from '../../support/pattern.js';
import { eventually, KEY, useNodes } from '../../support/peers.js';

describe("a store's disk", () => {
  const cli = useCommandLine();
  const nodes = useNodes();
  const at = cli.path;

  before(function () {
    if (spawnSync('unshare', ['-rm', 'true']).status === 0) return;
    console.log('    skipped: this needs Linux user namespaces');
    this.skip();
  });

  /** Starts a node that must obey file permissions. Its store is a new tmpfs, set up by the shell command `prepare`. */
  function serveOn(prepare, forkOptions) {
    fs.mkdirSync(at('store'));
    const script = `mount -t tmpfs -o size=4m none "$0" && (cd "$0" && ${prepare}) &&
      exec setpriv --bounding-set -dac_override,-dac_read_search "$@"`;
    const execArgv = ['-rm', 'sh', '-c', script, at('store'), process.execPath];
    return nodes.peer({ store: at('store'), serve: true }, { execPath: 'unshare', execArgv, ...forkOptions });
  }

  it('says that it is full when it fills during a copy', async () => {
    const [owner, node] = [await serveOn('true'), await nodes.node()];
    const draft = await node.create(`${owner.url}/w`, 3 << 20, { memory: 'disk' });
    await owner.run(
      (_, path) => process.getBuiltinModule('fs').writeFileSync(path, Buffer.alloc(3 << 20)),
      at('store/x'),
    );
    await assert.rejects(store(node, draft, pattern(3 << 20)), { code: 'IO', message: /no space left/ });
  });

  it('says that it is read-only at the start, in a dry run and in a copy, and can be read', async () => {
    const owner = await serveOn('echo one > own && mount -o remount,ro "$0"', { silent: true });
    let log = '';
    owner.child.stderr.on('data', (text) => (log += text));
    await eventually(() => assert.match(log, /is read-only/));
    cli.write('f', 'one');
    const dry = await cli.run(['cp', '-n', 'f', `${owner.url}/w`, '--memory', 'disk'], { env: { FARBUF_KEY: KEY } });
    assert.deepEqual([dry.code, /is read-only/.test(dry.stderr)], [1, true]);
    const node = await nodes.node();
    await assert.rejects(node.create(`${owner.url}/w`, 1, { memory: 'disk' }), { code: 'IO', message: /is read-only/ });
    assert.equal((await node.lookup(`${owner.url}/own`)).size, 4);
  });

  it('has its forbidden files and folders named in a listing', async () => {
    const [owner, node] = [await serveOn('mkdir d && touch d/x f && chmod 0 d f'), await nodes.node()];
    assert.deepEqual(
      (await node.list(owner.url)).map(({ name, unreadable }) => `${name} ${unreadable}`),
      ['d cannot be read: permission denied', 'f cannot be read: permission denied'],
    );
  });

  it('is not the only one that can fill: standard input names the temporary folder', () => {
    fs.mkdirSync(at('small'));
    const script = 'mount -t tmpfs -o size=64k none "$TMPDIR" && head -c 1000000 /dev/zero | "$@"';
    const command = ['-rm', 'sh', '-c', script, 'sh', process.execPath, MAIN, 'cp', '-', 'out'];
    const env = { PATH: process.env.PATH, HOME: cli.folder, FARBUF_KEY: KEY, TMPDIR: at('small') };
    const { stderr } = spawnSync('unshare', command, { cwd: cli.folder, env });
    assert.match(String(stderr), /temporary folder .*small: the disk is full/);
  });
});
