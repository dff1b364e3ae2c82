import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import * as fs from 'node:fs';
import { useCommandLine } from '../support/command-line.js';
import { abandonedName } from '../support/partial-files.js';
import { KEY, useNodes } from '../support/peers.js';
import { writeFiles } from '../support/safetensors.js';
import { slowMemory } from '../support/slow-memory.js';

describe('farbuf cp and the names that it touches', () => {
  const cli = useCommandLine({ env: { FARBUF_KEY: KEY } });
  const nodes = useNodes();
  const at = cli.path;
  const create = async (owner, name, memory) =>
    (await (await nodes.node()).create(`${owner.url}/${name}`, 3, { memory })).commit();

  it('keeps each name in its kind of memory, and checks the room there', async () => {
    const owner = await nodes.node({ store: at('store'), limits: { memory: 10 } });
    await create(owner, 'm/old', 'disk');
    writeFiles(at('m'), { old: 'more than the ten bytes of host memory', new: 'one' });
    assert.deepEqual((await cli.json(['cp', '-r', 'm', owner.url])).memories, ['disk', 'host']);
    assert.deepEqual(cli.read('store/m/old'), cli.read('m/old'));
  });

  it('puts the update marker on disk with the shards that it covers', async () => {
    const plugins = [slowMemory({ beforeWrite: () => assert.fail('the copy ends between the shards') })];
    const owner = await nodes.node({ store: at('store'), plugins });
    await create(owner, 'm/a.safetensors', 'disk');
    await create(owner, 'm/b.safetensors', 'slow');
    writeFiles(at('m'), { 'a.safetensors': 'first', 'b.safetensors': 'second' });
    await cli.fails(['cp', '-r', 'm', owner.url, '--in-place'], /between the shards/);
    assert.deepEqual(fs.readdirSync(at('store/m')), ['.farbuf-updating']);
  });

  it('names all that a copy of a folder would leave out, here or in a store, and copies nothing', async () => {
    const owner = await nodes.node({ store: at('store') });
    writeFiles(at('store'), { 'm/fine': '1' });
    fs.symlinkSync('gone', at('store/m/weights'));
    execFileSync('mkfifo', [at('store/m/pipe')]);
    const reasons = [/m\/weights is a link to a file that does not exist/, /m\/pipe is not a plain file/];
    // Only Linux allows a file name that is not UTF-8.
    if (process.platform === 'linux') {
      fs.writeFileSync(Buffer.concat([Buffer.from(at('store/m/')), Buffer.from([0xff])]), '');
      reasons.push(/is not UTF-8/);
    }
    await Promise.all([`${owner.url}/m`, 'store/m'].map((source) => cli.fails(['cp', '-r', source, 'out'], reasons)));
    assert.equal(fs.existsSync(at('out')), false);
    assert.match((await cli.run(['ls', owner.url])).stderr, /"m\/pipe" is not a plain file/);
  });

  it("refuses a folder's name for a file, on one node or several", async () => {
    const [a, b] = [await nodes.node(), await nodes.node()];
    for (const owner of [a, b]) await create(owner, 'model/w');
    cli.write('f', 'one');
    const places = [`${a.url}/model`, `far://${a.address},${b.address}/model`];
    await Promise.all(places.map((place) => cli.fails(['cp', 'f', place], /end the name with a slash/)));
  });

  it("does not take rsync's NODE:NAME for a local file", async () => {
    cli.write('f', 'one');
    const config = cli.write('rc.yaml', 'targets:\n  a:\n    address: 127.0.0.1\n');
    await cli.fails(['cp', 'f', 'a:f', '--config', config], /Write far:\/\/a\/f/);
    assert.equal(fs.existsSync(at('a:f')), false);
  });

  it("removes a killed download's partial file when one file is copied", async () => {
    writeFiles(cli.folder, { f: 'one', [`out/${abandonedName()}`]: 'left' });
    await cli.run(['cp', 'f', 'out/f']);
    assert.deepEqual(fs.readdirSync(at('out')), ['f']);
  });

  it('blames the temporary folder when that cannot take standard input', () =>
    cli.fails(['cp', '-', 'out'], [/temporary folder .*missing/, /Set TMPDIR/], {
      env: { FARBUF_KEY: KEY, TMPDIR: at('missing') },
      input: 'bytes',
    }));
});
