import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { chmodSync, lstatSync, mkdirSync, readdirSync, statSync, symlinkSync, truncateSync } from 'node:fs';
import { deferred } from 'farbuf/plugin';
import sinon from 'sinon';
import { MAIN, useCommandLine } from '../support/command-line.js';
import { assertSameBytes, pattern } from '../support/pattern.js';
import { eventually, KEY, shareOn, useNodes } from '../support/peers.js';
import { skipUnless } from '../support/skip.js';
import { slowMemory } from '../support/slow-memory.js';

const SIZE = 41_000_003;

describe('farbuf cp', () => {
  const cli = useCommandLine({ env: { FARBUF_KEY: KEY } });
  const nodes = useNodes();

  for (const transport of ['shm', 'tcp']) {
    it(`takes a file to a node, to a second node and back over ${transport}`, async () => {
      const [first, second] = await Promise.all([nodes.peer(), nodes.peer()]);
      cli.write('my model.bin', pattern(SIZE));
      for (const hop of [
        ['my model.bin', first.url],
        [`${first.url}/my model.bin`, `${second.url}/b`],
        [`${second.url}/b`, 'back'],
      ]) {
        const { bytes, verified, path } = await cli.json(['cp', ...hop, '--transport', transport]);
        assert.deepEqual([bytes, verified, path.transport], [SIZE, true, transport]);
      }
      assertSameBytes(cli.read('back'), pattern(SIZE));
    });
  }

  it('streams from standard input and to standard output, and takes empty files', async () => {
    const { url } = await nodes.peer();
    const text = pattern(10_000_000).toString('hex');
    await cli.succeeds(['cp', '-', `${url}/piped`], { input: text });
    assert.ok((await cli.succeeds(['cp', `${url}/piped`, '-'])) === text);
    cli.write('empty', '');
    await cli.succeeds(['cp', 'empty', `${url}/dir/`]);
    await cli.succeeds(['cp', `${url}/dir/empty`, 'empty again']);
    assert.equal(cli.read('empty again').length, 0);
  });

  it('replaces a file through its link and keeps its mode; a name never leaves the folder', async () => {
    const peer = await nodes.peer();
    const url = await shareOn(peer, '../../up', 100, { seed: 1 });
    chmodSync(cli.write('real', 'old'), 0o640);
    symlinkSync('real', cli.path('link'));
    await cli.succeeds(['cp', url, 'link']);
    assert.ok(lstatSync(cli.path('link')).isSymbolicLink());
    assert.deepEqual([cli.read('real'), statSync(cli.path('real')).mode & 0o777], [pattern(100), 0o640]);
    mkdirSync(cli.path('out'));
    await cli.succeeds(['cp', url, 'out']);
    assert.deepEqual(readdirSync(cli.path('out')), ['up']);
  });

  it('explains bad input and changes nothing', async () => {
    const [node, peer] = await Promise.all([nodes.node(), nodes.peer({ limits: { memory: '1MiB' } })]);
    await shareOn(peer, 'own', 10);
    cli.write('small', 'x');
    cli.write('large', pattern(2 << 20));
    await Promise.all([
      cli.fails(['cp', 'absent', `${peer.url}/a`], /cannot read absent: no such file/, { code: 1 }),
      cli.fails(['cp', `${peer.url}/absent`, 'small'], /nothing is shared as "absent"/, { code: 1 }),
      cli.fails(['cp', 'small', `${peer.url}/own`], /EXISTS/, { code: 1 }),
      cli.fails(['cp', 'large', `${peer.url}/a`], /limits\.memory/, { code: 1 }),
      cli.fails(['cp', 'small', `${peer.url}/a`, '--memory', 'core-rope'], /no memory of kind "core-rope"/, {
        code: 1,
      }),
      cli.fails(['cp', `${peer.url}/own`, 'no/such/folder'], /cannot write no\/such\/folder/, { code: 1 }),
      cli.fails(['cp', 'small', `${peer.url}/a`], /same cluster key/, {
        code: 1,
        env: { FARBUF_KEY: 'cd'.repeat(32) },
      }),
      cli.fails(['cp', 'small', `${peer.url}/a`], /same cluster key/, { code: 1, env: {} }),
      cli.fails(['cp', 'small', `${peer.url}/a`], /FARBUF_KEY/, { code: 2, env: { FARBUF_KEY: 'short' } }),
      cli.fails(['cp', 'small', 'far:/typo'], /far:\/\/NODE\/NAME/, { code: 2 }),
      cli.fails(['cp', 'small'], /missing required argument/, { code: 2 }),
    ]);
    assert.deepEqual(
      (await node.list(peer.url)).map(({ name }) => name),
      ['own'],
    );
    assert.equal(String(cli.read('small')), 'x');
  });

  it('keeps the old file when the disk fills up', async function () {
    skipUnless(this, spawnSync('unshare', ['-rm', 'true']).status === 0, 'a mount namespace for a small disk');
    const url = await shareOn(await nodes.peer(), 'big', SIZE);
    const script =
      'mount -t tmpfs -o size=4m none "$1" && cd "$1" && echo old > f; "$2" "$3" cp "$4" f; echo $? $(ls -A) $(cat f)';
    const command = ['unshare', '-rm', 'sh', '-c', script, 'sh', cli.folder, process.execPath, MAIN, url];
    const { stdout, stderr } = await cli.spawn(command, { env: { FARBUF_KEY: KEY, PATH: process.env.PATH } }).result;
    assert.match(stderr, /cannot write f: the disk is full/);
    assert.equal(stdout, '1 f old\n');
  });

  it('leaves no file when the peer is killed on the way', async () => {
    const peer = await nodes.peer();
    const [name, url] = await peer.run(
      async (scope, key, support) => {
        const { slowMemory: slow } = await import(support);
        const stuck = slow({
          beforeRead: () => ((scope.reads = (scope.reads ?? 0) + 1) > 4 ? new Promise(() => {}) : undefined),
        });
        scope.owner = await scope.farbuf.open({ config: false, key, listen: '127.0.0.1:0', plugins: [stuck] });
        return [scope.owner.name, (await scope.owner.share(await scope.owner.alloc('64MiB', { memory: 'slow' }))).url];
      },
      KEY,
      import.meta.resolve('../support/slow-memory.js'),
    );
    const copying = cli.start(['cp', url, 'out']);
    await eventually(async () => assert.ok(await peer.run((scope) => scope.reads > 4)));
    await peer.kill();
    const { code, stderr } = await copying.result;
    assert.match(stderr, new RegExp(`${name}.*PEER_LOST`));
    assert.deepEqual([code, readdirSync(cli.folder)], [1, []]);
  });

  for (const [what, disturb, message] of [
    ['is interrupted', (child) => child.kill('SIGINT'), /interrupted/],
    ['sees its source shrink', () => truncateSync(cli.path('in'), 5), /changed while it was being read/],
  ]) {
    it(`leaves no name when it ${what}`, async () => {
      const gate = deferred();
      const beforeWrite = sinon.stub().returns(gate.promise);
      const owner = await nodes.node({ plugins: [slowMemory({ beforeWrite })], memory: 'slow' });
      const node = await nodes.node();
      cli.write('in', pattern(SIZE));
      const copying = cli.start(['cp', 'in', owner.url]);
      await eventually(() => sinon.assert.called(beforeWrite));
      disturb(copying);
      setTimeout(gate.resolve, 300);
      const { code, stderr } = await copying.result;
      assert.match(stderr, message);
      assert.deepEqual([code, await node.list(owner.url)], [1, []]);
    });
  }
});
