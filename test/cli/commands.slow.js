import assert from 'node:assert/strict';
import { readFileSync, statSync } from 'node:fs';
import { useCommandLine } from '../support/command-line.js';
import { memoryPlugin } from '../support/parts.js';
import { KEY, shareOn, useNodes } from '../support/peers.js';

const env = { FARBUF_KEY: KEY };

describe('the command line', () => {
  const cli = useCommandLine();
  const nodes = useNodes();

  it("prints the package's version", async () => {
    const { version } = JSON.parse(readFileSync(new URL('../../package.json', import.meta.url)));
    assert.equal((await cli.run(['--version'])).stdout, `${version}\n`);
  });

  it('exits 2 on bad usage', async () => {
    const mistakes = [
      [],
      ['cpp'],
      ['ls', 'spark'],
      ['bench', '--size', 'big'],
      ['bench', '--pages', '5'],
      ['bench', '--depth', '0'],
      ['bench', '--numa', '1023'],
    ];
    await Promise.all(mistakes.map((args) => cli.fails(args, /./, { code: 2 })));
  });

  describe('serve', () => {
    it("takes its target's name, announces itself, and ends cleanly on SIGTERM", async () => {
      cli.write('.farbufrc', 'targets: { studio: { address: "127.0.0.1:7400" } }');
      const { child, name, address } = await cli.serve(['--target', 'studio'], { env });
      assert.deepEqual([name, (await (await nodes.node()).describe(address)).name], ['studio', 'studio']);
      child.kill();
      const { code, stderr } = await child.result;
      assert.match(stderr, /loopback only/);
      assert.equal(code, 0);
    });

    it('lists the targets when it is none of them', async () => {
      cli.write('.farbufrc', 'targets: { studio: { address: "127.0.0.1:1" }, spark: { address: "127.0.0.1:2" } }');
      await cli.fails(['serve'], /studio, spark/, { code: 2, env });
    });

    it('says when its port is in use', async () => {
      const { address } = await nodes.node();
      await cli.fails(['serve', '--listen', address], /address already in use[^]*--listen/, { code: 1, env });
    });
  });

  it('lists and removes names, by target name too', async () => {
    const [node, peer] = await Promise.all([nodes.node(), nodes.peer()]);
    await shareOn(peer, 'own\u202e', 5, { access: 'read' });
    await (await node.create(`${peer.url}/model`, 7)).commit();
    cli.write('.farbufrc', `targets: { spark: { address: "${peer.address}" } }`);
    assert.deepEqual(
      (await cli.json(['ls', 'far://spark'], { env })).map(({ name, size, memory }) => [name, size, memory]),
      [
        ['model', 7, 'host'],
        ['own\u202e', 5, 'host'],
      ],
    );
    assert.deepEqual(await cli.json(['rm', 'far://spark/model'], { env }), { removed: 'far://spark/model' });
    const again = await cli.run(['rm', 'far://spark/model', '--json'], { env });
    assert.equal(JSON.parse(again.stdout).error.code, 'NOT_FOUND');
    assert.match((await cli.run(['ls', 'far://spark'], { env })).stdout, /^name.*\nown\\u\{202e\} +5 B +host +read\n$/);
  });

  it('makes a private key on first use, and replaces it only with --force', async () => {
    const { stdout: made } = await cli.run(['key', 'show']);
    assert.match(made, /^[0-9a-f]{64}\n$/);
    assert.equal(statSync(cli.path('.config/farbuf/key')).mode & 0o777, 0o600);
    assert.equal((await cli.run(['key', 'set', '-'], { input: made })).code, 0);
    assert.match((await cli.run(['key', 'set', '-'], { input: KEY })).stderr, /--force/);
    assert.equal((await cli.run(['key', 'show'])).stdout, made);
    await cli.run(['key', 'set', '-', '--force'], { input: `${KEY}\r\n` });
    assert.equal((await cli.run(['key', 'show'])).stdout, `${KEY}\n`);
  });

  describe('bench', () => {
    it('starts a second process and verifies every row', async () => {
      const flags = '--size 100KiB,3 --pages 50x4KiB --duration 0.05 --memory host'.split(' ');
      const { rows } = await cli.json(['bench', ...flags], { env });
      assert.deepEqual(
        rows.map(({ op, size }) => `${op} ${size}`),
        ['write 102400', 'read 102400', 'write 3', 'read 3', 'write 204800', 'read 204800'],
      );
      for (const { size, verified, path, bytesPerSecond, p50Us, p99Us, ceilingBytesPerSecond } of rows) {
        assert.deepEqual([verified, path.transport, ceilingBytesPerSecond > 0], [true, 'shm', size > 3]);
        assert.ok(bytesPerSecond > 0 && p50Us > 0 && p99Us >= p50Us);
      }
      assert.deepEqual(
        rows.map((row) => Math.round(row.bytesPerSecond / row.messagesPerSecond)),
        [102400, 102400, 3, 3, 4096, 4096],
      );
    });

    it('leaves nothing on a node, and fails when the bytes do not arrive', async () => {
      const sieve = memoryPlugin('sieve', { read: (_, __, host) => void host.fill(0) });
      const owner = await nodes.node({ plugins: [sieve] });
      const flags = '--size 1KiB --op write --duration 0.05 --memory host --remote-memory sieve'.split(' ');
      const { code, stdout } = await cli.run(['bench', owner.url, ...flags], { env });
      assert.match(stdout, / NO\n/);
      assert.deepEqual([code, await (await nodes.node()).list(owner.url)], [1, []]);
    });
  });
});
