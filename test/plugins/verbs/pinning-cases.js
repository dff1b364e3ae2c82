// Tests which memory gets pinned and when, on the stand-in libibverbs and libcuda.
import assert from 'node:assert/strict';
import { closeSync, ftruncateSync, openSync, readSync, unlinkSync, writeSync } from 'node:fs';
import { loadAddon, MEMORY_PROVIDER } from 'farbuf/plugin';
import { providing } from '../../support/parts.js';
import { assertSameBytes, load, pattern } from '../../support/pattern.js';
import { eventually } from '../../support/peers.js';
import { CUDA, MIB, PAGE, VERBS } from './lab.js';

const GIB = 2 ** 30;
const PART = 256 * MIB;
const WINDOWS_ONLY = 17;

const upTo = (count) => Array.from({ length: count }, (_, at) => at);
const sum = (numbers) => numbers.reduce((total, it) => total + it, 0);
/** Returns the registrations traced on `nic`, leaving out a link's own small buffers. */
const pinnedBy = (lab, nic) => lab.traced('register').filter(([, name, size]) => name === nic && size > 32768);

/** Reads 50 leases of 40 scattered pages each. Returns how the owner's memory was registered for the last read. */
async function readLeases(lab, pool, { revoke = true } = {}) {
  const { user, owner } = lab;
  const local = await lab.region(user, 40 * PAGE);
  const contents = await load(owner, pool);
  let path;
  for (let request = 0; request < 50; request++) {
    const blocks = upTo(40).map((at) => (request + at * 25) % (pool.size / PAGE));
    const lease = await owner.share(pool.pages(PAGE, blocks), { ttl: 3_600_000 });
    ({ path } = await user.copy(await user.lookup(lease.url), local, VERBS));
    assertSameBytes(local.bytes(), Buffer.concat(blocks.map((it) => contents.subarray(it * PAGE, (it + 1) * PAGE))));
    if (revoke) await lease.revoke();
  }
  return path.registration.source;
}

/** Starts nodes with the memory kind `sparse`, which maps a sparse 200 GiB file. Returns the file's descriptor. */
async function withSparseMemory(lab) {
  const fd = openSync(`${process.env.FAKE_VERBS_TRACE}.sparse`, 'w+');
  unlinkSync(`${process.env.FAKE_VERBS_TRACE}.sparse`);
  ftruncateSync(fd, 200 * GIB);
  lab.afterwards(() => closeSync(fd));
  const engine = loadAddon('engine');
  const provider = {
    name: 'sparse',
    kinds: () => [{ name: 'sparse', capacity: 200 * GIB, cpu: true, pcieLegs: 0 }],
    allocate(_, size) {
      const { address, handle } = engine.mapPages(fd, size);
      return { address, free: () => engine.releasePages(handle) };
    },
  };
  await lab.start({ plugins: [providing(MEMORY_PROVIDER, provider)] });
  return fd;
}

