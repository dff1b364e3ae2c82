// Tests for bugs that other transfer engines have had, and that test/promises and the conformance suite do not cover.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { native } from '../../dist/core/native/bindings.js';
import { cudaEnv } from '../plugins/linux-cuda-doca/gpu-peers.js';
import { useCommandLine } from '../support/command-line.js';
import { dataFrame, pieceList } from '../support/frames.js';
import { describeOnLinux } from '../support/linux.js';
import { assertSameBytes, load, pattern } from '../support/pattern.js';
import { assertAtRest, bytesOn, KEY, shareOn, useNodes } from '../support/peers.js';
import { useProxies } from '../support/proxy.js';
import { slowMemory } from '../support/slow-memory.js';
import { LONG_TIMEOUTS } from '../support/timing.js';

const KiB = 1 << 10;
const MiB = 1 << 20;
const TRANSPORTS = ['shm', 'tcp', 'tls'];
const around = (size) => [size - 1, size, size + 1];

describe('known faults of transfer engines', () => {
  const nodes = useNodes();
  const proxyTo = useProxies();

  it('copies that are small, or that just fill every stream, do not hang over one to four streams', async () => {
    const owner = await nodes.node();
    const { url } = await owner.share(await owner.alloc(17 * MiB), { access: 'write' });
    for (const streams of [1, 2, 3, 4]) {
      const node = await nodes.node({ streams });
      const remote = await node.lookup(url);
      for (const size of [1, 2, 4 * KiB, ...around(64 * KiB), ...around(streams * 4 * MiB)]) {
        const [sent, back] = [pattern(size, streams + size), Buffer.alloc(size)];
        await node.copy(node.wrap(sent), remote.slice(0, size), { transport: 'tcp' });
        await node.copy(remote.slice(0, size), node.wrap(back), { transport: 'tcp' });
        assertSameBytes(back, sent);
      }
    }
  });

  it('piece 500 of 1,000 out of range moves nothing, and notifies nobody', async () => {
    const [node, owner] = await Promise.all([nodes.node(), nodes.node()]);
    const [local, region] = [await node.alloc(100_000), await owner.alloc(100_100)];
    local.bytes().set(pattern(100_000));
    const remote = await node.lookup((await owner.share(region.slice(0, 100_000), { access: 'write' })).url);
    const indices = Uint32Array.from({ length: 1000 }, (_, i) => (i === 500 ? 1000 : i));
    assert.throws(() => remote.pages(100, indices), { code: 'OUT_OF_RANGE' });

    // Bypass the local range check, so that the owner's check is the one under test.
    const unchecked = Object.defineProperty(remote.slice(0), 'layout', {
      value: native().pages(native().range(0, 100_100), 0, 100, 100, indices),
    });
    const heard = once(owner, 'notify');
    for (const transport of TRANSPORTS)
      await assert.rejects(node.copy(local, unchecked, { transport, notify: 'done' }), { code: 'OUT_OF_RANGE' });
    await node.notify(owner.url, 'only this');
    assert.equal(String((await heard)[0].data), 'only this');
    assertSameBytes(region.bytes(), Buffer.alloc(100_100));
  });

  it('a device that fails in the middle of a write fails it at the sender, and notifies nobody', async () => {
    let writes = 0;
    const beforeWrite = () => assert.ok(++writes % 2, 'the device gave up');
    const there = { plugins: [slowMemory({ beforeWrite })] };
    const { node, owner, local, remote } = await nodes.pairHere(5 * MiB, { there, remoteMemory: 'slow' });
    const heard = once(owner, 'notify');
    for (const transport of TRANSPORTS) {
      writes = 0;
      const failure = { code: 'DEVICE', peer: owner.name, fenced: true, message: /gave up/ };
      await assert.rejects(node.copy(local, remote, { transport, notify: 'done' }), failure);
    }
    await node.notify(owner.url, 'only this');
    assert.equal(String((await heard)[0].data), 'only this');
  });

  it('81,920 shuffled pages go as one request, at 4 bytes each', async () => {
    const [PAGES, PAGE] = [81_920, 16];
    const { node, proxy, region, remote, local } = await nodes.pairHere(PAGES * PAGE, { seed: 1, through: proxyTo });
    await node.copy(remote.slice(0, 1), local.slice(0, 1), { transport: 'tcp' });
    const indices = Uint32Array.from({ length: PAGES }, (_, i) => (i * 7919) % PAGES);
    const dataStreams = proxy.pairs.slice(2);
    for (const { sent } of dataStreams) sent.length = 0;

    await node.copy(remote.pages(PAGE, indices), local.pages(PAGE, indices), { transport: 'tcp' });
    assertSameBytes(local.bytes(), region.bytes());
    const request = dataFrame('Read', {}, pieceList({ size: PAGE, indices: [0] })).length + 4 * (PAGES - 1);
    assert.equal(Buffer.concat(dataStreams.flatMap(({ sent }) => sent)).length, request);
  });

  describeOnLinux('with a GPU', () => {
    const gpuPeer = () => nodes.peer({ plugins: ['linux-cuda-doca'] }, { env: cudaEnv() });
    const FASTEST = { host: 'shm', 'cuda-host': 'shm', 'cuda:0': 'cuda-ipc' };

    it('reads take the path that writes take, and a view keeps it after another of its allocation is revoked', async () => {
      const [a, b] = await Promise.all([gpuPeer(), gpuPeer()]);
      for (const [memory, fastest] of Object.entries(FASTEST)) {
        await shareOn(b, memory, 8 * KiB, { memory, seed: 4 });
        const shareHalves = async (scope, name) => {
          const halves = [0, 4096].map((at) => scope.node.share(scope[name].slice(at, 4096), { access: 'write' }));
          scope.halves = await Promise.all(halves);
          return scope.halves.map(({ url }) => url);
        };
        const [first, second] = await b.run(shareHalves, memory);
        const readAndWrite = async ({ node }, url, kind) => {
          const [remote, local] = [await node.lookup(url), await node.alloc(4096, { memory: kind })];
          return [(await node.copy(remote, local)).path, (await node.copy(local, remote)).path];
        };
        const before = await a.run(readAndWrite, first, memory);
        await b.run((scope, name) => Promise.all([scope.halves[0].revoke(), scope[`${name}Share`].revoke()]), memory);
        for (const { transport, hostCopies } of [...before, ...(await a.run(readAndWrite, second, memory))])
          assert.deepEqual([transport, hostCopies], [fastest, 0]);
        assertSameBytes(await bytesOn(b, memory), pattern(8 * KiB, 4));
      }
    });
  });

  it('every plugin whose library or device is missing says why, and the node works', async () => {
    const node = await nodes.node({ plugins: undefined });
    assert.ok(node.plugins.length > 1);
    for (const { name, available, reason } of node.plugins) assert.ok(available || reason, name);
    assertSameBytes(await load(node, node.wrap(pattern(10))), pattern(10));
  });

  describeOnLinux('with a frozen peer', () => {
    const cli = useCommandLine();

    it('waiting copies use no CPU', async () => {
      const patient = { timeouts: LONG_TIMEOUTS };
      const [waiter, peer] = await Promise.all([nodes.peer(patient), nodes.peer()]);
      const url = await shareOn(peer, 'kv', 8 * MiB);
      await waiter.run(
        async (scope, at, transports) => {
          const [remote, local] = [await scope.node.lookup(at), await scope.node.alloc(8 << 20)];
          const both = (transport) => [
            scope.node.copy(local, remote, { transport }),
            scope.node.copy(remote, local, { transport }),
          ];
          scope.copyAll = () => Promise.all(transports.flatMap(both));
          await scope.copyAll();
        },
        url,
        TRANSPORTS,
      );
      await peer.freeze();
      await waiter.run((scope) => void (scope.waiting = scope.copyAll()));
      await assertAtRest(waiter);
      peer.thaw();
      await waiter.run((scope) => scope.waiting);
    });

    it('SIGTERM ends a command that waits in a copy', async () => {
      let began;
      const writing = new Promise((resolve) => (began = resolve));
      const owner = await nodes.node({ plugins: [slowMemory({ beforeWrite: began })], memory: 'slow' });
      const proxy = await proxyTo(owner.address);
      cli.write('file', Buffer.alloc(64 * MiB));
      const env = { FARBUF_KEY: KEY, FARBUF_TIMEOUTS_STALL: '10m', FARBUF_TIMEOUTS_PEER: '10m' };
      const child = cli.start(['cp', 'file', `${proxy.url}/file`, '--transport', 'tcp'], { env });
      await writing;
      for (const { hold } of proxy.pairs) hold();
      child.kill('SIGTERM');
      assert.notEqual((await child.result).code, 0);
    });
  });
});
