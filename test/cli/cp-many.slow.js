import assert from 'node:assert/strict';
import { safetensors } from 'farbuf';
import { useCommandLine } from '../support/command-line.js';
import { assertSameBytes, load, pattern } from '../support/pattern.js';
import { KEY, useNodes } from '../support/peers.js';
import { shardedModel, writeFiles } from '../support/safetensors.js';
import { slowMemory } from '../support/slow-memory.js';

describe('farbuf cp to many nodes', () => {
  const cli = useCommandLine({ env: { FARBUF_KEY: KEY } });
  const nodes = useNodes();
  let observer;

  async function cluster(optionsByName) {
    const entries = Object.entries(optionsByName);
    const all = await Promise.all(entries.map(([name, options]) => nodes.node({ serve: true, name, ...options })));
    cli.writeTargets(all);
    observer = await nodes.node();
    return all;
  }
  const bytesOn = async ({ url }, name) => load(observer, await observer.lookup(`${url}/${name}`));

  it('names a node that is gone, fills the rest and exits with 1', async () => {
    const [a, b, c] = await cluster({ a: {}, b: {}, c: {} });
    await b.close();
    cli.write('file', pattern(1 << 20));
    const { code, stdout, stderr } = await cli.run(['cp', 'file', 'far://a,b,c']);
    assert.equal(code, 1);
    assert.match(stdout, /^c +1 MiB +host +from a +over shm\n1 MiB to 2 of 3 nodes .* the source sent 1 MiB$/m);
    assert.match(stderr, /^farbuf: b was passed over: cannot connect/);
    for (const node of [a, c]) assertSameBytes(await bytesOn(node, 'file'), pattern(1 << 20));
  });

  it("spreads a node's own share to all the others", async () => {
    const [a, b, c] = await cluster({ a: {}, b: {}, c: {} });
    await b.share(b.wrap(pattern(700_000)), { name: 'w' });
    const { nodes: results, sentBySource, verified } = await cli.json(['cp', 'far://b/w', 'far://*/w']);
    assert.deepEqual([results.map(({ from }) => from), sentBySource, verified], [['b', undefined, 'a'], 700_000, true]);
    for (const node of [a, c]) assertSameBytes(await bytesOn(node, 'w'), pattern(700_000));
  });

  it('copies a folder only to where it is lacking, and marks a model that a failure in place left half new', async () => {
    let writesLeft = Infinity;
    const beforeWrite = () => assert.ok(writesLeft-- > 0, 'the device failed');
    const [a, b] = await cluster({ a: {}, b: { plugins: [slowMemory({ beforeWrite })], memory: 'slow' } });
    const push = async (to, ...flags) => {
      const { code, stdout } = await cli.run(['cp', '-r', 'm', to, '--json', ...flags]);
      return { code, ...JSON.parse(stdout) };
    };
    writeFiles(cli.path('m'), shardedModel().files);
    const { bytes } = await push('far://a/m');
    for (const flags of [['--dry-run'], []])
      assert.deepEqual(
        (await push('far://*/m', ...flags)).nodes.map((it) => it.bytes),
        [0, bytes],
      );

    const { files } = shardedModel(9);
    writeFiles(cli.path('m'), files);
    const marked = async ({ url }) => (await observer.list(`${url}/m/${safetensors.UPDATE_MARKER}`)).length === 1;
    writesLeft = 1;
    assert.equal((await push('far://*/m', '--in-place')).code, 1);
    assert.deepEqual([await marked(a), await marked(b)], [false, true]);
    writesLeft = Infinity;
    assert.equal((await push('far://*/m', '--in-place')).code, 0);
    assert.equal(await marked(b), false);
    for (const [name, content] of Object.entries(files))
      for (const node of [a, b]) assertSameBytes(await bytesOn(node, `m/${name}`), Buffer.from(content));
  });

  it('refuses a malformed list, and many sources', async () => {
    assert.equal((await cli.run(['cp', 'file', 'far://a,/x'])).code, 2);
    assert.equal((await cli.run(['cp', 'far://*/x', 'file'])).code, 2);
  });
});
