import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import sinon from 'sinon';
import { assertSameBytes, pattern } from '../support/pattern.js';
import { bytesOn, eventually, shareOn, useNodes } from '../support/peers.js';
import { slowMemory } from '../support/slow-memory.js';
import { LONG_TIMEOUTS } from '../support/timing.js';

const MiB = 1 << 20;
const MARKER = 0xee;

describe('an owner can take its memory back', () => {
  const nodes = useNodes();
  const patient = { timeouts: LONG_TIMEOUTS };

  for (const transport of ['shm', 'tcp']) {
    /** Returns whether a revoke or an abort stopped a copy. */
    async function stopAThirdOfRequests() {
      const [PAGE, PAGES, REQUESTS] = [32 << 10, 64, 48];
      const total = PAGE * PAGES * REQUESTS;
      const pagesOf = (request) => Array.from({ length: PAGES }, (_, i) => ((i * 37) % PAGES) * REQUESTS + request);
      const [node, peer] = await Promise.all([nodes.node(patient), nodes.peer(patient)]);
      await shareOn(peer, 'pool', total);
      const urls = await peer.run(
        async (scope, tables, page, marker) => {
          scope.leases = await Promise.all(
            tables.map((table) => scope.node.share(scope.pool.pages(page, table), { access: 'write' })),
          );
          scope.mark = (request) =>
            tables[request].forEach((index) => scope.pool.bytes(index * page, page).fill(marker));
          return scope.leases.map((lease) => lease.url);
        },
        Array.from({ length: REQUESTS }, (_, i) => pagesOf(i)),
        PAGE,
        MARKER,
      );
      const remotes = await Promise.all(urls.map((url) => node.lookup(url)));
      const local = await node.alloc(total);
      local.bytes().set(pattern(total));
      await node.copy(local.slice(0, 1), remotes[0].slice(0, 1), { transport });

      // Freeze the peer until all copies have started, so that the revokes and aborts hit copies in flight.
      await peer.freeze();
      const outcomes = remotes.map(async (remote, request) => {
        const aborter = new AbortController();
        const options = { transport, signal: aborter.signal, notify: String(request) };
        const copying = node.copy(local.pages(PAGE, pagesOf(request)), remote, options).then(
          () => undefined,
          (error) => error,
        );
        if (request % 6 === 0)
          await peer.run((scope, i) => scope.leases[i].revoke().then(() => scope.mark(i)), request);
        if (request % 6 !== 3) return copying;
        await sleep(request / 8);
        aborter.abort();
        const error = await copying;
        assert.notEqual(error?.fenced, false);
        await peer.run((scope, i) => scope.mark(i), request);
        return error;
      });
      await sleep(2);
      peer.thaw();
      const errors = await Promise.all(outcomes);
      await sleep(100);

      const expected = pattern(total);
      errors.forEach((error, request) => {
        if (request % 3 !== 0) return assert.ifError(error);
        if (error) assert.equal(error.code, request % 6 === 0 ? 'STALE' : 'ABORTED');
        for (const index of pagesOf(request)) expected.fill(MARKER, index * PAGE, (index + 1) * PAGE);
      });
      assertSameBytes(await bytesOn(peer, 'pool'), expected);
      const notified = await eventually(async () => {
        const requests = await peer.run((scope) => scope.notifications.map(({ data }) => Number(String(data))));
        errors.forEach((error, request) => assert.ok(error || requests.includes(request)));
        return requests;
      });
      assert.equal(new Set(notified).size, notified.length);
      errors.forEach((error, request) => assert.ok(error?.code !== 'STALE' || !notified.includes(request)));
      return errors.some(Boolean);
    }

    it(`keeps 48 requests on one pool apart over ${transport} while a third are revoked or aborted`, async () => {
      // The peer may finish every copy before a revoke or abort arrives, so repeat until a round interrupts a copy.
      for (let round = 1; !(await stopAThirdOfRequests()); round++)
        assert.ok(round < 20, 'no stop met a copy in flight');
    });

    it(`lands no byte after a cancelled read over ${transport} has settled`, async () => {
      const { node, remote, local } = await nodes.pair(64 * MiB, { here: patient, there: patient, seed: 1 });
      const marked = Buffer.alloc(local.size, MARKER);
      await node.copy(remote.slice(0, 1), local.slice(0, 1), { transport });
      let stopped = 0;
      for (let round = 0; round < 8 || stopped === 0; round++) {
        assert.ok(round < 100, 'no timeout met a copy in flight');
        await node.copy(remote, local, { transport, timeout: round % 8 }).catch((error) => {
          assert.deepEqual([error.code, error.fenced], ['TIMEOUT', true]);
          stopped++;
        });
        local.bytes().set(marked);
        await sleep(30);
        assertSameBytes(local.bytes(), marked);
      }
    });

    it(`stops copies over ${transport} when either end frees its region`, async () => {
      const { node, peer, remote, local } = await nodes.pair(64 * MiB, { here: patient, there: patient });
      const flood = (region) =>
        Promise.allSettled(
          Array.from({ length: 300 }, (_, i) =>
            node.copy(...(i % 2 ? [region, remote] : [remote, region]), { transport }),
          ),
        );
      const codes = async (results) => new Set((await results).flatMap(({ reason }) => reason?.code ?? []));

      const doomed = await node.alloc(64 * MiB);
      const bytes = doomed.bytes();
      await node.copy(remote.slice(0, 1), doomed.slice(0, 1), { transport });
      const first = flood(doomed);
      await sleep(20);
      await doomed.free();
      assert.equal(bytes.length, 0);
      assert.deepEqual(await codes(first), new Set(['STALE']));

      const second = flood(local);
      await peer.run((scope) => scope.kv.free());
      assert.deepEqual(await codes(second), new Set(['STALE']));
    });

    it(`revokes and frees without the help of a frozen peer over ${transport}`, async () => {
      const [node, peer] = await Promise.all([nodes.node(patient), nodes.peer(patient)]);
      const region = await node.alloc(64 * MiB);
      const share = await node.share(region, { access: 'write' });
      await peer.run(
        async (scope, url, options) => {
          const [remote, local] = [await scope.node.lookup(url), await scope.node.alloc('64MiB')];
          local.bytes().fill(1);
          await scope.node.copy(local, remote, options);
          scope.writes = Promise.allSettled(Array.from({ length: 200 }, () => scope.node.copy(local, remote, options)));
        },
        share.url,
        { transport },
      );
      await peer.freeze();
      await share.revoke();
      region.bytes().fill(MARKER);
      peer.thaw();
      assert.equal(await peer.run(async (scope) => (await scope.writes).at(-1).reason.code), 'STALE');
      assertSameBytes(region.bytes(), Buffer.alloc(region.size, MARKER));
      await region.free();
    });
  }

  it('fails with FENCE_FAILED, and never frees the memory, when a device does not finish', async () => {
    const [beforeWrite, onFree] = [sinon.stub().returns(new Promise(() => {})), sinon.spy()];
    const node = await nodes.node({
      plugins: [slowMemory({ beforeWrite, onFree })],
      timeouts: { fence: 100 },
      log: 'silent',
    });
    const stuck = await node.alloc(MiB, { memory: 'slow' });
    const aborter = new AbortController();
    const copying = node.copy(await node.alloc(MiB), stuck, { signal: aborter.signal });
    await eventually(() => sinon.assert.called(beforeWrite));
    aborter.abort();
    await assert.rejects(copying, { code: 'FENCE_FAILED', fenced: false });
    await assert.rejects(stuck.free(), { code: 'FENCE_FAILED' });
    await node.close();
    sinon.assert.notCalled(onFree);
  });

  it('waits in revoke() for a write that the device has begun', async () => {
    let finish;
    const beforeWrite = sinon.stub().returns(new Promise((resolve) => (finish = resolve)));
    const there = { plugins: [slowMemory({ beforeWrite })], ...patient };
    const { node, share, local, remote } = await nodes.pairHere(1000, { there, remoteMemory: 'slow' });
    const writing = node.copy(local, remote);
    await eventually(() => sinon.assert.called(beforeWrite));
    const revoked = sinon.spy();
    const revoking = share.revoke().then(revoked);
    await sleep(100);
    sinon.assert.notCalled(revoked);
    finish();
    await Promise.all([revoking, assert.rejects(writing, { code: 'STALE', fenced: true })]);
  });
});