export default {
  async 'registers a pool once for 50 leases, with relaxed ordering'(lab) {
    const pool = await lab.region((await lab.start()).owner, 4 * MIB);
    assert.deepEqual(await readLeases(lab, pool), { route: 'host' });
    assert.deepEqual(pinnedBy(lab, 'fake2'), [['host', 'fake2', 4 * MIB, WINDOWS_ONLY]]);
    assert.equal(lab.traced('relaxed').filter(([size]) => size === 4 * MIB).length, 1);
    assert.deepEqual([lab.traced('bind').length, lab.traced('unbind').length], [50, 50]);
    await pool.free();
    assert.ok(lab.traced('deregister').some(([size]) => size === 4 * MIB));
  },

  async 'does the same for GPU memory where nvidia_peermem is loaded'(lab) {
    lab.set({ FAKE_VERBS_PEERMEM: 1 });
    const pool = await lab.region((await lab.start(CUDA)).owner, 4 * MIB, 'cuda:0');
    const { route, noWindow } = await readLeases(lab, pool);
    assert.deepEqual([route, noWindow], ['peermem', undefined]);
    assert.deepEqual(pinnedBy(lab, 'fake2'), [['peermem', 'fake2', 4 * MIB, WINDOWS_ONLY]]);
  },

  async 'keeps 50 live leases of GPU memory in one dma-buf, and says that they have no window'(lab) {
    lab.set({ FAKE_VERBS_BAR1: 4 * MIB });
    const pool = await lab.region((await lab.start(CUDA)).owner, 4 * MIB, 'cuda:0');
    const { route, noWindow } = await readLeases(lab, pool, { revoke: false });
    assert.equal(route, 'dma-buf');
    assert.match(noWindow, /dma-buf: .*Invalid argument; peermem: .*Bad address/);
    assert.deepEqual(lab.traced('dma-buf', process.env.FAKE_CUDA_TRACE), [[4 * MIB]]);
  },

  async 'exports only the share where its allocation does not fit in BAR1'(lab) {
    lab.set({ FAKE_VERBS_BAR1: MIB });
    const { user, owner } = await lab.start(CUDA);
    const [local, pool] = [await lab.region(user, 70_000), await lab.region(owner, 4 * MIB, 'cuda:0')];
    const part = pool.slice(3 * MIB + 5, 70_000);
    await user.copy(local, await user.lookup((await owner.share(part, { access: 'write' })).url), VERBS);
    assertSameBytes(await load(owner, part), local.bytes());
  },

  async 'registers each lease where the NIC has no windows or no keys for them, and says so'(lab) {
    lab.set({ FAKE_VERBS_WINDOWS: 0 });
    const pool = await lab.region((await lab.start()).owner, 4 * MIB);
    assert.deepEqual(await readLeases(lab, pool), { route: 'host', noWindow: 'fake2 has no memory windows' });
    assert.equal(pinnedBy(lab, 'fake2').length, 50);
    await Promise.all([lab.user.close(), lab.owner.close()]);

    lab.set({ FAKE_VERBS_WINDOWS: 1 });
    await (await lab.start()).transfer(8, VERBS);
    lab.set({ FAKE_VERBS_MAX_KEYS: 2 });
    const other = await lab.region(lab.owner, 4 * MIB);
    assert.match((await readLeases(lab, other)).noWindow, /cannot make a memory window/);
  },

  async "never gives a new lease a revoked lease's key, though the NIC's numbers come round"(lab) {
    const { user, owner } = await lab.start();
    const [local, pool] = [await lab.region(user, 32 * 8), await lab.region(owner, PAGE)];
    const keys = [];
    lab.alter = (move) => void keys.push(...move.key[0].map(([, , key]) => key).filter(Boolean));
    const pieces = pool.pages(8, upTo(32), { stride: 16 });
    for (let request = 0; request < 20; request++) {
      const lease = await owner.share(pieces, { ttl: 3_600_000 });
      await user.copy(await user.lookup(lease.url), local, VERBS);
      await lease.revoke();
    }
    assert.equal(new Set(keys).size, 20 * 32);
  },

  async 'pins one part of 200 GiB for 4 KiB, at either end, and the others as copies reach them'(lab) {
    const fd = await withSparseMemory(lab);
    // At this rate, pinning all 200 GiB would take 20 s.
    lab.set({ FAKE_VERBS_PINNING_US_PER_MIB: 100 });
    const { user, owner } = lab;
    const huge = (node) => node.alloc(200 * GIB, { memory: 'sparse' });
    const [ours, small] = [await huge(user), await lab.ends(PAGE)];
    const theirs = await user.lookup((await owner.share(await huge(owner), { access: 'write' })).url);
    lab.planned = 0;
    // Memory is pinned in parts of 256 MiB. The page at the third offset straddles two parts, so both get pinned.
    const offsets = [100 * GIB, 5, 150 * GIB - 100];
    for (const [step, offset] of [...offsets, ...offsets].entries()) {
      const bytes = pattern(PAGE, step + 50);
      writeSync(fd, bytes, 0, PAGE, offset);
      await user.copy(ours.slice(offset, PAGE), small.remote, VERBS);
      await user.copy(theirs.slice(offset, PAGE), small.local, VERBS);
      for (const region of [small.owned, small.local]) assertSameBytes(region.bytes(), bytes);
      for (const nic of ['fake0', 'fake2'])
        assert.equal(sum(pinnedBy(lab, nic).map(([, , size]) => size)), ([1, 2][step] ?? 4) * PART);
    }
    assert.equal(lab.planned, 6, 'the engine must keep the keys of every part');
    await user.copy(small.local, theirs.slice(GIB, PAGE), VERBS);
    const landed = Buffer.alloc(PAGE);
    readSync(fd, landed, 0, PAGE, GIB);
    assertSameBytes(landed, small.local.bytes());
  },

  async 'cancels a copy of 200 GiB at once, fenced, whichever end is pinning, and pins no more'(lab) {
    await withSparseMemory(lab);
    const { user, owner } = lab;
    const [ours, owned] = await Promise.all([user, owner].map((node) => node.alloc(200 * GIB, { memory: 'sparse' })));
    const share = await owner.share(owned, { access: 'write' });
    const [theirs, small] = [await user.lookup(share.url), await lab.ends(PAGE)];
    const scattered = ours.pages(8, upTo(PAGE / 8), { stride: PART });
    lab.set({ FAKE_VERBS_STALLED_PINNING: PART });
    for (const [stalled, [from, to]] of [
      [scattered, small.remote],
      [ours, theirs],
    ].entries()) {
      const aborter = new AbortController();
      const copy = user.copy(from, to, { signal: aborter.signal, ...VERBS });
      await eventually(() => assert.equal(lab.traced('pinning').length, stalled + 1));
      aborter.abort();
      await assert.rejects(copy, { code: 'ABORTED', fenced: true });
    }
    const revoking = share.revoke();
    lab.set({ FAKE_VERBS_STALLED_PINNING: '' });
    await Promise.all([revoking, ours.free()]);
    assert.deepEqual([pinnedBy(lab, 'fake0').length, pinnedBy(lab, 'fake2').length], [1, 1]);
  },
};
