// Tests the limits in docs/architecture.md: a call works up to a limit, fails past it, and leaves the node working.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { concat } from 'farbuf';
import sinon from 'sinon';
import { LIMITS } from '../../dist/core/limits.js';
import { u32 } from '../support/frames.js';
import { describeOnLinux } from '../support/linux.js';
import { assertSameBytes, load, pattern } from '../support/pattern.js';
import { eventually, shareOn, useNodes } from '../support/peers.js';
import { GREETING, loopback, PATIENT, rawPeer } from '../support/raw-peer.js';

const MiB = 1 << 20;
const PREAMBLE = 'FARB\x01\x01'.padEnd(40, '\0');
const limit = (message) => ({ name: 'FarbufError', code: 'LIMIT', message });

describe('limits', () => {
  const nodes = useNodes();
  afterEach(() => sinon.restore());

  async function pair(options) {
    const [node, owner] = await Promise.all([nodes.node(), nodes.node(options)]);
    const region = await owner.alloc(100);
    region.bytes().set(pattern(100));
    const { url } = await owner.share(region, { name: 'kv', access: 'write' });
    const expectService = async (client = node) =>
      assertSameBytes(await load(client, await client.lookup(url)), pattern(100));
    return { node, owner, region, url, expectService };
  }

  it('are the ones that the docs give', () => {
    const table = readFileSync(new URL('../../docs/architecture.md', import.meta.url), 'utf8').split('## Limits')[1];
    for (const [name, value] of Object.entries(LIMITS)) {
      const written = name.endsWith('Bytes') && value % MiB === 0 ? `${value / MiB} MiB` : value.toLocaleString('en');
      assert.match(table, new RegExp(` ${written}(?![\\d]|,\\d| MiB)`), name);
    }
  });

  it('let a view have 8,388,608 pieces, 524,288 runs and 1 TiB, and no more', async () => {
    const node = await nodes.node();
    const region = await node.alloc(MiB);
    const most = region.pages(1, new Uint32Array(2 ** 23));
    assert.throws(() => region.pages(1, new Uint32Array(2 ** 23 + 1)), limit(/8388608 pieces/));
    assert.throws(() => concat([most, region]), limit(/8388608 pieces/));

    let runs = region.slice(0, 1);
    for (let i = 0; i < 19; i++) runs = concat([runs, runs]);
    assert.throws(() => concat([runs, region]), limit(/524288 runs/));

    const largest = region.pages(MiB, new Uint32Array(MiB));
    assert.equal(largest.size, 2 ** 40);
    assert.throws(() => concat([largest, region.slice(0, 1)]), limit(/1 TiB/));
  });

  it('let one copy have the most pieces that a view has', async () => {
    const { node, url } = await pair();
    const local = await node.alloc(2 ** 23);
    const indices = new Uint32Array(2 ** 23).fill(7).fill(9, -1);
    await node.copy((await node.lookup(url)).pages(1, indices), local, { transport: 'tcp' });
    assertSameBytes(local.bytes(), Buffer.alloc(2 ** 23, pattern(100)[7]).fill(pattern(100)[9], 2 ** 23 - 1));
  });

  it('let a notification and a meta have 4 MiB, and refuse more before any byte moves', async () => {
    const { node, owner, region, url, expectService } = await pair();
    const arrived = once(owner, 'notify');
    await node.notify(owner.url, pattern(4 * MiB));
    assertSameBytes((await arrived)[0].data, pattern(4 * MiB));
    const notify = Buffer.alloc(4 * MiB + 1);
    await assert.rejects(node.copy(await node.alloc(100), await node.lookup(url), { notify }), limit(/notification/));

    const meta = 'm'.repeat(4 * MiB - 2);
    assert.equal((await node.lookup((await owner.share(region, { meta })).url)).meta, meta);
    await assert.rejects(owner.share(region, { meta: `${meta}m` }), limit(/meta/));
    await assert.rejects(node.create(`${owner.url}/new`, 1, { meta: `${meta}m` }), limit(/meta/));
    await assert.rejects(node.create(`${owner.url}/new`, 1, { meta: 1n }), { code: 'INVALID', message: /JSON/ });
    await expectService();
  });

  it('let a name have 1,024 bytes, in every call that takes one', async () => {
    const { node, owner, region, expectService } = await pair();
    const name = 'é'.repeat(512);
    assert.equal((await node.lookup((await owner.share(region, { name })).url)).name, name);
    for (const longer of [`${name}x`, 'x'.repeat(5000)]) {
      await assert.rejects(owner.share(region, { name: longer }), limit(/1024 bytes/));
      for (const call of ['lookup', 'list', 'remove', 'map', 'create'])
        await assert.rejects(node[call](`${owner.url}/${longer}`, 1), limit(/1024 bytes/), call);
    }
    await expectService();
  });

  it('refuse one share too many, from the program or a peer, until another is revoked', async () => {
    const { node, owner, region, expectService } = await pair();
    sinon.stub(LIMITS, 'shares').value(2);
    const second = await owner.share(region);
    await assert.rejects(owner.share(region), limit(/2 shares/));
    await assert.rejects(node.create(`${owner.url}/new`, 1), limit(/2 shares/));
    await expectService();
    await second.revoke();
    await node.create(`${owner.url}/new`, 1);
  });

  it('tell one peer too many why it is refused, and let it in when another has left', async () => {
    const { node, owner, expectService } = await pair();
    const [second, third] = await Promise.all([nodes.node(), nodes.node()]);
    sinon.stub(LIMITS, 'peers').value(2);
    for (const client of [node, second]) await expectService(client);
    await assert.rejects(third.list(owner.url), limit(/2 peers/));
    await expectService();
    await Promise.all([once(owner, 'peerLost'), second.close()]);
    await expectService(third);
  });

  it('refuse notifications while 256 MiB wait for a busy program, and lose none that were accepted', async () => {
    const [node, peer] = await Promise.all([nodes.node(), nodes.peer()]);
    await node.notify(peer.url, 'first');
    const blocked = peer.run(() => {
      const [fs, os] = ['fs', 'os'].map(process.getBuiltinModule);
      const flag = `${os.tmpdir()}/farbuf-wake-${process.pid}`;
      while (!fs.existsSync(flag)) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 20);
      fs.rmSync(flag);
    });
    const message = Buffer.alloc(4 * MiB);
    let accepted = 1;
    const flood = async () => {
      for (; accepted < 200; accepted++) await node.notify(peer.url, message);
    };
    await assert.rejects(flood, limit(/too many notifications/));
    writeFileSync(join(tmpdir(), `farbuf-wake-${peer.child.pid}`), '');
    await blocked;
    await node.notify(peer.url, 'last');
    await eventually(async () => assert.equal(await peer.run((scope) => scope.notifications.length), accepted + 1));
  });

  it('end a connection at the length of a control message that is too large', async () => {
    const { owner, expectService } = await pair(PATIENT);
    const raw = await rawPeer(owner);
    raw.socket.write(u32(64 * MiB + 1));
    await raw.closed;
    await expectService();
  });

  it('refuse one call too many while the others are served', async () => {
    const { owner, expectService } = await pair(PATIENT);
    const raw = await rawPeer(owner);
    await raw.call('hello', GREETING);
    sinon.stub(LIMITS, 'callsInProgress').value(10);
    // These ten calls stay in progress, since the raw peer never does its part of opening a link.
    for (let i = 0; i < 10; i++) void raw.call('openLink', { transport: 'tcp', id: String(i) });
    assert.equal((await raw.call('list', { prefix: '' })).error.code, 'LIMIT');
    await expectService();
  });

  it('keep few answers for a peer that does not read them', async () => {
    const { owner, region, expectService } = await pair(PATIENT);
    await owner.share(region, { name: 'wordy', meta: 'm'.repeat(MiB) });
    const raw = await rawPeer(owner);
    await raw.call('hello', GREETING);
    sinon.stub(LIMITS, 'unsentAnswerBytes').value(4 * MiB);
    raw.socket.pause();
    const asked = Array.from({ length: 100 }, () => raw.call('lookup', { name: 'wordy' }));
    await expectService();
    raw.socket.resume();
    const refused = (await Promise.all(asked)).filter(({ error }) => error?.code === 'LIMIT');
    assert.ok(refused.length > 50, `${refused.length} were refused`);
    assert.equal((await raw.call('lookup', { name: 'wordy' })).result.name, 'wordy');
  });

  it('keep 512 connections that stay silent or stop half-way, and let real peers in among them', async () => {
    const { owner, expectService } = await pair(PATIENT);
    const openings = ['', 'FARB', PREAMBLE, `${PREAMBLE}\x16\x03\x01\x02\0`];
    const strangers = [];
    for (let i = 0; i < 600; i++) {
      const socket = connect(loopback(owner)).on('error', () => {});
      strangers.push(socket.resume());
      socket.write(openings[i % openings.length]);
      await once(socket, 'connect');
    }
    await eventually(() => assert.equal(strangers.filter(({ destroyed }) => !destroyed).length, 512));
    assert.ok(strangers[0].destroyed);
    await expectService();
    for (const socket of strangers) socket.destroy();
  });

  it('drop a connection that trickles, once timeouts.connect has passed', async () => {
    const owner = await nodes.node({ timeouts: { connect: 200 } });
    const socket = connect(loopback(owner)).on('error', () => {});
    socket.resume().write(`${PREAMBLE}\x16\x03\x01\x3f\xff`, 'latin1');
    const trickle = setInterval(() => socket.write('\0'), 20);
    await new Promise((resolve) => socket.on('close', resolve));
    clearInterval(trickle);
  });

  describeOnLinux("past the system's limit on open files", () => {
    it('refuse what needs a descriptor, and serve on', async () => {
      const limited = { execPath: 'prlimit', execArgv: ['--nofile=200', process.execPath] };
      const [node, peer] = await Promise.all([nodes.node(), nodes.peer({ plugins: [] }, limited)]);
      const remote = await node.lookup(await shareOn(peer, 'kv', 100, { seed: 1 }));
      await load(node, remote);
      const drafts = [];
      const flood = async () => {
        while (drafts.length < 200) drafts.push(await node.create(`${peer.url}/${drafts.length}`, 0));
      };
      await assert.rejects(flood, limit(/open files/));
      assertSameBytes(await load(node, remote), pattern(100));
      await Promise.all(drafts.map((draft) => draft.discard()));
      assert.equal((await (await nodes.node()).list(peer.url)).length, 1);
    });
  });
});
