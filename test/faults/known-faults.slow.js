import assert from 'node:assert/strict';
import { once } from 'node:events';
import { freemem } from 'node:os';
import { describeOnStandIns, LOOPED, ONE_CABLE, useMacs } from '../stand-ins/apple/index.js';
import { useCommandLine } from '../support/command-line.js';
import { assertSameBytes, load, pattern } from '../support/pattern.js';
import { eventually, KEY, shareOn, useNodes } from '../support/peers.js';
import { skipUnless } from '../support/skip.js';

const CYCLES = Number(process.env.FARBUF_TEST_CYCLES ?? 100);

describe('sizes around 2 GiB', () => {
  const nodes = useNodes();

  it('cross one stream whole, and write no byte more', async function () {
    skipUnless(this, freemem() >= 5e9, '5 GB of free memory');
    const patient = { streams: 1, timeouts: { stall: 300_000, peer: 300_000 } };
    const [node, peer] = await Promise.all([nodes.node(patient), nodes.peer(patient)]);
    // The source repeats with a prime period, so that a copy that is shifted by a power of two is detected.
    const PERIOD = 1_048_583;
    const [tile, source] = [node.wrap(pattern(PERIOD)), await node.alloc(2049 * PERIOD)];
    await node.copy(tile.pages(PERIOD, new Uint32Array(2049)), source);
    const remote = await node.lookup(await shareOn(peer, 'kv', 2 ** 31 + 2));
    for (const [offset, size] of [2 ** 31 - 1, 2 ** 31, 2 ** 31 + 1].entries()) {
      const options = { transport: 'tcp', verify: true };
      assert.equal((await node.copy(source.slice(offset, size), remote.slice(0, size), options)).bytes, size);
      const end = Buffer.concat([source.bytes(offset + size - 8, 8), Buffer.alloc(1)]);
      assertSameBytes(await load(node, remote.slice(size - 8, 9)), end);
    }
  });
});

describeOnStandIns('a driver that counts its live objects', () => {
  const macs = useMacs();
  const cli = useCommandLine();

  it(`has one queue pair after ${CYCLES} connections, and nothing but its domain after SIGTERM`, async () => {
    const server = macs.environment({ FAKE_RDMA_PORTS: ONE_CABLE[0] });
    cli.write('.farbufrc.json', JSON.stringify({ plugins: [{ use: 'macos-metal', options: LOOPED }] }));
    const serving = cli.start(['serve', '--listen', '127.0.0.1:0', '--json', '--socket', 'node.sock'], {
      env: { ...server.env, FARBUF_KEY: KEY },
    });
    try {
      const { address } = JSON.parse((await once(serving.stdout, 'data'))[0]);
      const client = await macs.mac({ env: { FAKE_RDMA_PORTS: ONE_CABLE[1] }, options: LOOPED });
      const connectOften = async ({ node, pattern: bytes }, url, cycles) => {
        const [local, draft] = [node.wrap(bytes(100)), await node.create(url, 100)];
        await draft.commit();
        for (let cycle = 0; cycle <= cycles; cycle++) {
          if (cycle > 0) draft.place.session.close(new Error('once more'));
          await node.copy(local, draft, { transport: 'thunderbolt' });
        }
      };
      await client.run(connectOften, `far://${address}/kv`, CYCLES);
      for (const { alive, count } of [server, client]) {
        assert.ok(count('new pair') > CYCLES);
        await eventually(() => assert.equal(alive('pair'), 1));
      }
    } finally {
      serving.kill('SIGTERM');
    }
    assert.equal((await serving.result).code, 0);
    assert.deepEqual(['pair', 'region', 'completions'].map(server.alive), [0, 0, 0]);
  });
});
