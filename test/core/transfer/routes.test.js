import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import sinon from 'sinon';
import { Notifications } from '../../../dist/core/transfer/notifications.js';
import { Planner } from '../../../dist/core/transfer/planner.js';
import { useFolder } from '../../support/folder.js';
import { TYPES } from '../../support/frames.js';
import { fastTransport, streamLink } from '../../support/parts.js';
import { eventually, shareOn, useNodes } from '../../support/peers.js';
import { useProxies } from '../../support/proxy.js';
import { LONG_TIMEOUTS } from '../../support/timing.js';

describe('routes', () => {
  const nodes = useNodes();
  const startProxy = useProxies();
  afterEach(() => sinon.restore());

  async function pair(options) {
    const [owner, node] = [await nodes.node(options), await nodes.node(options)];
    const share = async () => node.lookup((await owner.share(await owner.alloc(1 << 16), { access: 'write' })).url);
    return { owner, node, remotes: [await share(), await share()], local: await node.alloc(1 << 16) };
  }

  it('spare 10,000 varied copies all but a handful of plans', async () => {
    const { node, remotes, local } = await pair();
    const plans = sinon.spy(Planner.prototype, 'plan');
    const variants = [
      {},
      { notify: 'x' },
      { timeout: 600_000 },
      { signal: new AbortController().signal },
      { zeroCopy: true },
    ];
    for (let i = 0; i < 10_000; i++) {
      const size = 1 + ((i * 31) % 900);
      const shaped = (view) => (i % 3 ? view.slice(i, 2 * size) : [view.pages(size, [5]), view.pages(size, [1])]);
      const ends = [shaped(local), shaped(remotes[i % 2])];
      await node.copy(...(i % 7 < 3 ? ends : ends.toReversed()), variants[i % variants.length]);
    }
    assert.ok(plans.callCount >= 2 && plans.callCount <= 6, `${plans.callCount} plans`);
  });

  it("keep to a transport's limit on sizes, wherever it lies", async () => {
    const refuse = ({ bytes }) => (bytes > 1000 ? { reason: 'too large', fix: 'None' } : undefined);
    const { node, remotes, local } = await pair({ plugins: [fastTransport('small', streamLink, { refuse })] });
    for (const size of [8, 9, 600, 1001, 1000, 1023, 513, 4096, 5000, 1001, 15]) {
      const { path } = await node.copy(local.slice(0, size), remotes[0].slice(0, size));
      assert.equal(path.transport, size > 1000 ? 'shm' : 'small', `${size} bytes`);
    }
  });

  it('are not shared by memory that can be mapped and memory that cannot', async () => {
    const { node, remote, local } = await nodes.pairHere(1 << 16);
    const wrapped = node.wrap(new Uint8Array(local.size));
    for (const from of [local, wrapped, local, wrapped])
      assert.equal((await node.copy(from, remote)).path.transport, from === local ? 'shm' : 'tcp');
  });

  describe('while JavaScript is blocked', () => {
    const box = useFolder();

    /** Runs in a peer: calls `scope.begin`, then blocks its event loop until the file "go" exists. */
    async function block(scope, where) {
      const fs = await import('node:fs');
      await scope.begin();
      fs.writeFileSync(`${where}/blocked`, '');
      while (!fs.existsSync(`${where}/go`)) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 5);
    }
    async function whileBlocked(peer, check) {
      const blocking = peer.run(block, box.folder);
      await eventually(() => assert.ok(existsSync(join(box.folder, 'blocked'))));
      await check().finally(() => box.write('go', ''));
      await blocking;
    }

    it('a copy notifies, and a lease expires', async () => {
      const [node, peer] = [await nodes.node(), await nodes.peer({ plugins: [] })];
      const [local, heard] = [await node.alloc(8), []];
      node.on('notify', ({ data }) => heard.push(String(data)));
      const { url } = await node.share(local, { access: 'write' });
      const other = await node.lookup(await shareOn(peer, 'region', 8));
      await node.copy(other, local);
      await peer.run(
        async (scope, at, module) => {
          const remote = await scope.node.lookup(at);
          await scope.node.copy(scope.region, remote);
          const { Shares } = await import(module);
          const { publish } = Shares.prototype;
          Shares.prototype.publish = function (share) {
            scope.lastLease = share.facts.id;
            publish.call(this, share);
          };
          scope.begin = async () => {
            // This peer's event loop is about to be blocked, so the test will be unable to look up the lease. Send the
            // lease's id in a notification.
            await scope.node.share(scope.region, { ttl: 1 });
            void scope.node.copy(scope.region, remote, { notify: scope.lastLease });
          };
        },
        url,
        import.meta.resolve('../../../dist/core/shares/shares.js'),
      );
      await whileBlocked(peer, async () => {
        await eventually(() => assert.equal(heard.length, 1));
        other.place.id = BigInt(`0x${heard[0]}`);
        await eventually(() => assert.rejects(node.copy(other, local), { code: 'STALE', message: /expired/ }));
      });
    });

    it('a deadline cancels a copy', async () => {
      const patient = { plugins: [], timeouts: LONG_TIMEOUTS };
      const [node, peer] = [await nodes.node(patient), await nodes.peer(patient)];
      const proxy = await startProxy(node.address);
      await node.share(await node.alloc(8), { name: 'inbox', access: 'write' });
      await peer.run(async (scope, at) => {
        const [remote, local] = [await scope.node.lookup(at), await scope.node.alloc(8)];
        await scope.node.copy(local, remote, { transport: 'tcp' });
        scope.begin = () =>
          void (scope.code = scope.node
            .copy(local, remote, { transport: 'tcp', timeout: 20 })
            .catch(({ code }) => code));
      }, `${proxy.url}/inbox`);
      const swallowed = [];
      for (const each of proxy.pairs.slice(2)) each.tamper = (chunk) => (swallowed.push(chunk), Buffer.alloc(0));
      await whileBlocked(peer, () => eventually(() => assert.equal(Buffer.concat(swallowed).at(-32), TYPES.Cancel)));
      for (const each of proxy.pairs.slice(2)) each.cut();
      assert.equal(await peer.run((scope) => scope.code), 'TIMEOUT');
    });
  });

  describe("a copy's notification", () => {
    /** Sends a notification through a proxy, where `spoil` may alter it. The result's `heard` lists what arrived. */
    async function notifyThrough(spoil) {
      const { node, owner, proxy, remote, local } = await nodes.pairHere(8, { through: startProxy });
      const heard = [];
      owner.on('notify', ({ data }) => heard.push(String(data)));
      const copy = (notify) => node.copy(local, remote, { transport: 'tcp', notify });
      await copy();
      const links = proxy.pairs.slice(2);
      for (const each of links) each.tamper = (chunk) => (chunk.includes('the first') ? spoil(each, chunk) : chunk);
      await copy('the first');
      return { heard, copy, cut: () => links.forEach((each) => each.cut()) };
    }

    it('costs the caller no round trip, and is sent again if its link loses it', async () => {
      const { heard, cut } = await notifyThrough(() => Buffer.alloc(0));
      assert.deepEqual(heard, []);
      cut();
      await eventually(() => assert.deepEqual(heard, ['the first']));
    });

    it('fires once if only its confirmation is lost', async () => {
      const { heard, copy, cut } = await notifyThrough((each, chunk) => (each.hold(), chunk));
      await eventually(() => assert.deepEqual(heard, ['the first']));
      const resent = sinon.spy(Notifications.prototype, 'send');
      cut();
      // Wait for a resend that succeeds. The first may fail, if it starts before the node learns that the link closed.
      await eventually(() => resent.lastCall.returnValue);
      await copy('the second');
      await eventually(() => assert.deepEqual(heard, ['the first', 'the second']));
    });
  });
});
