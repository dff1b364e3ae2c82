import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readFileSync, statSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { changeKeys, loadSettings } from 'farbuf';
import sinon from 'sinon';
import { cable } from '../../cli/cluster-support.js';
import { useCommandLine } from '../../support/command-line.js';
import { assertSameBytes, load, pattern, store } from '../../support/pattern.js';
import { eventually, KEY, useNodes } from '../../support/peers.js';
import { useManualClock } from '../../support/timing.js';

describe('operating a node', () => {
  const nodes = useNodes();
  const cli = useCommandLine();
  const serve = (args, env) =>
    cli.serve(['--socket', 'node.sock', '--name', 'spark', ...args], { env: { FARBUF_KEY: KEY, ...env } });

  describe('metrics', () => {
    async function scrape(address) {
      const lines = (await (await fetch(`http://${address}/metrics`)).text()).split('\n');
      const samples = lines.filter((line) => /^\w/.test(line)).map((line) => line.split(' '));
      return Object.fromEntries(samples.map(([name, value]) => [name, Number(value)]));
    }

    it('are off unless asked for, on loopback unless a host is named, and in a file only for serve', async () => {
      const metricsOf = async (options, how) => (await loadSettings({ config: false, ...options }, how)).metrics;
      assert.equal((await nodes.node()).metricsAddress, undefined);
      assert.deepEqual(await metricsOf({ metrics: true }), { host: '127.0.0.1', port: 9474 });
      assert.deepEqual(await metricsOf({ metrics: 9000 }), { host: '127.0.0.1', port: 9000 });
      assert.deepEqual(await metricsOf({ metrics: '0.0.0.0' }), { host: '0.0.0.0', port: 9474 });
      await assert.rejects(metricsOf({ metrics: 70000 }), { code: 'CONFIG' });
      assert.equal(await metricsOf({ config: cli.write('rc.yaml', 'metrics: true') }, { serve: false }), undefined);
    });

    it('count bytes at both ends, errors, fallbacks and times, also after a link has gone', async () => {
      const options = { metrics: '127.0.0.1:0', plugins: [cable({ problem: () => 'unplugged' })], log: 'silent' };
      const { node, owner, share, local, remote } = await nodes.pairHere(100_000, { here: options, there: options });
      for (let round = 0; round < 3; round++) await node.copy(local, remote);
      await node.copy(remote.slice(0, 7), local.slice(0, 7), { transport: 'tcp', verify: true });
      await share.revoke();
      await assert.rejects(node.copy(local, remote), { code: 'STALE' });

      const ours = await scrape(node.metricsAddress);
      assert.equal(ours['farbuf_copy_bytes_total{transport="shm",op="write"}'], 300_000);
      assert.equal(ours['farbuf_copy_bytes_total{transport="tcp",op="read"}'], 7);
      assert.equal(ours['farbuf_copy_seconds_count{transport="shm",op="write"}'], 3);
      assert.ok(ours['farbuf_copy_seconds_sum{transport="shm",op="write"}'] > 0);
      assert.equal(ours['farbuf_fallbacks_total{failed="cable",taken="shm"}'], 3);
      assert.equal(ours['farbuf_copy_errors_total{code="STALE"}'], 1);

      await node.close();
      await eventually(async () => assert.equal((await scrape(owner.metricsAddress)).farbuf_links, 0));
      const theirs = await scrape(owner.metricsAddress);
      assert.equal(theirs['farbuf_served_bytes_total{transport="shm",op="write"}'], 300_000);
      assert.equal(theirs['farbuf_served_bytes_total{transport="tcp",op="read"}'], 7);
      assert.equal(theirs['farbuf_served_errors_total{transport="shm"}'], 1);
      assert.equal((await fetch(`http://${owner.metricsAddress}/`)).status, 404);
      await assert.rejects(nodes.node({ metrics: owner.metricsAddress }), { code: 'IO', message: /metrics/ });
    });
  });

  it('writes a log of nothing but JSON lines, with events and no key', async () => {
    const { child, address } = await serve([], { FARBUF_LOG: 'info', FARBUF_LOG_FORMAT: 'json' });
    const node = await nodes.node();
    await (await node.create(`far://${address}/a"\u202eb`, 5)).commit();
    await assert.rejects((await nodes.node({ key: 'cd'.repeat(32) })).describe(address), { code: 'DENIED' });
    child.kill('SIGTERM');
    const { stderr } = await child.result;
    assert.ok(!stderr.includes(KEY) && !stderr.includes('\u202e'));
    const lines = stderr
      .trimEnd()
      .split('\n')
      .map((line) => JSON.parse(line));
    assert.ok(lines.every((it) => it.v === 1 && it.node === 'spark' && Date.parse(it.time) && it.level && it.message));
    const events = lines.flatMap(({ event }) => event ?? []).sort();
    assert.deepEqual(events, ['draining', 'listening', 'peer-connected', 'refused', 'stored']);
    const { peer, name, bytes } = lines.find(({ event }) => event === 'stored');
    assert.deepEqual([peer, name, bytes], [node.name, 'a"\u202eb', 5]);
  });

  describe('on SIGTERM', () => {
    async function signalledWithDraft(env) {
      const { child, address } = await serve(['--store', '.'], env);
      const node = await nodes.node();
      const draft = await node.create(`far://${address}/file`, 100_000, { memory: 'disk' });
      child.kill('SIGTERM');
      return { child, node, draft, address };
    }

    async function drainingWithDraft(env) {
      const signalled = await signalledWithDraft(env);
      await eventually(async () => assert.ok((await signalled.node.status(signalled.address)).draining));
      return signalled;
    }

    it('refuses new work, lets a copy that has begun finish, and exits with 0', async () => {
      const { child, node, draft, address } = await drainingWithDraft();
      await assert.rejects(node.create(`far://${address}/other`, 1), { code: 'UNAVAILABLE', peer: 'spark' });
      await sleep(1500);
      await store(node, draft, pattern(100_000));
      await draft.commit();
      assert.equal((await child.result).code, 0);
      assertSameBytes(readFileSync(`${cli.folder}/file`), pattern(100_000));
    });

    it('gives up at the deadline, or at a second signal', async () => {
      const late = await signalledWithDraft({ FARBUF_TIMEOUTS_DRAIN: '1s' });
      assert.match((await late.child.result).stderr, /still be copying after 1000 ms/);
      const { child } = await drainingWithDraft({ FARBUF_TIMEOUTS_DRAIN: '60m' });
      child.kill('SIGTERM');
      assert.equal((await child.result).code, 0);
    });
  });

  describe('while it drains', () => {
    const advance = useManualClock();

    it('waits for a peer that keeps reading', async () => {
      const [owner, node] = [await nodes.node(), await nodes.node()];
      const remote = await node.lookup((await owner.share(owner.wrap(pattern(1000)))).url);
      const drained = sinon.spy();
      const draining = owner.drain().then(drained);
      for (let read = 0; read < 8; read++) {
        await load(node, remote);
        advance(300);
        await sleep(60); // the drain polls every 50 ms
      }
      sinon.assert.notCalled(drained);
      await eventually(() => {
        advance(300);
        sinon.assert.called(drained);
      });
      await draining;
      sinon.assert.calledWith(drained, true);
    });
  });

  describe('changing the key', () => {
    const NEXT = 'cd'.repeat(32);

    it('breaks no copy and no new connection at any step, and then drops whoever has only the old key', async () => {
      const files = ['a', 'b'].map((name) => cli.write(name, KEY));
      const holding = (keyFile) => nodes.node({ key: undefined, keyFile });
      const [a, b] = await Promise.all(files.map(holding));
      const left = await nodes.node();
      await left.describe(a.url);
      const lost = sinon.spy();
      a.on('peerLost', lost);
      const remote = await b.lookup((await a.share(a.wrap(pattern(100_000)))).url);
      const stop = new AbortController();
      const copying = (async () => {
        while (!stop.signal.aborted) await sleep(20, assertSameBytes(await load(b, remote), pattern(100_000)));
      })();

      for (const change of [{ add: NEXT }, { use: NEXT }, { retire: true }]) {
        for (const keyFile of files) {
          assert.deepEqual(await changeKeys({ keyFile }, change), await changeKeys({ keyFile }, change));
          await (await holding(files[0])).describe(b.url);
          await (await holding(files[1])).describe(a.url);
        }
      }
      await eventually(() => sinon.assert.calledWithMatch(lost, { peer: left.name, error: { code: 'DENIED' } }));
      await assert.rejects(left.list(a.url), ({ code }) => code === 'DENIED' || code === 'PEER_LOST');
      await assert.rejects((await nodes.node()).list(a.url), { code: 'DENIED' });
      await (await nodes.node({ key: NEXT })).list(a.url);
      stop.abort();
      await copying;
      sinon.assert.calledOnce(lost);
    });

    it('notices a retirement with no connection to prompt it, and keeps its keys when the file is spoilt', async () => {
      const keyFile = cli.write('key', `${NEXT}\n${KEY}\n`);
      const [node, old] = [await nodes.node({ key: undefined, keyFile, log: 'silent' }), await nodes.node()];
      await old.describe(node.url);
      await Promise.all([once(old, 'peerLost'), changeKeys({ keyFile }, { retire: true })]);
      writeFileSync(keyFile, 'oops');
      await (await nodes.node({ key: NEXT })).list(node.url);
    });

    it('goes by three commands, which refuse to skip a step', async () => {
      const file = cli.write('.config/farbuf/key', `${KEY}\n`);
      const key = (args, input) => cli.run(['key', ...args], { input });
      const fresh = (await key(['new'])).stdout;
      assert.match((await key(['use', '-'], fresh)).stderr, /has not been added/);
      for (const [args, content] of [
        [['add', '-'], `${KEY}\n${fresh}`],
        [['use', '-'], `${fresh}${KEY}\n`],
        [['retire'], fresh],
      ]) {
        assert.match((await key(args, fresh)).stdout, /^Connecting with [0-9a-f]{12}\b/);
        assert.deepEqual([readFileSync(file, 'utf8'), statSync(file).mode & 0o777], [content, 0o600]);
      }
    });
  });

  it('starts with the command and the variables of each service example', async () => {
    const read = (name) => readFileSync(new URL(`../../../examples/services/${name}`, import.meta.url), 'utf8');
    const [unit, plist] = [read('farbuf.service'), read('farbuf.plist')];
    const strings = (text) => [...text.matchAll(/<(?:string|key)>(.*?)</g)].map(([, word]) => word);
    const { drain } = (await loadSettings({ config: false })).timeouts;
    for (const [words, variables, patience] of [
      [
        /^ExecStart=(.*)/m.exec(unit)[1].split(' '),
        /^Environment=(.*)/m.exec(unit)[1].split(/[ =]/),
        /TimeoutStopSec=(\d+)/.exec(unit),
      ],
      [
        strings(/<array>[^]*?<\/array>/.exec(plist)[0]),
        strings(/EnvironmentVariables<[^]*?<\/dict>/.exec(plist)[0]),
        /ExitTimeOut\D*(\d+)/.exec(plist),
      ],
    ]) {
      assert.deepEqual([words[1], words.at(-1)], ['serve', '--metrics']);
      const env = Object.fromEntries(variables.flatMap((name, at) => (at % 2 ? [] : [[name, variables[at + 1]]])));
      const { child, metrics } = await serve([...words.slice(2), '127.0.0.1:0'], { ...env, FARBUF_CONFIG: 'false' });
      assert.match(await (await fetch(`http://${metrics}/metrics`)).text(), /^farbuf_peers 0$/m);
      child.kill('SIGTERM');
      const { code, stderr } = await child.result;
      assert.deepEqual([code, JSON.parse(stderr.split('\n')[0]).event], [0, 'listening']);
      assert.ok(patience[1] * 1000 > drain);
    }
  });
});
