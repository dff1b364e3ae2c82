// Tests which NICs a copy uses, on two simulated hosts with eight GPUs and eight NICs each.
import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { PLACES } from '../../stand-ins/verbs/model.js';
import { assertSameBytes, load, pattern, store } from '../../support/pattern.js';
import { eventually } from '../../support/peers.js';
import { MIB, PATIENT, VERBS } from './lab.js';
import { crossings, startHosts } from './model-lab.js';

// The size of each copy. It exceeds the 16 KiB message that tests a new rail, so that copies stand out in the trace.
const SIZE = 20_000;

const socketOf = (place) => place >> 2;
const placeOf = (port) => Number(/\d+/.exec(port)[0]) % 8;
const gpus = (ours, theirs) => ({ ours: `cuda:${ours}`, theirs: `cuda:${theirs}`, ...VERBS });

/** Copies between every pair of GPUs, and calls `check` with the NICs used. Each receipt must name its copy's NICs. */
async function everyPair(lab, check) {
  const { user, owner } = lab;
  const ends = [];
  for (const place of PLACES) ends.push(await lab.ends(SIZE, gpus(place, place)));
  const cells = [];
  for (const [ours, { local }] of ends.entries()) {
    for (const [theirs, { owned, remote }] of ends.entries()) {
      const bytes = pattern(SIZE, cells.length + 100);
      const writes = (ours + theirs) % 3 > 0;
      await (writes ? store(user, local, bytes) : store(owner, owned, bytes));
      lab.forgetTrace();
      const { placement } = (await (writes ? user.copy(local, remote, VERBS) : user.copy(remote, local, VERBS))).path;
      assertSameBytes(await (writes ? load(owner, owned) : load(user, local)), bytes);
      const nics = crossings(lab, SIZE).flatMap((it) => it.split(' ').map(Number));
      cells.push({ ours, theirs, nics, writes, ...placement });
    }
  }
  cells.forEach(check);
  for (const { nics, writes, ports } of cells) {
    const named = ports.flatMap(({ source, destination }) => (writes ? [source, destination] : [destination, source]));
    assert.deepEqual(named.map(placeOf), nics);
  }
}

const nearestOn = (fabric) => [
  `uses the nearest NIC at both ends for all 64 pairs of GPUs, on ${fabric}`,
  async (lab) => {
    await everyPair(await startHosts(lab, fabric), ({ ours, theirs, nics, reason }) =>
      assert.deepEqual([nics, reason], [[ours, theirs], undefined]),
    );
    assert.deepEqual(lab.warnings, []);
  },
];

const cpusOfThreads = () =>
  readdirSync('/proc/self/task').map(
    (task) => /Cpus_allowed_list:\s*(\S+)/.exec(readFileSync(`/proc/self/task/${task}/status`, 'utf8'))[1],
  );

