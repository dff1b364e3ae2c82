import assert from 'node:assert/strict';
import { cpSync, existsSync, readFileSync, writeFileSync } from 'node:fs';
import { capture } from '../../scripts/lib/commands.mjs';
import { assertSameBytes, load, pattern, store } from '../support/pattern.js';
import { useNodes } from '../support/peers.js';
import { shardedModel, writeFiles } from '../support/safetensors.js';
import { useBuilds } from './builds.js';
import { shapeOf } from './pins.js';
import { current, describeWithRelease, released } from './release.js';

const RC_FILE = `
version: 1
keyFile: cluster.key
limits: { memory: 64MiB }
timeouts: { stall: 2m, fence: 3000 }
streams: 3
encrypt: yes
targets:
  studio: { address: ['127.0.0.1:1', '[::1]:2'], plugins: [host] }
  spark: { address: 127.0.0.1, port: 3, memory: host, store: models, log: error }
`;

describeWithRelease('what the release left in files', () => {
  const builds = useBuilds();
  const nodes = useNodes();

  it('opens a store whole: bytes, meta, tensors and who may remove what', async () => {
    const [model, meta] = [shardedModel(), { step: 7, note: 'naïve', list: [1.5, null, true] }];
    const flags = ['--store', writeFiles(builds.path('store'), { 'own/file': pattern(10) })];
    const node = await nodes.node();
    const contents = async ({ url }) => {
      const entries = [];
      for (const { name, size, memory, access, removable } of await node.list(url)) {
        const remote = await node.lookup(`${url}/${name}`);
        entries.push({ name, size, memory, access, removable, meta: remote.meta, bytes: await load(node, remote) });
      }
      return entries;
    };

    const writer = await builds.serve(released, flags);
    writeFiles(builds.path('model'), { ...model.files, empty: '', 'deep/a b%.bin': pattern(70_000) });
    await builds.json(released, ['cp', '-r', 'model', `${writer.url}/model`, '--memory', 'disk']);
    const draft = await node.create(`${writer.url}/state`, 100, { memory: 'disk', meta });
    await store(node, draft, pattern(100));
    await draft.commit();
    const written = await contents(writer);
    assert.equal(written.length, 8);
    await writer.stop();

    const reader = await builds.serve(current, flags);
    assert.deepEqual(await contents(reader), written);
    assert.deepEqual((await node.lookup(`${reader.url}/state`)).meta, meta);
    const tensors = await node.tensors(`${reader.url}/model`);
    for (const [name, bytes] of Object.entries(model.data)) assertSameBytes(await load(node, tensors.get(name)), bytes);
    await assert.rejects(node.remove(`${reader.url}/own/file`), { code: 'DENIED' });
    await node.remove(`${reader.url}/state`);
    assert.equal(existsSync(builds.path('store/state')), false);
  });

  it('compares with a saved bench run', async () => {
    const { url } = await builds.serve(current);
    await builds.json(released, ['bench', url, '--size', '64KiB', '--duration', '0.05', '--save', 'run.json']);
    // The saved rates are lowered, so that a busy machine cannot make the new run the slower one.
    const saved = JSON.parse(readFileSync(builds.path('run.json'), 'utf8'));
    for (const row of saved.rows) row.bytesPerSecond = 1;
    writeFileSync(builds.path('run.json'), JSON.stringify(saved));
    const { comparison } = await builds.json(current, ['bench', url, '--compare', 'run.json']);
    assert.deepEqual(
      comparison.rows.map(({ before }) => before.bytesPerSecond),
      [1, 1],
    );
  });

  it("prints every field of the release's cluster report, for nodes of both versions", async () => {
    const servers = await Promise.all([builds.serve(released), builds.serve(current)]);
    const url = `far://${servers.map(({ address }) => address).join(',')}`;
    const shapes = [];
    for (const build of [released, current]) {
      const report = await builds.json(build, ['cluster', url, '--bench', '--size', '4KiB', '--duration', '0.02']);
      assert.deepEqual([report.formatVersion, ...report.links.map(({ verified }) => verified)], [1, true, true]);
      // Marks, and the findings that follow from them, depend on the measured rates.
      shapes.push([...shapeOf(report, 'cluster')].filter((fact) => !/\.(marks|findings)/.test(fact)));
    }
    assert.deepEqual(
      shapes[0].filter((fact) => !shapes[1].includes(fact)),
      [],
    );
  });

  describe('settings', () => {
    const env = { FARBUF_KEY: '', FARBUF_PLUGINS: '' };

    it('reads an rc file to the same values', async () => {
      writeFileSync(builds.path('cluster.yaml'), RC_FILE, { mode: 0o600 });
      const valuesIn = async (build) => {
        const settings = await builds.json(build, ['config', '--config', 'cluster.yaml', '--target', 'spark'], env);
        return Object.fromEntries(settings.map(({ name, value }) => [name, value]));
      };
      const [before, now] = await Promise.all([valuesIn(released), valuesIn(current)]);
      assert.equal(before['timeouts.stall'], 120_000);
      assert.deepEqual(now, { ...now, ...before });
    });

    it('accepts both keys of a key file that is half-way through a change', async () => {
      const { key: first } = await builds.json(released, ['key', 'show'], env);
      const second = 'cd'.repeat(32);
      await builds.json(released, ['key', 'add', second], env);
      assert.equal((await builds.json(current, ['key', 'show'], env)).key, first);
      const { url } = await builds.serve(current, [], env);
      for (const key of [first, second]) assert.deepEqual(await (await nodes.node({ key })).list(url), []);
    });
  });

  for (const example of ['plugin-typescript', 'plugin-native']) {
    it(`loads examples/${example}, and copies through its memory`, async () => {
      cpSync(released.path('examples', example), builds.path(example), { recursive: true, dereference: true });
      if (example === 'plugin-native') {
        const cwd = builds.path(example);
        capture('cmake', ['-B', 'build'], { cwd });
        capture('cmake', ['--build', 'build'], { cwd });
      }
      const { url } = await builds.serve(current, [], { FARBUF_PLUGINS: `./${example}` });
      const [node, bytes] = [await nodes.node(), pattern((5 << 20) + 1)];
      const draft = await node.create(`${url}/data`, bytes.length, { memory: 'example:0' });
      await node.copy(node.wrap(bytes), draft, { verify: true });
      await draft.commit();
      const remote = await node.lookup(`${url}/data`);
      assert.equal(remote.memory, 'example:0');
      assertSameBytes(await load(node, remote), bytes);
    });
  }
});
