import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { describeOnStandIns, ONE_CABLE, useMacs } from '../../stand-ins/apple/index.js';
import { assertSameBytes, pattern } from '../../support/pattern.js';
import { bytesOn, eventually, shareOn } from '../../support/peers.js';
import { ANY_PATH, cabledPair, MiB, read, write } from './cabled.js';

// Two cables, crossed so that neither names nor similar addresses show which ports are joined. One port is unplugged.
const TWO_CABLES = [
  'rdma_en1 - -,rdma_en2 127.0.1.1 127.0.1.130,rdma_en3 127.0.1.129 127.0.1.2',
  'rdma_en2 127.0.1.2 127.0.1.129,rdma_en3 127.0.1.130 127.0.1.1',
];

describeOnStandIns('thunderbolt, on stand-ins', () => {
  const macs = useMacs();

  const pair = (setting) => cabledPair(macs, setting);

  it('moves pieces of any size from a frame up without a host copy, and packs smaller ones', async () => {
    const [a, b] = await pair();
    const expected = Buffer.from(pattern(MiB, 2));
    const source = pattern(MiB, 1);
    // Each row: the piece size at the source, the piece size at the destination, and the expected `hostCopies`.
    for (const [from, to, hostCopies] of [
      [32768, 4096, 0],
      [4099, 4099, 0],
      [65536, 512, 1],
      [512, 65536, 1],
      [100, 100, 2],
      [5000, 6000, 2],
    ]) {
      const bytes = Math.max(from, to) * 5;
      const backwards = (size) => Array.from({ length: bytes / size }, (_, i) => bytes / size - 1 - i);
      const [fromPages, toPages] = [backwards(from), backwards(to)];
      const bothWays = async ({ copy, local, remote }, here, there) => {
        const [ours, theirs] = [local.pages(...here, { offset: 3 }), remote.pages(...there, { offset: 7 })];
        return [(await copy(ours, theirs)).path.hostCopies, (await copy(theirs, ours)).path.hostCopies];
      };
      const counted = await a.run(bothWays, [from, fromPages], [to, toPages]);
      assert.deepEqual(counted, [hostCopies, hostCopies], `${from} to ${to}`);
      const packed = Buffer.concat(fromPages.map((i) => source.subarray(3 + i * from, 3 + (i + 1) * from)));
      toPages.forEach((index, i) => packed.copy(expected, 7 + index * to, i * to, (i + 1) * to));
      assertSameBytes(await bytesOn(b, 'kv'), expected);
      assertSameBytes(await bytesOn(a, 'local'), source);
    }
  });

  it('splits at 4 GiB, which every stand-in surface crosses, and leaves only a domain behind', async () => {
    const [a, b] = await pair({ memory: 'iosurface', env: [{ FAKE_RDMA_QUEUE_PAIRS: 3 }] });
    const path = await write(a, ANY_PATH);
    assert.deepEqual([path.transport, path.hostCopies], ['thunderbolt', 0]);
    assertSameBytes(await bytesOn(b, 'kv'), pattern(MiB, 1));
    assert.equal(a.count('new region'), 3, 'staging, and one on each side of the boundary');
    await a.run(({ node }) => node.close());
    assert.deepEqual(['pair', 'region', 'completions', 'IOSurface'].map(a.alive), [0, 0, 0, 0]);
    assert.equal(a.count('new domain rdma_en2'), 1);
  });

  it('moves nothing under zeroCopy that it would have to stage', async () => {
    const [a, b] = await pair({ memory: 'iosurface' });
    const small = (more) =>
      a.run(
        async ({ copy, local, remote }, it) => (await copy(local.slice(0, 100), remote.slice(0, 100), it)).path,
        more,
      );
    await assert.rejects(small({ zeroCopy: true }), { code: 'NO_PATH', message: /host buffer/ });
    assertSameBytes(await bytesOn(b, 'kv'), pattern(MiB, 2));
    const path = await small({ zeroCopy: true, ...ANY_PATH });
    assert.equal(path.transport, 'tcp');
    assertSameBytes((await bytesOn(b, 'kv')).subarray(0, 100), pattern(100, 1));
    assert.equal((await read(a, { zeroCopy: true, ...ANY_PATH })).transport, 'thunderbolt');
  });

  it('stages, and says so, when a device has no registrations left', async () => {
    const [a, b] = await pair({ env: [{ FAKE_RDMA_REGIONS: 13 }] });
    assert.equal((await write(a)).hostCopies, 1);
    assertSameBytes(await bytesOn(b, 'kv'), pattern(MiB, 1));
  });

  it('stages memory that the CPU cannot reach', async () => {
    const size = MiB + 5;
    const [a] = await pair({ cuda: true, memory: 'cuda:0', size });
    await shareOn(a, 'metal', size, { memory: 'metal' });
    const intoMetal = await a.run(async ({ copy, remote, metal }) => (await copy(remote, metal)).path);
    assert.deepEqual([intoMetal.hostCopies, (await read(a)).hostCopies], [1, 2]);
    for (const name of ['metal', 'local']) assertSameBytes(await bytesOn(a, name), pattern(size, 2));
  });

  it('pairs ports by cable, stripes over two, and carries on when one is pulled', async () => {
    const [a, b] = await pair({ ports: TWO_CABLES, size: 8 * MiB });
    await write(a);
    assertSameBytes(await bytesOn(b, 'kv'), pattern(8 * MiB, 1));
    assert.deepEqual([a.alive('pair'), b.alive('pair')], [2, 2]);
    assert.ok(a.count('100 sends rdma_en2') > 0 && a.count('100 sends rdma_en3') > 0);

    macs.unplug('127.0.1.1');
    await assert.rejects(read(a), { code: 'NO_PATH', message: /is down/ });
    await b.run(({ node, kv, store, pattern: make }) => store(node, kv, make(kv.size, 5)));
    assert.equal((await read(a)).hostCopies, 0);
    assertSameBytes(await bytesOn(a, 'local'), pattern(8 * MiB, 5));
    await a.run(({ node }) => node.close());
  });

  // `number` says which message to drop, counting from 1. The link's self-test sends the first 140. The copy then sends
  // windows of 13 messages (12 in the last window), each followed by a trailer.
  for (const [what, number] of [
    ['a message', 143],
    ['a trailer', 154],
    ['the last trailer', 209],
  ]) {
    it(`never calls a copy done that lost ${what}, and works again afterwards`, async () => {
      const [a, b] = await pair({ env: [{ FAKE_RDMA_LOSE: number }], options: { lossTimeoutMs: 2000 } });
      await assert.rejects(write(a), { code: 'NO_PATH', message: /lost/, fenced: true });
      await write(a);
      assertSameBytes(await bytesOn(b, 'kv'), pattern(MiB, 1));
    });
  }

  it('finds a loss among messages of one length, and falls back to tcp loudly', async () => {
    const [a] = await pair({ memory: 'iosurface', env: [{}, { FAKE_RDMA_LOSE: 120 }], options: { messageKiB: 4 } });
    const { transport, rejected } = await read(a, ANY_PATH);
    assert.equal(transport, 'tcp');
    assert.match(rejected.find((it) => it.transport === 'thunderbolt').reason, /a message was lost/);
    assertSameBytes(await bytesOn(a, 'local'), pattern(MiB, 2));
    await eventually(() => assert.match(a.log(), /thunderbolt to .* failed: a message was lost/));
  });

  it('fences a revoked share by letting its windows complete, and other copies go on', async () => {
    const [a, b] = await pair({ size: 16 * MiB, env: [{}, { FAKE_RDMA_LANDING_US: 2000 }] });
    const url = await shareOn(b, 'other', 2 * MiB, { memory: 'metal' });
    const outcomes = a.run(async ({ node, copy, local, remote }, at) => {
      const other = await node.lookup(at);
      const copies = [copy(local, remote), copy(local.slice(0, other.size), other)];
      return (await Promise.allSettled(copies)).map(({ status, reason }) => reason?.code ?? status);
    }, url);
    await b.run(async ({ kv, kvShare, other }) => {
      while (other.bytes()[0] === 0) await new Promise((resolve) => setTimeout(resolve, 1));
      await kvShare.revoke();
      kv.bytes().fill(0);
    });
    assert.deepEqual(await outcomes, ['STALE', 'fulfilled']);
    assertSameBytes(await bytesOn(b, 'kv'), Buffer.alloc(16 * MiB));
    assertSameBytes(await bytesOn(b, 'other'), pattern(2 * MiB, 1));
    assert.deepEqual([a.count('gone pair'), b.count('gone pair')], [0, 0]);
  });

  it('fences a frozen writer without its help, and its other copies survive that', async () => {
    const [a, b] = await pair({ size: 16 * MiB, env: [{}, { FAKE_RDMA_LANDING_US: 2000 }] });
    const url = await shareOn(b, 'other', 16 * MiB, { memory: 'metal' });
    const outcomes = a.run(async ({ node, copy, local, remote }, at) => {
      const copies = [copy(local, await node.lookup(at)), copy(local, remote)];
      return (await Promise.allSettled(copies)).map(({ reason }) => reason?.code);
    }, url);
    await eventually(async () => assert.ok(await b.run(({ kv, pattern: make }) => kv.bytes()[0] === make(1, 1)[0])));
    await a.freeze();
    // Wait for the messages in flight to land. Each copy is then left with posted receives that nothing will fill.
    await sleep(500);
    await b.run(({ kvShare }) => kvShare.revoke());
    await b.run(({ kv }) => void kv.bytes().fill(0));
    a.thaw();
    assert.deepEqual(await outcomes, [undefined, 'STALE']);
    assertSameBytes(await bytesOn(b, 'kv'), Buffer.alloc(16 * MiB));
    assertSameBytes(await bytesOn(b, 'other'), pattern(16 * MiB, 1));
  });

  it('keeps other copies whole while copies both ways are cancelled', async () => {
    const [a, b] = await pair({ size: 4 * MiB, env: [{ FAKE_RDMA_LANDING_US: 100 }, { FAKE_RDMA_LANDING_US: 100 }] });
    await a.run(async ({ copy, local, remote }, size) => {
      const [ours, theirs] = [local, remote].map((view) => [0, 1, 2, 3].map((i) => view.slice(i * size, size)));
      await copy(ours[2], theirs[2]);
      const kept = Promise.all([copy(ours[0], theirs[0]), copy(theirs[1], ours[1])]);
      for (let i = 0; i < 20; i++) {
        const signal = AbortSignal.timeout(i % 5);
        const ended = await Promise.allSettled([
          copy(ours[2], theirs[2], { signal }),
          copy(theirs[3], ours[3], { signal }),
        ]);
        for (const { reason } of ended)
          if (reason && !(reason.fenced && /ABORTED|TIMEOUT/.test(reason.code))) throw reason;
      }
      await kept;
    }, MiB);
    assertSameBytes((await bytesOn(b, 'kv')).subarray(0, MiB), pattern(MiB, 1));
    assertSameBytes((await bytesOn(a, 'local')).subarray(MiB, 2 * MiB), pattern(2 * MiB, 2).subarray(MiB));
    for (const mac of [a, b]) assert.equal(mac.count('destroyed with receives posted'), 0);
  });

  it('notices a dead peer, of which the device says nothing', async () => {
    const [a, b] = await pair({ size: 16 * MiB, env: [{ FAKE_RDMA_LANDING_US: 5000 }] });
    await a.run(({ copy, local, remote }) => copy(local.slice(0, 1), remote.slice(0, 1)));
    const failing = assert.rejects(read(a), { code: 'PEER_LOST' });
    await b.kill();
    await failing;
    await eventually(() => assert.equal(a.alive('pair'), 0));
  });

  it("uses a device's second port if that is the active one", async () => {
    const [a, b] = await pair({ env: [{ FAKE_RDMA_PORT: 2 }] });
    await write(a);
    assertSameBytes(await bytesOn(b, 'kv'), pattern(MiB, 1));
  });

  it('replaces a new queue pair that is dead one way', async () => {
    const [a] = await pair({ env: [{ FAKE_RDMA_DEAD_PAIRS: 1 }], options: { lossTimeoutMs: 2000 } });
    await write(a);
    assert.deepEqual([a.count('new pair'), a.alive('pair')], [2, 1]);
  });

  it('connects again while the lost link still holds the only queue pair', async () => {
    const [a, b] = await pair({ env: [{ FAKE_RDMA_QUEUE_PAIRS: 2 }, { FAKE_RDMA_QUEUE_PAIRS: 2 }] });
    await write(a);
    await a.run(({ remote }) => remote.place.session.close(new Error('cut off')));
    assert.equal((await write(a)).transport, 'thunderbolt');
    assert.deepEqual([a.count('new pair') > 1, a.alive('pair'), b.alive('pair')], [true, 1, 1]);
  });

  const troubles = {
    'a cable on which nothing arrives': [
      { env: [{ FAKE_RDMA_LARGEST: 0 }], options: { lossTimeoutMs: 100 } },
      /test messages did not pass/,
    ],
    'ports in different subnets': [
      { ports: [ONE_CABLE[0], 'rdma_en3 127.0.2.1/30 127.0.2.2'] },
      /none of its ports is in the subnet/,
    ],
    'a port without an IPv4 address': [
      { ports: [ONE_CABLE[0], 'rdma_en3 - 127.0.1.1'] },
      /rdma_en3 has no IPv4 address/,
    ],
    'a cable to some other Mac': [{ ports: ['rdma_en2 127.0.1.1 127.0.1.9', ONE_CABLE[1]] }, /cannot reach 127.0.1.2/],
    'a receive refused by a negative error number': [{ env: [{ FAKE_RDMA_REFUSES: 1 }] }, /Cannot allocate memory/],
    'no queue pair left': [{ env: [{ FAKE_RDMA_QUEUE_PAIRS: 1 }] }, /cannot make a queue pair/],
    'two processes on one Mac': [{ options: { loopedCable: false } }, /on one Mac/],
  };
  for (const [trouble, [setting, reason]] of Object.entries(troubles)) {
    it(`takes tcp, and says why, with ${trouble}`, async () => {
      const [a, b] = await pair({ memory: 'iosurface', ...setting });
      const { transport, rejected } = await write(a, ANY_PATH);
      assert.equal(transport, 'tcp');
      assert.match(rejected.find((it) => it.transport === 'thunderbolt').reason, reason);
      await eventually(() => assert.deepEqual([a.alive('pair'), b.alive('pair')], [0, 0]));
    });
  }
});
