import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { deferred } from 'farbuf/plugin';
import { eventually, useNodes } from '../../support/peers.js';
import { writeFiles } from '../../support/safetensors.js';
import { slowMemory } from '../../support/slow-memory.js';
import { textsIn, useFolder } from './support.js';

const version = (text) => Object.fromEntries(['a', 'b', 'c', 'd'].map((name) => [name, `${name} of ${text}`]));

describe('a folder changes as a whole', () => {
  const nodes = useNodes();
  const at = useFolder();
  let reads = 0;
  async function read(node, url) {
    const folder = at(`read ${reads++}`);
    await node.sync(url, folder);
    return textsIn(folder);
  }

  /** A hook for `slowMemory`. After `arm(n)`, it lets n calls pass and blocks the next until `proceed()`. */
  function gate() {
    const [reached, open] = [deferred(), deferred()];
    let left = Infinity;
    const hook = () => (left-- === 0 ? (reached.resolve(), open.promise) : undefined);
    return { hook, arm: (count) => (left = count), reached: reached.promise, proceed: open.resolve };
  }

  /** Starts an owner whose `slow` memory calls these hooks, and syncs version 1 to the folder at `url`. */
  async function withFirstVersion(hooks, options) {
    const owner = await nodes.node({ plugins: [slowMemory(hooks)], memory: 'slow', ...options });
    const [node, url] = [await nodes.node(), `${owner.url}/m`];
    await node.sync(writeFiles(at('v1'), version(1)), url);
    return { node, url };
  }

  it('stays readable during a push, and takes the whole of the last of two that overlap', async () => {
    const writes = gate();
    const { node, url } = await withFirstVersion({ beforeWrite: writes.hook });
    // The slow push skips "d" as unchanged, but the quick push replaces "d" before the slow one finishes.
    const second = { ...version(2), d: version(1).d };
    writes.arm(2);
    const slow = node.sync(writeFiles(at('v2'), second), url);
    await writes.reached;
    assert.deepEqual(await read(node, url), version(1));
    await node.sync(writeFiles(at('v3'), version(3)), url);
    assert.deepEqual(await read(node, url), version(3));
    writes.proceed();
    await slow;
    assert.deepEqual(await read(node, url), second);
  });

  it('gives the new version to a download that a push overtakes', async () => {
    const held = gate();
    const { node, url } = await withFirstVersion({ beforeRead: held.hook });
    held.arm(2);
    const reading = read(node, url);
    await held.reached;
    const pushing = node.sync(writeFiles(at('v2'), version('two')), url);
    await eventually(async () => assert.equal((await node.list(url))[0].size, version('two').a.length));
    held.proceed();
    assert.deepEqual((await Promise.all([reading, pushing]))[0], version('two'));
  });

  it('is marked, and refused to readers, while it has no room for both versions', async () => {
    let writesLeft = Infinity;
    const beforeWrite = () => assert.ok(writesLeft-- > 0, 'the device failed');
    const { node, url } = await withFirstVersion({ beforeWrite }, { limits: { memory: 36 } });
    writesLeft = 2;
    await assert.rejects(node.sync(writeFiles(at('v2'), version(2)), url), /the device failed/);
    await assert.rejects(read(node, url), { code: 'STALE' });
    writesLeft = Infinity;
    await node.sync(at('v2'), url);
    assert.deepEqual(await read(node, url), version(2));
  });

  it('is completed at the next start by a node that was killed in the middle of the switch', async () => {
    const options = { plugins: [], store: at('store'), memory: 'disk' };
    const [node, peer] = await Promise.all([nodes.node(), nodes.peer(options)]);
    await node.sync(writeFiles(at('v1'), { ...version(1), extra: '' }), `${peer.url}/m`);
    await peer.run(async () => {
      const { default: fs } = await import('node:fs');
      const { syncBuiltinESMExports } = await import('node:module');
      const rename = fs.renameSync;
      fs.renameSync = (from, to) => (to.endsWith('/m/c') ? process.kill(process.pid, 'SIGKILL') : rename(from, to));
      syncBuiltinESMExports();
    });
    const pushing = node.sync(writeFiles(at('v2'), version(2)), `${peer.url}/m`, { delete: true });
    await assert.rejects(pushing, { code: 'PEER_LOST' });
    await eventually(() => assert.equal(peer.child.signalCode, 'SIGKILL'));
    const { a, b } = version(2);
    assert.deepEqual(textsIn(at('store/m')), { '.farbuf-updating': '', ...version(1), a, b });
    await assert.rejects(read(node, at('store/m')), { code: 'STALE' });

    const { url } = await nodes.node(options);
    assert.deepEqual(await read(node, `${url}/m`), version(2));
    await node.sync(at('v1'), `${url}/m`);
    assert.deepEqual(readdirSync(at('store/m')), ['a', 'b', 'c', 'd', 'extra']);
  });

  it('takes one of several downloads into a local folder', async () => {
    const node = await nodes.node();
    const versions = [1, 2, 3].map(version);
    await Promise.all(versions.map((files, n) => node.sync(writeFiles(at(`v${n}`), files), at('out'))));
    const found = textsIn(at('out'));
    assert.deepEqual(
      found,
      versions.find(({ a }) => a === found.a),
    );
  });
});
