import assert from 'node:assert/strict';
import { once } from 'node:events';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { explainSettings, loadSettings } from 'farbuf';
import sinon from 'sinon';
import { advertised } from '../../../dist/core/directory/advertised.js';
import { bestFirst } from '../../../dist/core/peers/best-address.js';
import { useCommandLine } from '../../support/command-line.js';
import { fastTransport, oneSidedLink, streamLink } from '../../support/parts.js';
import { assertSameBytes, pattern } from '../../support/pattern.js';
import { eventually, useNodes } from '../../support/peers.js';
import { useProxies } from '../../support/proxy.js';
import { useServers } from '../../support/servers.js';
import { reservedAddress, useManualClock } from '../../support/timing.js';

describe('a node with several addresses', () => {
  const nodes = useNodes();
  const cli = useCommandLine();
  const serve = useServers();
  afterEach(() => sinon.restore());
  const knowing = (address, options) =>
    nodes.node({ config: cli.write('rc.json', JSON.stringify({ targets: { far: { address } } })), ...options });

  it('is reached past addresses that are silent, refuse, or have another key, without waiting for them', async () => {
    const silent = await serve((socket) => socket.resume());
    const closed = await nodes.node({ listen: await reservedAddress() });
    const [foreign, far] = [await nodes.node({ key: 'cd'.repeat(32) }), await nodes.node()];
    await closed.close();
    const addresses = [silent.address, closed.address, foreign.address, far.address];
    // The connect timeout exceeds the test's own, so waiting for the silent address would fail the test.
    const node = await knowing(addresses, { timeouts: { connect: 600_000 } });
    assert.equal((await node.describe('far')).name, far.name);
    assert.deepEqual(await node.members(), [{ name: 'far', addresses }]);
    await once(silent.server.close(), 'close');
    await assert.rejects((await knowing([closed.address, foreign.address])).describe('far'), { code: 'DENIED' });
  });

  it('prefers an earlier address that answers a little later', async () => {
    const clock = sinon.useFakeTimers({ toFake: ['performance', 'setTimeout', 'clearTimeout'] });
    const order = [];
    const better = new Promise((resolve) => setTimeout(resolve, 50, 'better'));
    const attempts = [Promise.reject(new Error('refused')), better, Promise.resolve('worse')];
    const collect = async () => {
      for await (const answer of bestFirst(attempts)) order.push(answer);
    };
    const collecting = collect();
    await clock.tickAsync(49);
    await nextTurn();
    assert.deepEqual(order, []);
    await clock.tickAsync(1);
    await collecting;
    assert.deepEqual(order, ['better', 'worse']);
  });
});

describe('the settings of a directory', () => {
  const settings = (options) => loadSettings({ config: false, ...options });

  it('reads endpoints, TLS and the prefix from its URL', async () => {
    const { directory } = await settings({ directory: 'etcds://one,[::1]:1234/team/a' });
    assert.deepEqual(directory.endpoints, [
      { host: 'one', port: 2379 },
      { host: '::1', port: 1234 },
    ]);
    assert.deepEqual([directory.tls, directory.prefix, directory.leaseMs], [true, '/team/a', 10_000]);
    const explained = await explainSettings({ config: false, directory: 'etcd://one' });
    assert.equal(explained.find(({ name }) => name === 'directory').value, 'etcd://one');
  });

  for (const [options, message] of [
    [{ directory: 'http://one' }, /not an etcd URL/],
    [{ directory: 'etcd://me:hunter2@one' }, /^(?!.*hunter2).*etcd\.passwordFile/],
    [{ directory: 'etcd://one:99999' }, /port/],
    [{ directory: 'etcd://one', etcd: { caFile: 'ca.pem' } }, /etcds/],
    [{ directory: 'etcds://one', etcd: { certFile: 'a.pem' } }, /go together/],
    [{ directory: 'etcd://one', etcd: { user: 'me' } }, /go together/],
    [{ name: 'a,b' }, /letters/],
  ]) {
    it(`refuses ${JSON.stringify(options)}`, () => assert.rejects(settings(options), { code: 'CONFIG', message }));
  }

  it('enters the addresses that were given, else those that the node listens on', () => {
    const port = 7401;
    assert.deepEqual(advertised({ advertise: ['b', 'a:1'] }, { host: '0.0.0.0', port }), [
      { host: 'b', port },
      { host: 'a', port: 1 },
    ]);
    assert.deepEqual(advertised({}, { host: '127.0.0.2', port }), [{ host: '127.0.0.2', port }]);
    const own = advertised({}, { host: '0.0.0.0', port });
    assert.ok(own.length > 0 && own.every(({ host }) => /^[1-9][\d.]+$/.test(host)));
  });
});

