// Tests of repeated copies on the stand-in libibverbs. The engine posts them with cached keys, bypassing the plugin.
import assert from 'node:assert/strict';
import { assertSameBytes, load } from '../../support/pattern.js';
import { eventually } from '../../support/peers.js';
import { MIB, PATIENT, TWO_NICS, VERBS } from './lab.js';

/** Like `lab.ends`, but first copies both ways so that the engine caches the keys, and resets `lab.planned`. */
async function routed(lab, size, options) {
  const ends = await lab.ends(size, options);
  const [here, there] = [ends.local.slice(0, 1), ends.remote.slice(0, 1)];
  await lab.user.copy(there, here, VERBS);
  await lab.user.copy(here, there, VERBS);
  lab.planned = 0;
  lab.forgetTrace();
  return ends;
}

/** Polls until `happened()` is true, blocking the event loop meanwhile. */
function blockUntil(happened) {
  for (const until = Date.now() + 30_000; !happened(); Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 2))
    assert.ok(Date.now() < until, 'it did not happen while JavaScript was blocked');
}

export default {
  async 'posts later copies of any pieces without the plugin, with the same receipt'(lab) {
    const { user, owner } = await lab.start(TWO_NICS);
    const layers = async (node) => [await lab.region(node, 503 * 512), await lab.region(node, 503 * 512)];
    const [local, owned] = [await layers(user), await layers(owner)];
    const order = (step) => Array.from({ length: 200 }, (_, index) => (index * step) % 503);
    const shared = owned.map((layer) => layer.pages(512, order(3)));
    const remote = await user.lookup((await owner.share(shared, { access: 'write' })).url);
    const paths = [];
    lab.planned = 0;
    for (const step of [5, 7, 11, 13, 17, 19]) {
      const pages = local.map((layer) => layer.pages(512, order(step)));
      const { path } = await (step % 3 === 1 ? user.copy(pages, remote, VERBS) : user.copy(remote, pages, VERBS));
      for (const layer of [0, 1]) assertSameBytes(await load(owner, shared[layer]), await load(user, pages[layer]));
      for (const layer of owned) layer.bytes().reverse();
      paths.push(path);
    }
    assert.equal(lab.planned, 2, 'one for each direction');
    for (const [at, path] of paths.entries()) assert.deepEqual(path, paths[at % 2]);
  },

  async 'lands a copy and sends its notification while JavaScript is blocked'(lab) {
    const { user, owner } = await lab.start();
    const { local, owned, remote } = await routed(lab, 9 * MIB);
    const seen = [];
    owner.on('notify', ({ data }) => seen.push([String(data), Buffer.compare(owned.bytes(), local.bytes()) === 0]));
    await user.copy(local, remote, { notify: 'first', ...VERBS });
    await eventually(() => assert.equal(seen.length, 1));
    owned.bytes().fill(0);
    lab.planned = 0;
    const copy = user.copy(local, remote, { notify: 'second', ...VERBS });
    blockUntil(() => Buffer.compare(owned.bytes(), local.bytes()) === 0);
    await copy;
    await eventually(() => assert.deepEqual(seen[1], ['second', true]));
    assert.equal(lab.planned, 0);
  },

  async 'answers a stale key with STALE, notifies nobody, and finishes the copies beside it'(lab) {
    const { user, owner } = await lab.start();
    const [stale, written, read] = [await routed(lab, 4096), await routed(lab, 9 * MIB), await routed(lab, MIB)];
    await user.copy(written.local.slice(0, 1), written.remote.slice(0, 1), { notify: 'first', ...VERBS });
    await new Promise((resolve) => owner.once('notify', resolve));
    const seen = [];
    owner.on('notify', ({ data }) => seen.push(String(data)));
    await stale.share.revoke();
    stale.owned.bytes().fill(0);
    const refused = user.copy(stale.local, stale.remote, { notify: 'stale', ...VERBS });
    await Promise.all([
      assert.rejects(refused, { code: 'STALE', fenced: true }),
      user.copy(written.local, written.remote, { notify: 'written', ...VERBS }),
      user.copy(read.remote, read.local, VERBS),
    ]);
    assert.ok(lab.traced('destroy').length > 0, 'the old key must have been put to the NIC');
    assertSameBytes(stale.owned.bytes(), Buffer.alloc(4096));
    for (const ends of [written, read]) await lab.assertSame(ends);
    await eventually(() => assert.deepEqual(seen, ['written']));
    assert.deepEqual(lab.warnings, []);
  },

  async 'drains a cancelled write, and keeps the link'(lab) {
    const { user } = await lab.start(PATIENT);
    const { local, owned, remote } = await routed(lab, 40 * MIB);
    owned.bytes().fill(0);
    lab.set({ FAKE_VERBS_DELAY_MS: 20 });
    const aborter = new AbortController();
    const copy = user.copy(local, remote, { signal: aborter.signal, ...VERBS });
    aborter.abort();
    await assert.rejects(copy, { code: 'ABORTED', fenced: true });
    owned.bytes().fill(0);
    assert.equal(lab.planned, 0);
    await lab.transfer(8, VERBS);
    assertSameBytes(owned.bytes(), Buffer.alloc(owned.size));
  },

  async 'stops a silent write at its deadline while JavaScript is blocked, and fences it at both ends'(lab) {
    const { user } = await lab.start(PATIENT);
    const { local, remote } = await routed(lab, MIB);
    lab.set({ FAKE_VERBS_SILENT: 1 });
    const copy = user.copy(local, remote, { timeout: 50, ...VERBS });
    blockUntil(() => lab.traced('destroy').length === 2);
    await assert.rejects(copy, { code: 'TIMEOUT', fenced: true });
    assert.equal(lab.traced('destroy').length, 4);
  },

  async 'stops a read whose region is freed, and deregisters it before free() resolves'(lab) {
    const { user } = await lab.start(PATIENT);
    const { local, remote } = await routed(lab, MIB);
    lab.set({ FAKE_VERBS_SILENT: 1 });
    const failing = assert.rejects(user.copy(remote, local, VERBS), { code: 'STALE' });
    await local.free();
    assert.ok(lab.traced('deregister').some(([size]) => size === MIB));
    await failing;
    assert.equal(lab.planned, 0);
  },

  async 'never uses a key that was dropped to make room'(lab) {
    const { user } = await lab.start();
    const ends = await routed(lab, MIB);
    lab.set({ FAKE_VERBS_PINNABLE: 2.5 * MIB });
    const second = await lab.region(user, MIB);
    for (const local of [second, ends.local, second, second, second]) {
      await user.copy(local, ends.remote, VERBS);
      await lab.assertSame({ ...ends, local });
    }
    assert.equal(lab.planned, 4, 'only the last copy finds its key still registered');
    assert.deepEqual(lab.traced('destroy'), []);
  },

  async 'repeats a copy on a new link after an error'(lab) {
    const { user } = await lab.start();
    const ends = await routed(lab, 9 * MIB);
    lab.set({ FAKE_VERBS_FAULTS: 1 });
    assert.equal((await user.copy(ends.local, ends.remote, VERBS)).path.transport, 'verbs');
    await lab.assertSame(ends);
    assert.deepEqual([lab.planned, lab.traced('destroy').length], [1, 4]);
  },

  async "withdraws an expired lease's key while JavaScript is blocked"(lab) {
    const { user, owner } = await lab.start();
    const [local, owned] = [await lab.region(user, 5000), await lab.region(owner, 6000)];
    // On a slow machine a short lease may expire before it is used, so retry with a longer one.
    for (let ttl = 200, used = false; !used; ttl *= 4) {
      const lease = await owner.share(owned, { access: 'write', ttl });
      const use = async () => user.copy(local, (await user.lookup(lease.url)).slice(0, 5000), VERBS);
      used = await use().catch((error) => assert.match(error.code, /STALE|NOT_FOUND/));
    }
    const count = (word) => lab.traced(word).filter((fields) => fields.includes(6000)).length;
    blockUntil(() => count('bind') > 0 && count('unbind') === count('bind'));
  },
};
