import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import {
  chmodSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  statSync,
  symlinkSync,
  truncateSync,
} from 'node:fs';
import { join } from 'node:path';
import sinon from 'sinon';
import { MAIN, useCommandLine } from '../support/command-line.js';
import { assertSameBytes, pattern } from '../support/pattern.js';
import { eventually, KEY, shareOn, useNodes } from '../support/peers.js';
import { slowMemory } from '../support/slow-memory.js';

const SIZE = 41_000_003;
const env = { FARBUF_KEY: KEY };

describe('farbuf cp', () => {
  const cli = useCommandLine();
  const nodes = useNodes();
  const read = (name) => readFileSync(join(cli.folder, name));

  async function succeeds(args, options) {
    const { code, stdout, stderr } = await cli.run(args, { env, ...options });
    assert.equal(code, 0, stderr);
    return stdout;
  }

  async function fails(args, exitCode, message, options) {
    const { code, stderr } = await cli.run(args, { env, ...options });
    assert.match(stderr, message);
    assert.doesNotMatch(stderr, /\n\s+at /);
    assert.equal(code, exitCode);
  }

  for (const transport of ['shm', 'tcp']) {
    it(`takes a file to a node, to a second node and back over ${transport}`, async () => {
      const [first, second] = await Promise.all([nodes.peer(), nodes.peer()]);
      cli.write('my model.bin', pattern(SIZE));
      for (const hop of [
        ['my model.bin', first.url],
        [`${first.url}/my model.bin`, `${second.url}/b`],
        [`${second.url}/b`, 'back'],
      ]) {
        const { bytes, verified, path } = JSON.parse(
          await succeeds(['cp', ...hop, '--transport', transport, '--json']),
        );
        assert.deepEqual([bytes, verified, path.transport], [SIZE, true, transport]);
      }
      assertSameBytes(read('back'), pattern(SIZE));
    });
  }

  it('streams from standard input and to standard output, and takes empty files', async () => {
    const { url } = await nodes.peer();
    const text = pattern(10_000_000).toString('hex');
    await succeeds(['cp', '-', `${url}/piped`], { input: text });
    assert.ok((await succeeds(['cp', `${url}/piped`, '-'])) === text);
    cli.write('empty', '');
    await succeeds(['cp', 'empty', `${url}/dir/`]);
    await succeeds(['cp', `${url}/dir/empty`, 'empty again']);
    assert.equal(read('empty again').length, 0);
  });

  it('replaces a file through its link and keeps its mode; a name never leaves the folder', async () => {
    const peer = await nodes.peer();
    const url = await shareOn(peer, '../../up', 100, { seed: 1 });
    chmodSync(cli.write('real', 'old'), 0o640);
    symlinkSync('real', join(cli.folder, 'link'));
    await succeeds(['cp', url, 'link']);
    assert.ok(lstatSync(join(cli.folder, 'link')).isSymbolicLink());
    assert.deepEqual([read('real'), statSync(join(cli.folder, 'real')).mode & 0o777], [pattern(100), 0o640]);
    mkdirSync(join(cli.folder, 'out'));
    await succeeds(['cp', url, 'out']);
    assert.deepEqual(readdirSync(join(cli.folder, 'out')), ['up']);
  });

  it('explains bad input and changes nothing', async () => {
    const [node, peer] = await Promise.all([nodes.node(), nodes.peer({ limits: { memory: '1MiB' } })]);
    await shareOn(peer, 'own', 10);
    cli.write('small', 'x');
    cli.write('large', pattern(2 << 20));
    await Promise.all([
      fails(['cp', 'absent', `${peer.url}/a`], 1, /cannot read absent: no such file/),
      fails(['cp', `${peer.url}/absent`, 'small'], 1, /nothing is shared as "absent"/),
      fails(['cp', 'small', `${peer.url}/own`], 1, /EXISTS/),
      fails(['cp', 'large', `${peer.url}/a`], 1, /limits\.memory/),
      fails(['cp', 'small', `${peer.url}/a`, '--memory', 'core-rope'], 1, /no memory of kind "core-rope"/),
      fails(['cp', `${peer.url}/own`, 'no/such/folder'], 1, /cannot write no\/such\/folder/),
      fails(['cp', 'small', `${peer.url}/a`], 1, /same cluster key/, { env: { FARBUF_KEY: 'cd'.repeat(32) } }),
      fails(['cp', 'small', `${peer.url}/a`], 1, /same cluster key/, { env: {} }),
      fails(['cp', 'small', `${peer.url}/a`], 2, /FARBUF_KEY/, { env: { FARBUF_KEY: 'short' } }),
      fails(['cp', 'small', 'far:/typo'], 2, /far:\/\/NODE\/NAME/),
      fails(['cp', 'small'], 2, /missing required argument/),
    ]);
    assert.deepEqual(
      (await node.list(peer.url)).map(({ name }) => name),
      ['own'],
    );
    assert.equal(String(read('small')), 'x');
  });

  it('keeps the old file when the disk fills up', async function () {
    if (spawnSync('unshare', ['-rm', 'true']).status !== 0) {
      this.test.title += ' (skipped: a small disk needs a mount namespace)';
      this.skip();
    }
    const url = await shareOn(await nodes.peer(), 'big', SIZE);
    const script =
      'mount -t tmpfs -o size=4m none "$1" && cd "$1" && echo old > f; "$2" "$3" cp "$4" f; echo $? $(ls -A) $(cat f)';
    const { stdout, stderr } = spawnSync(
      'unshare',
      ['-rm', 'sh', '-c', script, 'sh', cli.folder, process.execPath, MAIN, url],
      {
        env: { ...env, PATH: process.env.PATH, HOME: cli.folder },
        encoding: 'utf8',
      },
    );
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
    const copying = cli.start(['cp', url, 'out'], { env });
    await eventually(async () => assert.ok(await peer.run((scope) => scope.reads > 4)));
    await peer.kill();
    const { code, stderr } = await copying.result;
    assert.match(stderr, new RegExp(`${name}.*PEER_LOST`));
    assert.deepEqual([code, readdirSync(cli.folder)], [1, []]);
  });

  for (const [what, disturb, message] of [
    ['is interrupted', (child) => child.kill('SIGINT'), /interrupted/],
    ['sees its source shrink', () => truncateSync(join(cli.folder, 'in'), 5), /changed while it was being read/],
  ]) {
    it(`leaves no name when it ${what}`, async () => {
      let proceed;
      const beforeWrite = sinon.stub().returns(new Promise((resolve) => (proceed = resolve)));
      const [owner, node] = await Promise.all([
        nodes.node({ plugins: [slowMemory({ beforeWrite })], memory: 'slow' }),
        nodes.node(),
      ]);
      cli.write('in', pattern(SIZE));
      const copying = cli.start(['cp', 'in', owner.url], { env });
      await eventually(() => sinon.assert.called(beforeWrite));
      disturb(copying);
      setTimeout(proceed, 300);
      const { code, stderr } = await copying.result;
      assert.match(stderr, message);
      assert.deepEqual([code, await node.list(owner.url)], [1, []]);
    });
  }
});
