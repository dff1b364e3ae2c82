import assert from 'node:assert/strict';
import { describeOnStandIns, useMacs } from '../../stand-ins/apple/index.js';
import { assertSameBytes, pattern } from '../../support/pattern.js';
import { bytesOn, shareOn } from '../../support/peers.js';

const SOURCE = `#include <metal_stdlib>
${['add', 'slow_fill', 'gate', 'fault', 'unbuildable'].map((name) => `kernel void ${name}() {}`).join('\n')}`;

describeOnStandIns('Metal, on stand-ins', () => {
  const macs = useMacs();

  async function withKernels(settings) {
    const mac = await macs.mac(settings);
    await mac.run(async (scope, source) => {
      scope.gpu = scope.node.gpu('metal');
      scope.module = await scope.gpu.load(source);
      scope.call = (name, view, u32) =>
        scope.gpu.launch(scope.module.kernel(name), { grid: view.size / 256, block: 64, args: [view, { u32 }] });
      scope.words = (region) => [...new Set(new Uint32Array(region.bytes().slice().buffer))];
    }, SOURCE);
    return mac;
  }

  it('is unavailable, with a reason, where there is no Metal', async () => {
    await assert.rejects(macs.node({ plugins: ['macos-metal'] }), { code: 'CONFIG', message: /needs macOS/ });
  });

  it('runs kernels and blits in order on the pages that the CPU sees, and releases every object', async () => {
    const mac = await withKernels();
    const seen = await mac.run(async ({ node, gpu, module, call, words }) => {
      const [a, b, c] = await Promise.all(['metal', 'iosurface', 'host'].map((memory) => node.alloc(4096, { memory })));
      gpu.launch(module.kernel('slow_fill'), { grid: 1, block: 1, args: [{ u32: 0 }, a, { u64: 4096 }, { u32: 100 }] });
      call('add', a, 7);
      call('add', a.slice(1024, 3072), 1);
      gpu.blit(a, b);
      await node.copy(b, c, { after: gpu.event() });
      await call('add', c.slice(2048, 2048), 1).wait();
      const result = [a, b, c].map(words);
      await node.close();
      return result;
    });
    assert.deepEqual(seen, [
      [7, 8],
      [7, 8],
      [7, 8, 9],
    ]);
    const classes = new Set(mac.trace().flatMap((line) => /^new (.*)/.exec(line)?.[1] ?? []));
    assert.ok(classes.has('MTLBuffer') && classes.has('IOSurface'));
    assert.deepEqual(
      [...classes].filter((name) => mac.alive(name) !== 0),
      ['Class'],
    );
  });

  it("holds back the launches that Metal's queue has no room for, and keeps their order", async () => {
    const mac = await withKernels();
    const seen = await mac.run(async ({ node, gpu, module, call, words }) => {
      const [region, last] = [await node.alloc(256, { memory: 'metal' }), await node.alloc(256)];
      const gate = await node.alloc(256);
      call('gate', gate, 0);
      for (let i = 0; i < 300; i++) call('add', region, 1);
      const refused = gpu.launch(module.kernel('add'), { grid: 1, block: 1024, args: [region, { u32: 1 }] });
      gpu.blit(region, last);
      const done = call('add', last, 5);
      gate.bytes()[0] = 1;
      await Promise.all([module.unload(), done.wait()]);
      return [words(region), words(last), await refused.wait().catch(({ code }) => code)];
    });
    assert.deepEqual(seen, [[300], [305], 'INVALID']);
  });

  it('maps a read-only share, though macOS maps shared memory only as shared', async () => {
    const [owner, reader] = await Promise.all([macs.mac(), macs.mac()]);
    for (const memory of ['host', 'metal']) {
      const url = await shareOn(owner, memory, 5000, { memory, seed: 3, access: 'read' });
      await reader.run(async (scope, at) => void (scope.mapped = await scope.node.map(at)), url);
      assertSameBytes(await bytesOn(reader, 'mapped'), pattern(5000, 3));
    }
  });

  it("reports failures in Metal's own words, and carries on", async () => {
    const mac = await withKernels();
    const compile = mac.run(({ gpu }) => gpu.load('nonsense'));
    await assert.rejects(compile, { code: 'INVALID', message: /program_source:1:1: error/ });
    const kernel = (name) => mac.run(({ module }, it) => module.kernel(it), name);
    await assert.rejects(kernel('absent'), /no kernel "absent"/);
    await assert.rejects(kernel('unbuildable'), /Compiler encountered/);
    const [failure, after] = await mac.run(async ({ node, call, words }) => {
      const region = await node.alloc(256, { memory: 'metal' });
      const [bad, good] = [call('fault', region, 0), call('add', region, 5)];
      await good.wait();
      return [await bad.wait().catch((error) => error.message), words(region)];
    });
    assert.match(failure, /Caused GPU Address Fault Error/);
    assert.deepEqual(after, [5]);
  });

  it('refuses what would trip an assertion in Metal', async () => {
    const mac = await withKernels({ env: { FAKE_METAL_LARGEST_BUFFER: 65536 } });
    const codes = await mac.run(async ({ node, gpu, module, call }) => {
      const region = await node.alloc('1MiB', { memory: 'metal' });
      const kernel = module.kernel('add');
      const launch = (more) => () => gpu.launch(kernel, { grid: 1, block: 1, args: [], ...more });
      await call('add', region.slice(4096, 256), 1).wait();
      const attempts = [
        launch({ block: 1024 }),
        launch({ grid: 0 }),
        launch({ args: [{ f64: 1 }] }),
        () => gpu.blit(region.slice(2, 4), region.slice(8, 4)),
        () => gpu.blit(region.slice(0, 6), region.slice(8, 6)),
        () => gpu.blit(region.slice(0, 8), region.slice(4, 8)),
        () => gpu.surface({ width: 0, height: 1 }),
        launch({ args: [region] }),
        launch({ args: Array.from({ length: 32 }, () => ({ u32: 0 })) }),
        async () => (await module.unload(), launch({})()),
      ];
      const outcomes = await Promise.allSettled(attempts.map(async (attempt) => attempt()));
      return outcomes.map(({ reason }) => reason?.code);
    });
    assert.deepEqual(codes, [...Array(7).fill('INVALID'), 'LIMIT', 'LIMIT', 'STALE']);
  });

  it('makes surfaces with rows', async () => {
    const mac = await withKernels();
    const surface = await mac.run(async ({ gpu, call, words }) => {
      const { region, bytesPerRow } = await gpu.surface({ width: 100, height: 10, pixelFormat: 'BGRA' });
      await call('add', region, 3).wait();
      const facts = { memory: region.memory, size: region.size, bytesPerRow, words: words(region) };
      await region.free();
      return facts;
    });
    assert.deepEqual(surface, { memory: 'iosurface', size: 5120, bytesPerRow: 512, words: [3] });
    assert.equal(mac.alive('IOSurface'), 0);
  });

  it('stays within the working set and under the largest surface', async () => {
    const mac = await macs.mac({ env: { FAKE_METAL_WORKING_SET: 8 << 20, FAKE_IOSURFACE_LARGEST: 6 << 20 } });
    await mac.run(async (scope) => void (scope.first = await scope.node.alloc('5MiB', { memory: 'iosurface' })));
    const second = () => mac.run(async ({ node }) => (await node.alloc('5MiB', { memory: 'metal' })).size);
    await assert.rejects(second(), { code: 'OUT_OF_MEMORY', message: /working set/ });
    await mac.run(({ first }) => first.free());
    assert.equal(await second(), 5 << 20);
  });

  it('lets another process run a kernel on the same pages, and reuses them only once it has let go', async () => {
    const [owner, other] = await Promise.all([macs.mac({ timeouts: { fence: 1000 } }), withKernels()]);
    await shareOn(owner, 'neighbour', 100, { memory: 'metal', seed: 2 });
    const url = await shareOn(owner, 'kv', 4096, { memory: 'metal' });
    await other.run(
      async (scope, at) => scope.call('add', (scope.kv = await scope.node.map(at)), 0x01010101).wait(),
      url,
    );
    assertSameBytes(await bytesOn(owner, 'kv'), Buffer.alloc(4096, 1));
    assertSameBytes(await bytesOn(owner, 'neighbour'), pattern(100, 2));

    await owner.run(({ kv }) => kv.free());
    await shareOn(owner, 'next', 4096, { memory: 'metal', seed: 3 });
    assertSameBytes(await bytesOn(other, 'kv'), Buffer.alloc(4096, 1));
  });
});
