import assert from 'node:assert/strict';
import fs from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import { setTimeout as sleep } from 'node:timers/promises';
import { files, handOver } from 'farbuf';
import sinon from 'sinon';
import { describeOnLinux } from '../../support/linux.js';
import { pattern } from '../../support/pattern.js';
import { useNodes } from '../../support/peers.js';
import { useProxies } from '../../support/proxy.js';
import { writeFiles } from '../../support/safetensors.js';
import { attributesIn, sentIn, textsIn, useFolder } from './support.js';

describeOnLinux('node.sync', () => {
  const nodes = useNodes();
  const proxyTo = useProxies();
  const at = useFolder();
  const pair = (options) => Promise.all([nodes.node(), nodes.node({ store: at('store'), memory: 'disk', ...options })]);
  const namesOn = async (node, url) => (await node.list(url)).map(({ name }) => name);

  for (const memory of ['disk', 'host']) {
    it(`carries permission bits, times and empty folders through ${memory}, and no set-user-id bit`, async () => {
      const [node, owner] = await pair({ memory });
      writeFiles(at('in'), { secret: 'a', 'bin/run': 'b', 'bin/large': pattern(1_100_000), none: '' });
      fs.mkdirSync(at('in/empty/deeper'), { recursive: true });
      const modes = { secret: 0o600, 'bin/run': 0o4755, 'bin/large': 0o444, empty: 0o750 };
      for (const [index, [name, mode]] of Object.entries(modes).entries()) {
        fs.chmodSync(at('in', name), mode);
        fs.utimesSync(at('in', name), 0, 1e9 + index + 0.25);
      }
      for (const name of ['', 'bin', 'none', 'empty/deeper']) fs.utimesSync(at('in', name), 0, 1.5e9);
      const roundTrip = async (first) => {
        const results = [await node.sync(at('in'), `${owner.url}/m`), await node.sync(`${owner.url}/m`, at('out'))];
        const expected = attributesIn(at('in')).map((line) => line.replace(' 4755 ', ' 755 '));
        for (const copy of memory === 'disk' ? ['store/m', 'out'] : ['out'])
          assert.deepEqual(
            [attributesIn(at(copy)).slice(first), textsIn(at(copy))],
            [expected.slice(first), textsIn(at('in'))],
          );
        return results.map(({ bytes }) => bytes);
      };
      assert.deepEqual(await roundTrip(0), [1_100_002, 1_100_002]);
      fs.chmodSync(at('in/secret'), 0o640);
      fs.utimesSync(at('in/bin/large'), 0, 2e9);
      // `roundTrip(1)` does not check the top folder, since an existing local destination keeps its own mode and time.
      assert.deepEqual(await roundTrip(1), [0, 0]);
    });

    it(`deletes from ${memory} what the source lacks, but not what is excluded or the operator's`, async () => {
      const [node, owner] = await pair({ memory });
      const url = `${owner.url}/m`;
      await node.sync(
        writeFiles(at('v1'), { same: '1', 'old/deep/a': '1', 'x.log': '1', swap: '1', 'turn/a': '1' }),
        url,
      );
      writeFiles(at('store/m'), { 'notes/own': 'mine' });
      writeFiles(at('v2'), { same: '1', 'swap/a': '2', turn: '2', 'y.log': '2', 'sub/.git/x': '2' });
      const options = { delete: true, exclude: ['*.log', '.git/'] };
      const [before, deleted] = [await node.list(url), ['old/', 'old/deep/', 'old/deep/a', 'swap', 'turn/', 'turn/a']];
      assert.deepEqual((await node.sync(at('v2'), url, { ...options, dryRun: true })).deleted, deleted);
      assert.deepEqual(await node.list(url), before);
      assert.deepEqual((await node.sync(at('v2'), url, options)).deleted, deleted);
      const after = { notes: null, 'notes/own': 'mine', same: '1', sub: null, swap: null, 'swap/a': '2', turn: '2' };
      await node.sync(url, at('v1'), { delete: true });
      assert.deepEqual(textsIn(at('v1')), { ...after, 'x.log': '1' });
    });
  }

  it('reads excludes as rsync does', async () => {
    const node = await nodes.node();
    const names = ['a/b/c.txt', 'a/top', 'b', 'c.txt', 'top'];
    writeFiles(at('in'), Object.fromEntries(names.map((name) => [name, name])));
    for (const [glob, left] of Object.entries({
      '*.txt': ['a/b/c.txt', 'c.txt'],
      '/top': ['top'],
      'b/': ['a/b/c.txt'],
      'a/*.txt': [],
      'a/**.txt': ['a/b/c.txt'],
    })) {
      const result = await node.sync(at('in'), at('out'), { exclude: [glob], dryRun: true });
      assert.deepEqual(
        sentIn(result),
        names.filter((name) => !left.includes(name)),
        glob,
      );
    }
  });

  it('opens no unchanged file at either end in a rerun, even after a restart', async () => {
    const [node, first] = await pair();
    writeFiles(at('in'), { small: 'one', large: pattern(1_100_000) });
    await sleep(50); // Let the files age, since the digest of a just-modified file is not cached.
    await node.sync(at('in'), `${first.url}/m`);
    await first.close();
    const owner = await nodes.node({ store: at('store') });
    const opening = sinon.spy(fs, 'openSync');
    syncBuiltinESMExports();
    const opened = () => opening.args.map(([path]) => String(path)).filter((path) => /\/(small|large)$/.test(path));
    assert.deepEqual([sentIn(await node.sync(at('in'), `${owner.url}/m`)), opened()], [[], []]);

    const { atime, mtime } = fs.statSync(at('in/small'));
    fs.writeFileSync(at('in/small'), 'two');
    fs.utimesSync(at('in/small'), atime, mtime);
    assert.deepEqual(sentIn(await node.sync(at('in'), `${owner.url}/m`)), ['small']);
    assert.deepEqual(
      [...new Set(opened())].filter((path) => path.startsWith(at('in'))),
      [at('in/small')],
    );
  });

  it('takes neither a message nor a descriptor for each small file', async () => {
    const [node, owner] = await pair({ memory: 'host' });
    writeFiles(at('in'), Object.fromEntries(Array.from({ length: 1200 }, (_, n) => [`${n % 7}/${n}`, `text ${n}`])));
    const proxy = await proxyTo(owner.address);
    const descriptors = () => fs.readdirSync('/proc/self/fd').length;
    const before = descriptors();
    await node.sync(at('in'), `${proxy.url}/m`, { transport: 'tcp' });
    assert.equal((await node.sync(at('in'), `${proxy.url}/m`)).bytes, 0);
    await node.sync(`${proxy.url}/m`, at('out'), { transport: 'tcp' });
    assert.deepEqual(textsIn(at('out')), textsIn(at('in')));
    assert.ok(descriptors() - before < 100, `${descriptors() - before} descriptors`);
    assert.ok(proxy.pairs[0].sent.length < 200, `${proxy.pairs[0].sent.length} messages`);
  });

  it("replaces the operator's files only once they are handed over", async () => {
    writeFiles(at('store'), { 'm/a': 'old', 'm/sub/b': 'old', 'more/c': 'old' });
    const [node, owner] = await pair();
    const push = () => node.sync(writeFiles(at('in'), { a: 'new' }), `${owner.url}/m`, { delete: true });
    await assert.rejects(push(), { code: 'EXISTS', fix: /hand-over/ });
    await assert.rejects(handOver(at('store'), ['../in']), { code: 'NOT_FOUND' });
    assert.deepEqual((await handOver(at('store'), ['m/'])).toSorted(), ['m/a', 'm/sub/b']);
    await push();
    assert.deepEqual(textsIn(at('store/m')), { a: 'new' });
    await assert.rejects(node.remove(`${owner.url}/more/c`), { code: 'DENIED' });
  });

  it('gives each of several nodes what it lacks, and lists and removes on all', async () => {
    const [[node, a], b] = await Promise.all([pair(), nodes.node()]);
    const both = `far://${a.address},${b.address}`;
    await node.sync(writeFiles(at('in'), { one: '1', 'sub/two': '22', gone: '' }), `${a.url}/m`);
    fs.rmSync(at('in/gone'));
    writeFiles(at('in'), { large: pattern(1_100_000) });
    const result = await node.sync(at('in'), `${both}/m`, { delete: true });
    assert.deepEqual(
      result.nodes.map((it) => [it.files, it.unchanged, it.deleted]),
      [
        [1, 2, ['gone']],
        [3, 0, []],
      ],
    );
    const sums = (await files.list(node, both)).map((it) => files.sumByFolder(both, it.result));
    assert.deepEqual(
      sums,
      ['disk', 'host'].map((kind) => [{ name: 'm/', files: 3, size: 1_100_003, memories: [kind] }]),
    );

    writeFiles(at('store/m'), { own: 'mine' });
    const [onA, onB] = await files.remove(node, `${both}/m`, { recursive: true });
    assert.deepEqual([onA.error.code, onB.result], ['DENIED', 3]);
    assert.deepEqual([textsIn(at('store/m')), await namesOn(node, b.url)], [{ own: 'mine' }, []]);
    await assert.rejects(node.sync(`${b.url}/m`, at('out')), { code: 'NOT_FOUND' });
  });

  it('removes a folder that was filled one name at a time', async () => {
    const [node, owner] = await pair();
    await (await node.create(`${owner.url}/m/sub/a`, 1)).commit();
    assert.equal((await files.remove(node, `${owner.url}/m`, { recursive: true }))[0].result, 1);
    assert.deepEqual(fs.readdirSync(at('store')), ['.farbuf']);
  });

  it('refuses what would lose files, or can never work', async () => {
    const [node, owner] = await pair();
    const url = `${owner.url}/m`;
    await node.sync(writeFiles(at('in'), { a: '1', 'sub/b': '2' }), url);
    fs.mkdirSync(at('empty'));
    for (const [message, ...args] of [
      [/has no files/, at('empty'), url, { delete: true }],
      [/would delete the source/, at('in/sub'), at('in'), { delete: true }],
      [/would delete the source/, `${url}/sub`, url, { delete: true }],
      [/into itself/, at('in'), at('in/sub')],
      [/list of globs/, at('in'), url, { exclude: 'a' }],
      [/is not a glob/, at('in'), url, { exclude: ['[z-a]'] }],
      [/base must be a folder/, at('in'), url, { base: at('in/a') }],
      [/cannot read .*absent/, at('in'), url, { base: at('absent') }],
      [/needs a local source/, url, at('out'), { base: at('in') }],
      [/path or a URL/, undefined, url],
    ])
      await assert.rejects(node.sync(...args), message);
    await assert.rejects(node.sync(at('in'), url, { signal: AbortSignal.abort() }), { code: 'ABORTED' });
    for (const folder of ['in', 'store/m']) assert.deepEqual(textsIn(at(folder)), { a: '1', sub: null, 'sub/b': '2' });
  });
});
