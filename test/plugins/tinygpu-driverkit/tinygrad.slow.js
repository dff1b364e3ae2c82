import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { lockCard } from '../../../dist/plugins/tinygpu-driverkit/connect.js';
import { COMMAND, useCards, WPR2_SET } from '../../stand-ins/tinygpu/index.js';
import { assertSameBytes, load, pattern, store } from '../../support/pattern.js';
import { eventually, useNodes } from '../../support/peers.js';
import { installTinygrad, watched, watchedPython } from './tinygrad.js';

const MiB = 2 ** 20;
const [DMA, VRAM] = [{ memory: 'tinygpu-host' }, { memory: 'tinygpu' }];
const beside = (path) => fileURLToPath(new URL(path, import.meta.url));
const ONE = { grid: 1, block: 1 };

const KERNELS = `
from tinygrad import dtypes

def scale(target, source, factor):
    target.assign((source.bitcast(dtypes.float32) * factor).bitcast(dtypes.uint8))

def broken(memory):
    raise ValueError("on purpose")

def check_socket(memory):
    import socket
    with socket.fromfd(5, socket.AF_UNIX, socket.SOCK_STREAM) as server, socket.socket(socket.AF_UNIX) as new:
        assert server.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF) > new.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF)
`;

for (const version of ['0.13.0', '0.14.0']) {
  describe(`tinygpu-driverkit with tinygrad ${version}`, () => {
    const nodes = useNodes();
    const newCard = useCards();
    let python;
    before(() => void (python = installTinygrad(version)));

    const pluginsOf = (card, options, env) =>
      card.plugins({ vram: 'tinygrad', device: 'CPU', python: watchedPython(python, card, env), ...options });

    async function start(settings, options, env) {
      const card = newCard(settings);
      return { card, node: await nodes.node({ log: 'error', plugins: pluginsOf(card, options, env) }) };
    }

    async function script(card, name, argument) {
      const program = watchedPython(python, card, { APL_REMOTE_SOCK: card.socket });
      return JSON.parse((await promisify(execFile)(program, [beside(name), argument])).stdout);
    }

    it("has a test server that tinygrad's client accepts, and a lock that it respects", async () => {
      const card = newCard();
      await card.start();
      const run = () => script(card, 'tinygrad_client.py', card.options.app);
      assert.deepEqual(await run(), { id: 0x2bb310de, chip: 0x1b2a1000, vram: 'tinygrad', pages: ['page', 16] });
      const lock = lockCard(card.options);
      await assert.rejects(run().finally(lock.release), /Failed to acquire lock file nv_usb4\.lock/);
    });

    it("hands DMA pages and copies to tinygrad's NVIDIA allocator and copy queue", async () => {
      assert.deepEqual(
        await script(newCard(), 'copy_engine.py', beside('../../../plugins/tinygpu-driverkit/sidecar.py')),
        {
          mapped: [0x80000000, 0x80001000, 0x90000000, 0x90001000],
          copy: [0x100000 + 100, 0x900000 + 7, 33],
        },
      );
    });

    it('copies between DMA pages and VRAM with no host copy, runs kernels on both, and shuts down', async () => {
      const { card, node } = await start();
      const size = 5 * MiB + 3;
      const [pages, back] = [await node.alloc(size, DMA), await node.alloc(size, DMA)];
      assert.deepEqual(watched(card, 'started'), []);
      const vram = await node.alloc(size, VRAM);
      pages.bytes().set(pattern(size));
      const { path } = await node.copy(pages, vram, { zeroCopy: true, verify: true });
      assert.deepEqual([path.hostCopies, path.pcieCrossings], [0, 1]);
      await node.copy(vram, back, { zeroCopy: true });
      assertSameBytes(back.bytes(), pattern(size));
      await node.copy(vram.slice(5, 300), back.pages(100, [7, 2, 4]));
      assertSameBytes(back.bytes(200, 100), pattern(size).subarray(105, 205));
      assert.equal((await node.copy(await node.alloc(size), vram)).path.hostCopies, 2);
      assertSameBytes(await load(node, vram), Buffer.alloc(size));

      const gpu = node.gpu('tinygpu');
      const module = await gpu.load(KERNELS);
      await store(node, vram.slice(64, 16), Buffer.from(Float32Array.of(1, 2, 3, 4).buffer));
      await gpu
        .launch(module.kernel('scale'), { ...ONE, args: [back.slice(0, 16), vram.slice(64, 16), { f32: 1.5 }] })
        .wait();
      assert.deepEqual([...new Float32Array(back.bytes(0, 16).slice().buffer)], [1.5, 3, 4.5, 6]);

      await gpu.launch(module.kernel('check_socket'), { ...ONE, args: [vram] }).wait();

      const [broken, host] = [module.kernel('broken'), await node.alloc(1)];
      await assert.rejects(gpu.launch(broken, { ...ONE, args: [vram] }).wait(), {
        code: 'INVALID',
        message: /on purpose/,
      });
      assert.throws(() => gpu.launch(broken, { ...ONE, args: [host] }), /cannot reach host memory/);
      assert.throws(() => gpu.launch(broken, { ...ONE, args: [{ u32: -1 }] }), /value that fits/);
      await gpu.event().wait();
      await node.close();
      assert.deepEqual([watched(card, 'started').length, watched(card, 'finalized').length], [1, 1]);
    });

    describe("on tinygrad's NVIDIA driver, as far as it goes without firmware", () => {
      const NVIDIA = { device: undefined };
      const RESULT_101 = { BOOT_ERROR: 'RPC call 4097 failed with result 101' };

      it('blames old firmware for result 101 while the card answers, and does not boot again', async () => {
        const { card, node } = await start({}, NVIDIA, RESULT_101);
        for (const _ of [1, 2])
          await assert.rejects(node.alloc(1, VRAM), /result 101; the card 10de:2bb3 still answers.*570\.144.*inferred/);
        assert.deepEqual([watched(card, 'started').length, card.requests(COMMAND.reset).length], [1, 0]);
      });

      it('blames the link when the card leaves during the boot', async () => {
        const { card, node } = await start({}, NVIDIA, RESULT_101);
        card.fault('vanish', { onCommand: COMMAND.writeConfig });
        await assert.rejects(node.alloc(1, VRAM), /KeyError: 63, and then.*left the bus.*ASM2464/);
      });

      it('resets a card only with permission', async () => {
        const { card, node } = await start({}, NVIDIA, RESULT_101);
        // The card vanishes at tinygrad's first request. Its registers then read as all ones, which looks like booted
        // firmware, so tinygrad tries to reset the card.
        card.fault('vanish', { onCommand: 11 });
        await assert.rejects(node.alloc(1, VRAM), /refused to reset/);
        assert.equal(card.requests(COMMAND.reset).length, 0);

        const allowed = await start({ registers: WPR2_SET }, { ...NVIDIA, reset: true }, RESULT_101);
        await assert.rejects(allowed.node.alloc(1, VRAM), /result 101/);
        assert.equal(allowed.card.requests(COMMAND.reset).length, 1);
      });
    });

    if (version === '0.13.0') return; // the remaining tests need to run with only one version of tinygrad

    it('shuts the GPU down before the server unmaps its memory when the node is killed', async () => {
      const card = newCard();
      const peer = await nodes.peer({ log: 'error', plugins: pluginsOf(card) });
      await peer.run(async (scope) => void (await scope.node.alloc(1, { memory: 'tinygpu' })));
      await peer.kill();
      await eventually(() => assert.equal(card.events('disconnected').length, 1));
      assert.equal(watched(card, 'finalized').length, 1);
    });

    for (const [signal, finalized] of [
      ['SIGTERM', 1],
      ['SIGKILL', 0],
    ]) {
      it(`keeps the card's DMA mappings, and serves on, when the sidecar gets ${signal}`, async () => {
        const { card, node } = await start();
        const [vram, pages] = [await node.alloc(100, VRAM), await node.alloc(100, DMA)];
        const [pid] = watched(card, 'started');
        process.kill(pid, signal);
        await eventually(() => assert.throws(() => process.kill(pid, 0)));
        await assert.rejects(node.copy(pages, vram), { code: 'DEVICE', message: /sidecar ended/ });
        await assert.rejects(node.alloc(1, VRAM), /sidecar ended/);
        await store(node, pages, pattern(100));
        assert.deepEqual([watched(card, 'finalized').length, card.events('disconnected').length], [finalized, 0]);
      });
    }

    for (const [fault, message] of [
      ['vanish', /left the bus/],
      ['die', /server went away/],
    ]) {
      it(`fails a copy, and never boots again, when the card or server is lost (${fault})`, async () => {
        const { card, node } = await start();
        const [vram, host] = [await node.alloc(MiB, VRAM), await node.alloc(MiB)];
        await node.copy(host, vram);
        card.fault(fault);
        await assert.rejects(node.copy(host, vram), { code: 'DEVICE', message });
        await assert.rejects(node.alloc(1, VRAM), message);
        await store(node, host, pattern(MiB));
        assert.equal(watched(card, 'started').length, 1);
      });
    }
  });
}
