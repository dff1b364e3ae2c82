// Tests how verbs links connect, post and fail, on the stand-in libibverbs.
import assert from 'node:assert/strict';
import { assertSameBytes, load } from '../../support/pattern.js';
import { eventually } from '../../support/peers.js';
import { MIB, PATIENT, rejection, TWO_NICS, VERBS } from './lab.js';

const posts = (lab) =>
  lab.traced('post').map(([nic, queuePair, , signalled, inline]) => ({ nic, queuePair, signalled, inline }));
const distinct = (values) => [...new Set(values)].toSorted();

/** Starts the nodes, opens their link with a small copy, and clears the trace. */
async function connected(lab, options) {
  await (await lab.start(options)).transfer(1, VERBS);
  lab.forgetTrace();
  return lab;
}

export default {
  async 'writes and reads every size, and gives a receipt without host copies'(lab) {
    await lab.start();
    for (const op of ['write', 'read']) {
      for (const size of [1, 55, 56, 4097, 9 * MIB + 3]) {
        const { rejected: _, ...path } = await lab.transfer(size, { op, zeroCopy: true });
        const registration = { source: { route: 'host' }, destination: { route: 'host' } };
        assert.deepEqual(path, {
          transport: 'verbs',
          hostCopies: 0,
          pcieCrossings: 2,
          codec: null,
          encrypted: false,
          registration,
        });
      }
    }
  },

  async 'chains the pages of several regions, with one completion for each chain'(lab) {
    const { user, owner } = await connected(lab);
    const order = (step) => Array.from({ length: 500 }, (_, index) => (index * step) % 503);
    const layers = async (node, step) =>
      [await lab.region(node, 503 * 512), await lab.region(node, 503 * 512)].map((it) => it.pages(512, order(step)));
    const [local, owned] = [await layers(user, 7), await layers(owner, 11)];
    await user.copy(local, await user.lookup((await owner.share(owned, { access: 'write' })).url), VERBS);
    for (const layer of [0, 1]) assertSameBytes(await load(owner, owned[layer]), await load(user, local[layer]));
    const chains = posts(lab);
    assert.ok(chains.length <= 20 && chains.every(({ signalled }) => signalled === 1), JSON.stringify(chains));
  },

  async 'sends small host messages inline'(lab) {
    await connected(lab);
    for (const size of [8, 4096]) await lab.transfer(size, VERBS);
    assert.deepEqual(
      posts(lab).map(({ inline }) => inline),
      [1, 0],
    );
  },

  async 'stripes over every NIC and queue pair, and notifies after the bytes of all have landed'(lab) {
    const { user, owner } = await connected(lab, { ...TWO_NICS, both: { queuePairs: 3 } });
    const { local, owned, remote } = await lab.ends(12 * MIB);
    const seen = new Promise((resolve) => owner.once('notify', () => resolve(Buffer.from(owned.bytes()))));
    await user.copy(local, remote, { notify: 'done' });
    assertSameBytes(await seen, local.bytes());
    assert.deepEqual(distinct(posts(lab).map(({ nic }) => nic)), ['fake0', 'fake1']);
    assert.equal(distinct(posts(lab).map(({ queuePair }) => queuePair)).length, 6);
  },

  async 'takes the smaller MTU, and the options of the rc file'(lab) {
    lab.set({ FAKE_VERBS_SMALL_MTU: 2 });
    await (await lab.start({ both: { queuePairs: 1, serviceLevel: 3, trafficClass: 106 } })).transfer(MIB, VERBS);
    assert.deepEqual(lab.traced('connect').toSorted(), [
      ['fake0', 1024, 3, 106],
      ['fake2', 1024, 3, 106],
    ]);
  },

  async 'connects over InfiniBand, with a global header where a port needs one'(lab) {
    for (const mode of [1, 2]) {
      lab.set({ FAKE_VERBS_INFINIBAND: mode });
      await (await lab.start()).transfer(MIB, VERBS);
    }
  },

  async "joins the tenant's partition, and names that option when it is not set"(lab) {
    lab.set({ FAKE_VERBS_INFINIBAND: 1, FAKE_VERBS_PKEY_INDEX: 2 });
    assert.match(rejection(await (await lab.start()).transfer(8)).fix, /pkeyIndex/);
    await (await lab.start({ both: { pkeyIndex: 2 } })).transfer(MIB, VERBS);
  },

  async 'registers the memory of both ends with relaxed ordering, unless that is turned off'(lab) {
    await (await connected(lab)).transfer(MIB, VERBS);
    assert.deepEqual(lab.traced('relaxed'), [[MIB], [MIB]]);
    await (await connected(lab, { both: { relaxedOrdering: false } })).transfer(MIB, VERBS);
    assert.deepEqual(lab.traced('relaxed'), []);
  },

  async 'cancels at once, fenced, while memory is still being pinned'(lab) {
    const { user } = await connected(lab);
    const [{ remote }, large] = [await lab.ends(4096), await lab.region(user, 8 * MIB)];
    lab.set({ FAKE_VERBS_STALLED_PINNING: 8 * MIB });
    const aborter = new AbortController();
    const copy = user.copy(large.slice(0, 4096), remote, { signal: aborter.signal, ...VERBS });
    await eventually(() => assert.equal(lab.traced('pinning').length, 1));
    aborter.abort();
    await assert.rejects(copy, { code: 'ABORTED', fenced: true });
    assert.deepEqual(posts(lab), []);
  },

  async "splits at the device's limits"(lab) {
    lab.set({ FAKE_VERBS_MAX_MESSAGE: 10_000, FAKE_VERBS_MAX_REGISTRATION: 300_001, FAKE_VERBS_MAX_REQUESTS: 5 });
    await lab.start();
    for (const op of ['write', 'read']) await lab.transfer(MIB, { op, ...VERBS });
  },

  async 'finds a network that drops large packets before any payload, and works once the MTU is set'(lab) {
    lab.set({ FAKE_VERBS_WIRE_MTU: 1024 });
    await lab.start();
    const [path] = [await lab.transfer(8), await lab.transfer(8)];
    assert.equal(path.transport, 'tcp');
    // Both ends' test messages fail, and either may be reported first, so the ports can come in either order.
    const { reason } = rejection(path);
    assert.match(reason, /test message.*retry counter exceeded.* to .*, MTU 4096/);
    for (const end of ['fake0:1 at 10.0.0.1', 'fake2:1 at 10.0.0.3']) assert.ok(reason.includes(end), reason);
    assert.match(rejection(path).fix, /mtu/);
    assert.equal(lab.warnings.length, 1);
    await (await lab.start({ user: { mtu: 1024 } })).transfer(MIB, VERBS);
  },

  async 'leaves out a NIC whose packets vanish, and says so'(lab) {
    lab.set({ FAKE_VERBS_CUT: 3 });
    await (await connected(lab, TWO_NICS)).transfer(4 * MIB, VERBS);
    assert.deepEqual(distinct(posts(lab).map(({ nic }) => nic)), ['fake0']);
    assert.match(lab.warnings[0], /uses 1 of 2 ports/);
  },

  async 'names a port that is down, a GID that is absent and a device that does not exist'(lab) {
    await lab.start({ user: { gidIndex: 9 } });
    await assert.rejects(lab.transfer(8, VERBS), { code: 'NO_PATH', message: /fake0:1 has no GID at index 9/ });
    await assert.rejects(lab.start({ both: { devices: ['mlx9'] } }), {
      code: 'CONFIG',
      message: /no RDMA device "mlx9".*fake0/,
    });
    await assert.rejects(lab.start({ both: { mtu: 1500 } }), { code: 'CONFIG', message: /options\.mtu/ });
    lab.set({ FAKE_VERBS_DOWN: 2 });
    assert.match(rejection(await (await lab.start()).transfer(8)).reason, /no usable RDMA port \(fake2:1 is down\)/);
  },

  async 'rebuilds a link after an error, falls back after a second, and reports no flush'(lab) {
    await connected(lab);
    lab.set({ FAKE_VERBS_FAULTS: 1 });
    assert.equal((await lab.transfer(9 * MIB)).transport, 'verbs');
    assert.equal(lab.warnings.length, 1);
    lab.set({ FAKE_VERBS_FAULTS: 3 });
    const path = await lab.transfer(MIB);
    assert.equal(path.transport, 'tcp');
    for (const text of [...lab.warnings, rejection(path).reason])
      assert.match(text, /transport retry counter exceeded/);
  },

  async 'drains a cancelled write, and keeps the link'(lab) {
    const { user } = await connected(lab, PATIENT);
    const { local, owned, remote } = await lab.ends(40 * MIB);
    await user.copy(local.slice(0, 1), remote.slice(0, 1), VERBS);
    owned.bytes().fill(0);
    // Slow the NIC down until the abort, so that the write cannot finish first.
    lab.set({ FAKE_VERBS_DELAY_MS: 500 });
    const aborter = new AbortController();
    lab.alter = () =>
      void setImmediate(() => {
        aborter.abort();
        lab.set({ FAKE_VERBS_DELAY_MS: 10 });
      });
    await assert.rejects(user.copy(local, remote, { signal: aborter.signal }), { code: 'ABORTED', fenced: true });
    assert.equal(owned.bytes().at(-1), 0);
    owned.bytes().fill(0);
    lab.alter = undefined;
    await lab.transfer(8, VERBS);
    assertSameBytes(owned.bytes(), Buffer.alloc(owned.size));
  },

  async 'fences a write that never completes by dropping the link at both ends'(lab) {
    const { user } = await connected(lab, PATIENT);
    const { local, remote } = await lab.ends(MIB);
    lab.set({ FAKE_VERBS_SILENT: 1 });
    const aborter = new AbortController();
    const copy = user.copy(local, remote, { signal: aborter.signal });
    const failing = assert.rejects(copy, { code: 'ABORTED', fenced: true });
    await eventually(() => assert.ok(posts(lab).length > 0));
    aborter.abort();
    await failing;
    assert.equal(lab.traced('destroy').length, 4);
  },

  async 'registers an allocation once, and lets go of it before free() resolves'(lab) {
    const { user } = await connected(lab);
    const { local, owned, remote } = await lab.ends(MIB);
    for (const offset of [0, 5000, 70_000]) await user.copy(remote.slice(offset, 100), local.slice(offset, 100), VERBS);
    await user.copy(local, remote, VERBS);
    assert.deepEqual(lab.traced('register'), [
      ['host', 'fake2', MIB, 7],
      ['host', 'fake0', MIB, 1],
    ]);
    await Promise.all([local.free(), owned.free()]);
    assert.deepEqual(lab.traced('deregister'), [[MIB], [MIB]]);
  },

  async 'makes room when little can be pinned, and passes to tcp when that is not enough'(lab) {
    const { user } = await connected(lab);
    lab.set({ FAKE_VERBS_PINNABLE: 2.5 * MIB });
    const ends = await lab.ends(MIB);
    const [second, large] = [await lab.region(user, MIB), await lab.region(user, 8 * MIB)];
    for (const local of [ends.local, second, large.slice(3 * MIB, MIB)]) {
      await user.copy(local, ends.remote, VERBS);
      await lab.assertSame({ ...ends, local });
    }
    const path = await lab.transfer(4 * MIB);
    assert.equal(path.transport, 'tcp');
    assert.match(rejection(path).reason, /fake2 cannot reach 4 MiB of host memory.*Cannot allocate memory/);
  },
};