export default {
  // This case must come first, since a CUDA context that an earlier case made would last until the process ends.
  async 'makes no context on a GPU that holds none of the memory'(lab) {
    await startHosts(lab, 'InfiniBand');
    for (const transport of ['verbs', 'verbs-staged', 'tcp']) await lab.transfer(SIZE, { ...gpus(3, 6), transport });
    await lab.transfer(SIZE, { ours: 'cuda-host', theirs: 'cuda:6', ...VERBS });
    assert.deepEqual(lab.traced('context', process.env.FAKE_CUDA_TRACE), [[3], [6]]);
  },

  ...Object.fromEntries(['InfiniBand', 'flat RoCE', 'a pod'].map(nearestOn)),

  async 'joins two pods that see every NIC and have an interface on one each, and says why'(lab) {
    await startHosts(lab, 'a pod');
    lab.enterPod([3, 8 + 5]);
    const { ports, reason } = (await lab.transfer(SIZE, gpus(0, 5))).placement;
    assert.deepEqual(ports, [{ source: 'fake3:1', destination: 'fake13:1' }]);
    assert.equal(reason, 'fake0:1 has no address in this network namespace');
    assert.deepEqual(lab.warnings, []);
  },

  async "keeps to the owner's rail on a rail-only fabric, and says why"(lab) {
    await everyPair(await startHosts(lab, 'rail-only RoCE'), ({ ours, theirs, nics, reason, fix }) => {
      assert.deepEqual(nics, [theirs, theirs]);
      if (ours === theirs) assert.equal(reason, undefined);
      else
        assert.match(
          `${reason} ${fix}`,
          new RegExp(`not joined: .*fake${ours}:1 .* to fake${theirs + 8}:1.*rail-only`),
        );
    });
  },

  async 'shifts no other pair when a port is down, and names it'(lab) {
    lab.set({ FAKE_VERBS_DOWN: 8 + 2 });
    await everyPair(await startHosts(lab, 'InfiniBand'), ({ ours, theirs, nics, reason }) => {
      if (theirs !== 2) assert.deepEqual([nics, reason], [[ours, theirs], undefined]);
      else
        assert.ok(nics[0] === ours && socketOf(nics[1]) === 0 && /fake10:1 is down/.test(reason), `${nics} ${reason}`);
    });
  },

  async 'moves to the other ports when one goes down, and says so'(lab) {
    const { user } = await startHosts(lab, 'flat RoCE');
    const [onGpus, onHosts] = [await lab.ends(SIZE, gpus(5, 1)), await lab.ends(16 * MIB)];
    const copy = async ({ local, remote }) => (await user.copy(local, remote, VERBS)).path.placement;
    assert.equal((await copy(onGpus)).reason, undefined);
    assert.equal((await copy(onHosts)).ports.length, 8);
    assert.equal(crossings(lab, MIB).length, 8);
    lab.set({ FAKE_VERBS_DOWN: 5 });
    await store(user, onGpus.local, pattern(SIZE, 77));
    const { ports, reason } = await copy(onGpus);
    await lab.assertSame(onGpus);
    assert.deepEqual([socketOf(placeOf(ports[0].source)), ports[0].destination], [1, 'fake9:1']);
    assert.equal(reason, 'fake5:1 is down');
    const striped = await copy(onHosts);
    assert.deepEqual([striped.ports.length, striped.reason], [7, 'fake5:1 is down']);
  },

  async 'opens a pair only when a copy needs it, and the engine then keeps to it'(lab) {
    const { user } = await startHosts(lab, 'InfiniBand');
    const [near, far] = [await lab.ends(SIZE, gpus(1, 1)), await lab.ends(SIZE, gpus(4, 6))];
    const copies = [
      [near.local, near.remote, '1 1'],
      [near.local, far.remote, '1 6'],
      [far.local, far.remote, '4 6'],
    ];
    lab.planned = 0;
    const created = [];
    for (const [from, to, nics] of [...copies, ...copies]) {
      lab.forgetTrace();
      const { placement } = (await user.copy(from, to, VERBS)).path;
      assert.deepEqual(
        [crossings(lab, SIZE), Object.values(placement.ports[0]).map(placeOf).join(' ')],
        [[nics], nics],
      );
      created.push(lab.traced('create').length);
    }
    assert.deepEqual([created, lab.planned], [[32, 4, 4, 0, 0, 0], 3]);
  },

  async 'takes a paired rail when no more queue pairs can be made, or crossNics is false'(lab) {
    await startHosts(lab, 'InfiniBand', { both: { crossNics: false, queuePairs: 1 } });
    assert.match((await lab.transfer(SIZE, gpus(0, 1))).placement.reason, /crossNics is false/);
    await (await startHosts(lab, 'InfiniBand')).transfer(SIZE, gpus(0, 0));
    lab.set({ FAKE_VERBS_MAX_QUEUE_PAIRS: 3 });
    assert.match((await lab.transfer(SIZE, gpus(0, 1))).placement.reason, /cannot make a queue pair/);
  },

  async 'moves a copy on an idle NIC while another waits for a busy one'(lab) {
    const { user } = await startHosts(lab, 'InfiniBand', PATIENT);
    const { local, remote } = await lab.ends(12 * MIB, gpus(0, 0));
    lab.set({ FAKE_VERBS_SILENT: 1 });
    const aborter = new AbortController();
    const stuck = assert.rejects(user.copy(local, remote, { signal: aborter.signal, ...VERBS }), { code: 'ABORTED' });
    await eventually(() => assert.deepEqual(crossings(lab, MIB), ['0 0']));
    await lab.transfer(4096, gpus(1, 1));
    aborter.abort();
    await stuck;
  },

  async "stages through the NIC nearest to the link's first copy, and spreads links that have no nearest"(lab) {
    const staged = async (memories, options) => {
      await startHosts(lab, 'InfiniBand', options);
      lab.forgetTrace();
      await lab.transfer(MIB, { ...memories, transport: 'verbs-staged' });
      return crossings(lab, 65536);
    };
    assert.deepEqual(await staged({ ours: 'cuda:5' }), ['5 5']);
    assert.deepEqual(await staged({ theirs: 'cuda:6' }), ['6 6']);
    const anywhere = () => staged({ ours: 'cuda:5' }, { both: { nearest: false } });
    assert.deepEqual([await anywhere(), await anywhere()], [['0 0'], ['1 1']]);
  },

  async "posts from the CPUs of its NICs' socket"(lab) {
    await startHosts(lab, 'InfiniBand');
    const confined = () => cpusOfThreads().filter((cpus) => cpus === process.env.SECOND_SOCKET_CPU).length;
    const before = confined();
    await lab.transfer(SIZE, gpus(6, 0));
    // With only one CPU, every thread is already confined to that CPU, so there is nothing to check.
    if (before === 0) assert.equal(confined(), 1);
    await lab.transfer(SIZE, gpus(0, 0));
    if (before === 0) assert.equal(confined(), 0);
  },
};
