import assert from 'node:assert/strict';
import { readdirSync, writeFileSync } from 'node:fs';
import fc from 'fast-check';
import { FreeList } from '../../../dist/plugins/tinygpu-driverkit/free-list.js';
import { COMMAND, useCards, WPR2_SET } from '../../stand-ins/tinygpu/index.js';
import { assertSameBytes, load, pattern, store } from '../../support/pattern.js';
import { useNodes } from '../../support/peers.js';

const MiB = 2 ** 20;
const [DMA, VRAM] = [{ memory: 'tinygpu-host' }, { memory: 'tinygpu' }];

describe('tinygpu-driverkit', () => {
  const nodes = useNodes();
  const newCard = useCards();

  async function start(settings, options) {
    const card = newCard(settings);
    return { card, node: await nodes.node({ plugins: card.plugins(options) }) };
  }

  async function assertStillServes(node) {
    const region = await node.alloc(1000);
    const remote = await (await nodes.node()).lookup((await node.share(region)).url);
    assert.equal(remote.size, 1000);
  }

  it('neither locks nor starts anything until its memory is used', async () => {
    const { card, node } = await start({}, { vram: 'tinygrad' });
    assert.deepEqual(node.plugins[1].memories, ['tinygpu-host', 'tinygpu']);
    await node.gpu('tinygpu').event().wait();
    await assertStillServes(node);
    await node.close();
    assert.deepEqual(readdirSync(card.folder), ['s.json']);
  });

  it('offers no VRAM and runs no kernel unless told to', async () => {
    const { node } = await start();
    await assert.rejects(node.alloc(1, VRAM), { code: 'NOT_FOUND' });
    await assert.rejects(node.gpu('tinygpu-host').load(''), { code: 'UNAVAILABLE', message: /vram: tinygrad/ });
    await assert.rejects(start({}, { vram: true }), { code: 'CONFIG', message: /options\.vram/ });
  });

  for (const [name, vendor, chip, vramMiB, width, bars] of [
    ['blackwell', 'NVIDIA', 'GB202', 73728, 4, [0, 1, 3]],
    ['ampere', 'NVIDIA', 'GA102', 24576, 4, [0, 1, 3]],
    ['amd', 'AMD', 'Navi 31', 24560, 16, [0, 2, 5]],
  ]) {
    it(`describes the ${name} card by reading alone`, async () => {
      const { card, node } = await start({ card: name });
      const { device } = node.gpu('tinygpu-host');
      const facts = await device.details();
      assert.deepEqual(
        [facts.vendor, facts.chip, facts.vramBytes, facts.link.now, facts.bars.map((it) => it.index), facts.firmware],
        [vendor, chip, vramMiB * MiB, { gigatransfers: 16, width }, bars, { ready: true, bootBegun: false }],
      );
      assert.deepEqual([device.model.includes(chip), device.memoryBytes], [true, vramMiB * MiB]);
      assert.deepEqual(card.requests(COMMAND.write, COMMAND.writeConfig, COMMAND.reset), []);
    });
  }

  it('names the lock that another client holds, without connecting, and gets the card once it is free', async () => {
    const { card, node: holder } = await start();
    await holder.alloc(1, DMA);
    const node = await nodes.node({ plugins: card.plugins() });
    await assert.rejects(node.alloc(1, DMA), { code: 'DEVICE', message: /nv_usb4\.lock is locked.*lsof/ });
    await assertStillServes(node);
    await holder.close();
    await node.alloc(1, DMA);
    assert.equal(card.events('connected').length, 2);
  });

  describe('tinygpu-host', () => {
    it("pools far more regions than the server's 128, zeroed and page-aligned", async () => {
      const { card, node } = await start();
      const regions = await Promise.all(Array.from({ length: 1500 }, () => node.alloc(9000, DMA)));
      for (const region of regions) assertSameBytes(region.bytes(), Buffer.alloc(9000));
      regions.forEach((region, index) => region.bytes().fill(index));
      regions.forEach((region, index) => assertSameBytes(region.bytes(), Buffer.alloc(9000, index)));
      await Promise.all(regions.map((region) => region.free()));
      assertSameBytes((await node.alloc(16 * MiB, DMA)).bytes(), Buffer.alloc(16 * MiB));
      assert.equal(card.requests(COMMAND.dma).length, 2);
    });

    it('asks for less when the server refuses a pool, and says when that fails too', async () => {
      const { node } = await start({ largestDma: MiB });
      await assert.rejects(node.alloc(2 * MiB, DMA), { code: 'OUT_OF_MEMORY', message: /no more DMA memory/ });
      assert.equal((await node.alloc(MiB, DMA)).size, MiB);
    });

    it('refuses pages that the card reaches only in part', async () => {
      const { node } = await start({ shortTable: true });
      await assert.rejects(node.alloc(1, DMA), { code: 'OUT_OF_MEMORY', message: /can reach only/ });
    });
  });

  describe('VRAM without firmware', () => {
    const BAR = { vram: 'bar' };

    it('keeps the bytes beside an unaligned write, and counts its host copies', async () => {
      const { card, node } = await start({}, BAR);
      const [region, expected] = [await node.alloc(20_000, VRAM), pattern(20_000)];
      assertSameBytes(await load(node, region), Buffer.alloc(20_000));
      await store(node, region, expected);
      for (const [offset, length] of [
        [1, 1],
        [7, 2],
        [13, 4099],
        [19_996, 3],
      ]) {
        await store(node, region.slice(offset, length), pattern(length, offset + 1));
        expected.set(pattern(length, offset + 1), offset);
      }
      assertSameBytes(await load(node, region), expected);

      const pages = await node.alloc(20_000, DMA);
      assert.equal((await node.copy(pages, region)).path.hostCopies, 2);
      await assert.rejects(node.copy(pages, region, { zeroCopy: true }), { code: 'NO_PATH' });
      assert.deepEqual(card.requests(COMMAND.writeConfig, COMMAND.reset), []);
      assert.ok(card.requests(COMMAND.write).every(({ bar }) => bar === 1));
    });

    it('stays out of the top 64 MiB of VRAM', async () => {
      const { card, node } = await start({ registers: [[0x1183a4, 66]] }, BAR);
      await node.alloc(2 * MiB, VRAM);
      await assert.rejects(node.alloc(1, VRAM), { code: 'OUT_OF_MEMORY' });
      assert.equal(Math.max(...card.requests(COMMAND.write).map(({ offset, length }) => offset + length)), 2 * MiB);
    });

    for (const [what, settings, message] of [
      ['a boot has begun', { registers: WPR2_SET }, /WPR2 is set.*Power-cycle/],
      ['the card has not started', { registers: [[0xad00bc, 0]] }, /start-up has not finished/],
      ['the card is an AMD one', { card: 'amd' }, /NVIDIA cards only/],
    ]) {
      it(`writes nothing when ${what}`, async () => {
        const { card, node } = await start(settings, BAR);
        await assert.rejects(node.alloc(1, VRAM), message);
        assert.deepEqual(card.requests(COMMAND.write), []);
      });
    }

    it('finds aliased addresses in its read-back test', async () => {
      const { node } = await start({ vramMask: ~(1 << 24) }, BAR);
      await assert.rejects(node.alloc(1, VRAM), /failed a write and read-back test/);
    });

    for (const [fault, op, message] of [
      ['vanish', 'write', /has left the bus/],
      ['vanish', 'read', /has left the bus/],
      ['die', 'write', /server went away/],
    ]) {
      it(`fails a peer's ${op} and keeps serving when the card or server is lost in it (${fault})`, async () => {
        const { card, node } = await start({}, BAR);
        const [region, pages] = [await node.alloc(3 * MiB, VRAM), await node.alloc(100, DMA)];
        const peer = await nodes.node();
        const remote = await peer.lookup((await node.share(region, { access: 'write' })).url);
        const local = await peer.alloc(3 * MiB);
        card.fault(fault, { afterBytes: 1.5 * MiB });
        await assert.rejects(op === 'write' ? peer.copy(local, remote) : peer.copy(remote, local), {
          code: 'DEVICE',
          message,
        });
        await assertStillServes(node);
        await store(node, pages, pattern(100));
        assertSameBytes(pages.bytes(), pattern(100));
        assert.equal(card.events('connected').length, 1);
        if (fault === 'vanish') return assert.rejects(node.alloc(1, VRAM), message);
        assert.equal((await node.alloc(1, VRAM)).size, 1);
        await assert.rejects(load(node, region), message);
      });
    }
  });

  describe('VRAM through tinygrad, before any boot', () => {
    /** Returns a script that runs Python without packages. `version`, if given, fakes an installed tinygrad. */
    function pythonWith(card, version) {
      const info = `${card.folder}/tinygrad-${version}.dist-info`;
      const install = version
        ? `mkdir -p "${info}"; printf 'Name: tinygrad\\nVersion: ${version}\\n' > "${info}/METADATA"`
        : '';
      const script = `#!/bin/sh\n${install}\nPYTHONPATH="${card.folder}" exec python3 -S "$@"\n`;
      writeFileSync(`${card.folder}/python`, script, { mode: 0o700 });
      return `${card.folder}/python`;
    }

    for (const [what, python, message] of [
      ['Python is missing', (card) => `${card.folder}/absent`, /absent cannot be run/],
      ['tinygrad is missing', (card) => pythonWith(card), /has no tinygrad.*pip install/],
      ['tinygrad is too new', (card) => pythonWith(card, '0.15.0'), /has tinygrad 0\.15\.0.*0\.13 or 0\.14/],
    ]) {
      it(`says so, and keeps serving, when ${what}`, async () => {
        const card = newCard();
        const node = await nodes.node({ plugins: card.plugins({ vram: 'tinygrad', python: python(card) }) });
        await assert.rejects(node.alloc(1, VRAM), { code: 'UNAVAILABLE', message });
        await node.alloc(1, DMA);
        await assertStillServes(node);
      });
    }

    it('does not start a boot that would reset the card', async () => {
      const { node } = await start({ registers: WPR2_SET }, { vram: 'tinygrad', python: '/absent' });
      await assert.rejects(node.alloc(1, VRAM), /would reset the card.*reset: true/);
    });
  });

  it('never hands out overlapping stretches, and joins them up again', () => {
    const steps = fc.array(fc.tuple(fc.boolean(), fc.integer({ min: 1, max: 300 })), { maxLength: 60 });
    fc.assert(
      fc.property(steps, (script) => {
        const [list, held] = [new FreeList(2048, 16), []];
        for (const [taking, size] of script) {
          if (!taking && held.length > 0) list.give(held.splice(size % held.length, 1)[0]);
          const got = taking && list.take(size);
          if (!got) continue;
          assert.ok(got.size >= size && got.offset % 16 === 0 && got.offset + got.size <= 2048);
          assert.ok(held.every((it) => it.offset + it.size <= got.offset || got.offset + got.size <= it.offset));
          held.push(got);
        }
        held.forEach((it) => list.give(it));
        assert.deepEqual(list.take(2048), { offset: 0, size: 2048 });
      }),
    );
  });
});
