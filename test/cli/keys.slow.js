import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { chmodSync, existsSync, readdirSync, readFileSync, renameSync, rmSync, statSync, symlinkSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { changeKeys, storeKey } from 'farbuf';
import { root } from '../../scripts/lib/commands.mjs';
import { MAIN, useCommandLine } from '../support/command-line.js';
import { KEY, useNodes } from '../support/peers.js';
import { skipUnless } from '../support/skip.js';

const OTHER = 'cd'.repeat(32);

describe("a newcomer's key", () => {
  const cli = useCommandLine();
  const nodes = useNodes();
  const env = { FARBUF_PLUGINS: 'host' };
  const keyFile = () => cli.path('.config/farbuf/key');

  it('is not made by a command that only dials, and the fix that it prints is enough', async () => {
    const { url } = await nodes.node();
    const { code, stderr } = await cli.run(['ls', url], { env });
    assert.match(stderr, /this machine has none yet \[DENIED]\n.*ssh OTHER farbuf key show \| farbuf key set -\n$/);
    assert.deepEqual([code, existsSync(keyFile())], [1, false]);
    await cli.run(['key', 'set', '-'], { input: KEY });
    assert.equal((await cli.run(['ls', url], { env })).code, 0);
  });

  it('is taken up by a running node that only dials', async () => {
    const { url } = await nodes.node();
    const node = await nodes.node({ key: undefined, keyFile: keyFile(), listen: false });
    await assert.rejects(node.list(url), { code: 'DENIED' });
    await storeKey({ keyFile: keyFile() }, KEY);
    assert.deepEqual(await node.list(url), []);
  });

  it('is announced when it is made, and only then', async () => {
    cli.write('open.mjs', `import { open } from 'farbuf'; await (await open()).close();`);
    assert.match((await cli.run(['run', 'open.mjs'], { env })).stderr, /made a new cluster key in /);
    assert.equal((await cli.run(['key', 'show'])).stderr, '');
    rmSync(keyFile());
    assert.match((await cli.run(['key', 'show'])).stderr, /made a new cluster key in /);
  });

  it('gets a fix that replaces no key when it differs', async () => {
    const { url } = await nodes.node();
    const sources = [
      [{ key: OTHER }, /^Put its key in FARBUF_KEY/],
      [{ key: undefined, keyFile: cli.write('key', OTHER) }, /export FARBUF_KEY=.*\| farbuf key set -$/],
    ];
    for (const [options, fix] of sources)
      await assert.rejects((await nodes.node(options)).list(url), { code: 'DENIED', fix });
  });

  it('keeps every file that --force replaces, even one that holds no key', async () => {
    const olds = [`${KEY}\n${OTHER}\n`, 'the wrong file'];
    for (const old of olds) {
      cli.write('.config/farbuf/key', old);
      const { stderr } = await cli.run(['key', 'set', KEY, '--force']);
      assert.match(stderr, /The old one is kept in .*key\.old-\d/);
    }
    await storeKey({ keyFile: keyFile() }, KEY, { force: true });
    const folder = dirname(keyFile());
    const held = readdirSync(folder).map((name) => readFileSync(join(folder, name), 'utf8'));
    assert.deepEqual(held, [`${KEY}\n`, ...olds]);
  });

  it('blames the command before the pipe for an empty input', async () => {
    assert.match((await cli.run(['key', 'set', '-'], { input: '' })).stderr, /input was empty.*\n.*before the pipe/);
  });
});

describe('advice in messages and docs', () => {
  it('never pipes a key over another, or says to delete a key file or stop what holds a port', () => {
    const harmful = /key set \S+ --force|delete the file|Stop what uses|Stop it \(|(?<!set -C; )farbuf key new >/;
    const files = ['core', 'cli', 'plugins', 'docs', 'examples'].flatMap((folder) =>
      readdirSync(join(root, folder), { recursive: true }).map((name) => join(folder, name)),
    );
    const texts = ['README.md', ...files.filter((name) => /\.(ts|md|service|plist)$/.test(name))];
    assert.deepEqual(
      texts.filter((name) => harmful.test(readFileSync(join(root, name), 'utf8'))),
      [],
    );
  });
});

describe('a key in a mounted secret', () => {
  const cli = useCommandLine();
  const nodes = useNodes();

  /** Updates a mounted secret as Kubernetes does: writes a new folder, swaps a symlink, and removes the old folder. */
  function publish(version, key, mode = 0o440) {
    const at = (name) => cli.path('secret', name);
    chmodSync(cli.write(`secret/..${version}/key`, key), mode);
    symlinkSync(`..${version}`, at('..data_tmp'));
    renameSync(at('..data_tmp'), at('..data'));
    if (version === 1) symlinkSync('..data/key', at('key'));
    else rmSync(at(`..${version - 1}`), { recursive: true });
    return at('key');
  }

  it('is accepted with mode 0440, and followed when the secret changes', async () => {
    const { url } = await nodes.node({ key: undefined, keyFile: publish(1, KEY) });
    assert.deepEqual(await (await nodes.node()).list(url), []);
    publish(2, OTHER);
    assert.deepEqual(await (await nodes.node({ key: OTHER })).list(url), []);
    await assert.rejects((await nodes.node()).list(url), { code: 'DENIED' });
  });

  it('stays readable to its group when a key is added', async () => {
    const keyFile = publish(1, KEY);
    await changeKeys({ keyFile }, { add: OTHER });
    assert.equal(statSync(keyFile).mode & 0o777, 0o440);
  });

  for (const mode of [0o644, 0o444]) {
    it(`is accepted with mode 0${mode.toString(8)} only on a read-only mount, and with a warning`, async function () {
      skipUnless(this, spawnSync('unshare', ['-rm', 'true']).status === 0, 'user and mount namespaces');
      const env = { FARBUF_KEY_FILE: publish(1, KEY, mode) };
      assert.match((await cli.run(['key', 'show'], { env })).stderr, /open to other users.*\n.*chmod 600/);
      const mount = 'mount --bind secret secret && mount -o remount,bind,ro secret && exec "$@"';
      const command = ['unshare', '-rm', 'sh', '-c', mount, 'sh', process.execPath, MAIN, 'key', 'show'];
      const { stdout, stderr } = await cli.spawn(command, { env: { ...env, PATH: process.env.PATH } }).result;
      assert.equal(stdout, `${KEY}\n`);
      assert.match(stderr, /on a read-only mount.*defaultMode/);
    });
  }
});