describe('idle links', () => {
  const nodes = useNodes();
  const proxy = useProxies();
  const advance = useManualClock();
  const timeouts = { idle: 200 };
  /** Advances the clock past the idle timeout, so that the dialling node asks its peer to close idle links. */
  const pause = () => advance(timeouts.idle * 1.25);

  /** Lets several idle timeouts pass. After each, a call to the peer ensures that it has answered any close request. */
  async function longPause(node, url) {
    for (let i = 0; i < 4; i++) {
      pause();
      await node.list(url);
    }
  }

  /** Opens two nodes whose transport counts opened and closed links. The spy `lost` gets both nodes' `peerLost`. */
  async function countedPair(makeLink) {
    const counts = { opened: 0, closed: 0 };
    const connect = async (setup) => {
      const link = await makeLink(setup);
      counts.opened++;
      return { ...link, close: () => void counts.closed++ };
    };
    const options = { plugins: [fastTransport('nic', connect)], timeouts };
    const [a, b, lost] = [await nodes.node(options), await nodes.node(options), sinon.spy()];
    for (const node of [a, b]) node.on('peerLost', lost);
    return { a, b, counts, lost };
  }

  async function shared(node, size) {
    const region = await node.alloc(size);
    return { region, url: (await node.share(region, { access: 'write' })).url };
  }

  it('are closed at both ends and opened again, and no copy notices', async () => {
    const { a, b, counts, lost } = await countedPair(streamLink);
    const [ours, theirs] = [await shared(a, 200_000), await shared(b, 200_000)];
    await a.describe(b.url);
    assert.equal(counts.opened, 0);
    const ends = [
      [a, ours, await a.lookup(theirs.url), theirs],
      [b, theirs, await b.lookup(ours.url), ours],
    ];
    // Vary the delay, so that each end's copies start before, during and after the closing of the idle link.
    for (let round = 0; round < 16; round++) {
      const [node, from, remote, to] = ends[round % 2];
      from.region.bytes().set(pattern(200_000, round + 1));
      assert.equal((await node.copy(from.region, remote)).path.transport, 'nic');
      assertSameBytes(to.region.bytes(), pattern(200_000, round + 1));
      pause();
      for (let turn = 0; turn < round >> 1; turn++) await nextTurn();
    }
    await eventually(() => {
      pause();
      assert.equal(counts.closed, counts.opened);
    });
    await a.copy(ours.region, ends[0][2]);
    assert.ok(counts.opened > 2);
    sinon.assert.notCalled(lost);
  });

  it('stay while the other end has a copy in flight', async () => {
    const { a, b, counts } = await countedPair(streamLink);
    const { pairs, url } = await proxy(b.address);
    await a.describe(url);
    const remote = await b.lookup(`far://${a.name}/${(await a.share(await a.alloc(10), { access: 'write' })).name}`);
    const local = await b.alloc(10);
    await b.copy(local, remote);
    pairs.slice(2).forEach((pair) => pair.hold());
    const [copying, closed] = [b.copy(local, remote), counts.closed];
    await nextTurn();
    await longPause(a, url);
    assert.equal(counts.closed, closed);
    pairs.forEach((pair) => pair.release());
    await copying;
  });

  it('stay during a long one-sided move', async () => {
    let finish;
    const move = () => new Promise((resolve) => (finish = resolve));
    const { a, b, counts } = await countedPair(() => oneSidedLink({ move }));
    const copying = a.copy(await a.alloc(10), await a.lookup((await shared(b, 10)).url));
    await eventually(() => assert.ok(finish));
    await longPause(a, b.url);
    finish();
    await copying;
    assert.equal(counts.closed, 0);
    await eventually(() => {
      pause();
      assert.equal(counts.closed, 2);
    });
  });

  it("take with them a connection that served only another node's copy", async () => {
    const { a, b, lost } = await countedPair(streamLink);
    const node = await nodes.node();
    const { pairs, url } = await proxy(a.address);
    const from = await node.lookup(`${url}/${(await a.share(await a.alloc(10))).name}`);
    const to = await node.lookup((await shared(b, 10)).url);
    for (let round = 0; round < 2; round++) {
      const before = pairs.length;
      await node.copy(from, to);
      await eventually(() => {
        pause();
        assert.ok(pairs.slice(before).every(({ ended }) => ended));
      });
      assert.ok(pairs.length > before && !pairs[0].ended);
    }
    sinon.assert.notCalled(lost);
  });
});
