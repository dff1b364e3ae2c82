import assert from 'node:assert/strict';
import * as fs from 'node:fs';
import { sentIn } from '../services/folders/support.js';
import { useCommandLine } from '../support/command-line.js';
import { abandonedName } from '../support/partial-files.js';
import { assertSameBytes, load, pattern, store } from '../support/pattern.js';
import { eventually, KEY, useNodes } from '../support/peers.js';
import { dataIn, rawFile, shardedModel, writeFiles } from '../support/safetensors.js';
import { slowMemory } from '../support/slow-memory.js';

const INDEX = 'model.safetensors.index.json';
const [FIRST, SECOND] = [1, 2].map((n) => `model-0000${n}-of-00002.safetensors`);

describe('farbuf cp with models', () => {
  const cli = useCommandLine({ env: { FARBUF_KEY: KEY } });
  const nodes = useNodes();
  const { files, data } = shardedModel();
  const at = cli.path;
  const filesIn = (folder) =>
    Object.fromEntries(
      fs
        .readdirSync(at(folder), { recursive: true })
        .filter((name) => !fs.lstatSync(at(folder, name)).isDirectory())
        .map((name) => [name, cli.read(`${folder}/${name}`)]),
    );

  it('takes a cache snapshot of links to a store, a second node and back, then sends only what changed', async () => {
    const [disk, ram] = [await nodes.node({ store: at('store') }), await nodes.node()];
    const all = { ...files, 'sub dir/é.bin': pattern(9_000_000), empty: Buffer.alloc(0) };
    fs.mkdirSync(at('snapshots/m/sub dir'), { recursive: true });
    for (const [n, [name, bytes]] of Object.entries(all).entries())
      fs.symlinkSync(cli.write(`blobs/${n}`, bytes), at('snapshots/m', name));
    const push = ['cp', '-r', 'snapshots/m/', disk.url, '--memory', 'disk'];
    assert.equal(sentIn(await cli.json(push)).at(-1), INDEX);
    assert.deepEqual(filesIn('store/m'), all);
    await cli.json(['cp', '-r', `${disk.url}/m`, `${ram.url}/copy`]);
    assert.equal((await disk.lookup(`${ram.url}/copy/${FIRST}`)).meta.safetensors.tensors[0].name, 'embed.weight');

    writeFiles(at('out'), { [FIRST]: files[FIRST], [abandonedName()]: 'left by a killed run' });
    assert.equal(sentIn(await cli.json(['cp', '-r', `${ram.url}/copy/`, 'out'])).length, 5);
    assert.deepEqual(filesIn('out'), all);

    // Changes one byte but keeps the file's size and modification time, so those cannot reveal the change.
    const { atime, mtime } = fs.statSync(at('blobs/4'));
    cli.write('blobs/4', pattern(9_000_000).fill(0, 8_999_999));
    fs.utimesSync(at('blobs/4'), atime, mtime);
    assert.deepEqual(sentIn(await cli.json(push)), ['sub dir/é.bin']);
  });

  it('checks the room before sending, changes nothing in a dry run, and fits in place', async () => {
    const [owner, node] = [await nodes.node({ limits: { memory: 50_000 } }), await nodes.node()];
    writeFiles(at('v1'), files);
    writeFiles(at('v2'), shardedModel(2).files);
    writeFiles(at('big'), { a: pattern(30_000), b: pattern(30_000) });
    const [dry] = await Promise.all([
      cli.json(['cp', '-r', 'v1', `${owner.url}/m`, '--dry-run']),
      cli.fails(['cp', '-r', 'big', owner.url], /58.59 KiB is needed and 48.83 KiB is free.*LIMIT/),
    ]);
    const total = Buffer.concat(Object.values(files)).length;
    assert.deepEqual([dry.bytes, dry.room, await node.list(owner.url)], [total, { needed: total, free: 50_000 }, []]);

    await cli.json(['cp', '-r', 'v1', `${owner.url}/m`]);
    await Promise.all([
      cli.fails(['cp', '-r', 'v2', `${owner.url}/m`], /With --in-place it fits/),
      cli.fails(['cp', `${owner.url}/m/${FIRST}`, `${owner.url}/m/`, '--in-place'], /its own source/),
    ]);
    assert.deepEqual(sentIn(await cli.json(['cp', '-r', 'v2', `${owner.url}/m`, '--in-place'])), [FIRST, SECOND]);
    assert.deepEqual(await load(node, (await node.tensors(`${owner.url}/m`)).get('step')), shardedModel(2).data.step);
  });

  it('keeps the old set after a failure, and refuses a set that failed in place until a rerun', async () => {
    let writesLeft = Infinity;
    const beforeWrite = async () => assert.ok(writesLeft-- > 0, 'the device is unplugged');
    const owner = await nodes.node({ plugins: [slowMemory({ beforeWrite })], memory: 'slow' });
    const node = await nodes.node();
    const url = `${owner.url}/m`;
    await cli.json(['cp', '-r', writeFiles(at('v1'), files), url]);
    writeFiles(at('v2'), shardedModel(2).files);
    writesLeft = 1;
    await cli.fails(['cp', '-r', 'v2', url], /unplugged/);
    assert.deepEqual(await load(node, (await node.tensors(url)).get('embed.weight')), data['embed.weight']);
    await cli.fails(['cp', '-r', 'v2', url, '--in-place'], /unplugged/);
    await assert.rejects(node.tensors(url), { code: 'STALE' });
    await cli.fails(['cp', '-r', url, 'out'], /being updated/);
    writesLeft = Infinity;
    assert.deepEqual(sentIn(await cli.json(['cp', '-r', 'v2', url])), [FIRST, SECOND]);
    assert.deepEqual(await load(node, (await node.tensors(url)).get('step')), shardedModel(2).data.step);
  });

  it('gives a reader the whole new version of a name that is replaced during its copy', async () => {
    const plugins = [slowMemory({ beforeRead: () => onRead() })];
    const [owner, node] = [await nodes.node({ plugins }), await nodes.node()];
    const draft = async (seed, memory) => {
      const made = await node.create(`${owner.url}/w`, 50_000_000, { memory });
      await store(node, made, pattern(made.size, seed));
      return made;
    };
    await (await draft(1, 'slow')).commit();
    const next = await draft(2, 'host');
    let committed;
    const onRead = async () => {
      committed ??= next.commit();
      await eventually(async () => assert.equal((await node.list(owner.url))[0].memory, 'host'));
    };
    await cli.json(['cp', `${owner.url}/w`, 'out']);
    await committed;
    assertSameBytes(cli.read('out'), pattern(50_000_000, 2));
  });

  it("lets no peer's name leave the output folder, and writes nothing if one tries", async () => {
    const owner = await nodes.node();
    const shares = {
      'up/fine': '1',
      'up/../../x': '2',
      'root//x': '3',
      'door/sub/x': '4',
      'both/a': '5',
      'both/a/b': '6',
      'link/f': 'new',
    };
    for (const [name, text] of Object.entries(shares)) await owner.share(owner.wrap(Buffer.from(text)), { name });
    writeFiles(at('outside'), { kept: 'old' });
    fs.mkdirSync(at('out'));
    fs.symlinkSync('../outside', at('out/sub'));
    fs.symlinkSync('../outside/kept', at('out/f'));
    await Promise.all([
      cli.fails(['cp', '-r', `${owner.url}/up`, 'outside/deep'], /would lead out/),
      cli.fails(['cp', '-r', `${owner.url}/root`, 'out'], /would lead out/),
      cli.fails(['cp', '-r', `${owner.url}/door`, 'out'], /through the link "sub"/),
      cli.fails(['cp', '-r', `${owner.url}/both`, 'out'], /both a file and the folder/),
      cli.json(['cp', '-r', `${owner.url}/link`, 'out']),
    ]);
    assert.deepEqual(filesIn('outside'), { kept: Buffer.from('old') });
    assert.deepEqual([fs.readdirSync(at('out')), cli.read('out/f', 'utf8')], [['f', 'sub'], 'new']);
  });

  it('names a broken link, a loop and a folder without -r before sending anything', async () => {
    const [owner, node] = [await nodes.node(), await nodes.node()];
    writeFiles(cli.folder, { 'broken/a': '1', 'loop/a': '1' });
    fs.symlinkSync('../blobs/0', at('broken/z'));
    fs.symlinkSync('.', at('loop/self'));
    await Promise.all([
      cli.fails(['cp', '-r', 'broken', owner.url], /broken\/z is a link to a file that does not exist/),
      cli.fails(['cp', '-r', 'loop', owner.url], /loop\/self is a link to a folder that contains it/),
      cli.fails(['cp', 'loop', owner.url], /Add -r/),
    ]);
    assert.deepEqual(await node.list(owner.url), []);
  });

  it('lists and copies chosen tensors, into one file or as a smaller set', async () => {
    const [owner, node] = [await nodes.node({ store: writeFiles(at('m'), files) }), await nodes.node()];
    const globs = ['--tensors', 'layers.*', '--tensors', '{step,none}'];
    const [listed] = await Promise.all([
      cli.json(['ls', owner.url, '--tensors', 'layers.[!0].*']),
      cli.json(['cp', `${owner.url}/${INDEX}`, 'part.safetensors', ...globs]),
      cli.json(['cp', '-r', 'm', `${owner.url}/small`, '--tensors', '*.1.*']),
      cli.fails(['cp', 'm', 'x', '--tensors', 'layer'], /no tensor of m matches "layer"/),
    ]);
    assert.deepEqual(
      listed.map(({ name, dtype, shape }) => [name, dtype, shape]),
      [['layers.1.weight', 'F32', [16, 8]]],
    );
    const { 'embed.weight': _, ...chosen } = data;
    assert.deepEqual(dataIn(cli.read('part.safetensors')), chosen);
    assert.deepEqual(
      (await node.list(`${owner.url}/small`)).map(({ name }) => name.slice(6)),
      ['config.json', SECOND, INDEX],
    );
    const [only, ...others] = await node.tensors(`${owner.url}/small`);
    assert.deepEqual([await load(node, only), others], [data['layers.1.weight'], []]);
  });

  it('copies a malformed file as bytes with a warning, and refuses its tensors', async () => {
    const owner = await nodes.node();
    cli.write('bad.safetensors', rawFile('{}', Buffer.alloc(8), 2n ** 62n));
    const { code, stderr } = await cli.run(['cp', 'bad.safetensors', owner.url]);
    assert.deepEqual([code, /claims a header of .* plain bytes/.test(stderr)], [0, true]);
    const tooLong = /claims a header of 4611686018427387904 bytes.*LIMIT/;
    await cli.fails(['ls', `${owner.url}/bad.safetensors`, '--tensors'], tooLong);
  });
});
