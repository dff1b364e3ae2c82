import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { perftest } from 'farbuf';
import fc from 'fast-check';
import { bandwidthOf, latenciesOf, peakRate } from '../../../dist/plugins/verbs/perftest/figures.js';
import { decodeKeys, encodeKeys } from '../../../dist/plugins/verbs/perftest/wire.js';
import { MAIN } from '../../support/command-line.js';

// A queue pair's connection parameters, captured from perftest 6.06.
const CAPTURED =
  '0000:0001:000011:2073c8:00000246:0000558a11c7b000:00:00:00:00:00:00:00:00:00:00:ff:ff:0a:4d:00:02:00000000:\0';

describe('perftest compatibility', () => {
  it('reads and writes key blocks, with a GID and without', () => {
    const keys = decodeKeys(Buffer.from(CAPTURED));
    assert.deepEqual([keys.queuePair, keys.sequence, keys.key, keys.address], [0x11, 0x2073c8, 0x246, 0x558a11c7b000n]);
    assert.equal(encodeKeys(keys).toString(), CAPTURED);
    const short = encodeKeys({ ...keys, gid: undefined });
    assert.equal(short.length, 59);
    assert.deepEqual(decodeKeys(short), { ...keys, gid: undefined });
    assert.throws(() => decodeKeys(Buffer.alloc(108)), { code: 'PROTOCOL' });
  });

  it('finds the peak that trying every run of messages finds', () => {
    const message = fc.tuple(fc.integer({ min: 0, max: 50 }), fc.integer({ min: 1, max: 50 }));
    const property = fc.property(fc.array(message, { minLength: 1, maxLength: 40 }), (messages) => {
      let clock = 0;
      const posted = Float64Array.from(messages, ([gap]) => (clock += gap));
      const completed = posted.map((time, index) => time + messages[index][1]);
      const rates = [...completed].flatMap((end, last) =>
        [...posted.subarray(0, last + 1)].map((start, first) => (last - first + 1) / (end - start)),
      );
      assert.ok(Math.abs(peakRate(posted, completed) / Math.max(...rates) - 1) < 1e-9);
    });
    fc.assert(property);
  });

  it("uses perftest's units and samples", () => {
    const untimed = { messages: 32, seconds: 2, posted: new Float64Array(), completed: new Float64Array() };
    assert.deepEqual(bandwidthOf(untimed, 65536, 2 ** 20), {
      size: 65536,
      iterations: 32,
      peak: 0,
      average: 1,
      messageRate: 16e-6,
    });
    const { min, typical, average, max } = latenciesOf(
      { messages: 6, posted: Float64Array.of(0, 2, 202, 214, 218, 238) },
      2,
    );
    assert.deepEqual([min, typical, average, max], [1e6, 2e6, 3e6, 10e6]);
  });

  it('refuses flags that conflict', async () => {
    const client = { role: 'client', host: '127.0.0.1' };
    await assert.rejects(perftest({ ...client, test: 'write_lat', seconds: 1 }), { code: 'INVALID' });
    await assert.rejects(perftest({ ...client, test: 'write_bw', iterations: 1 }), {
      code: 'INVALID',
      message: /iterations/,
    });
  });

  it('listens nowhere unless told where', () => {
    const { status, stderr } = spawnSync(process.execPath, [MAIN, 'bench', '--perftest', 'write_bw']);
    assert.equal(status, 2);
    assert.match(String(stderr), /--listen/);
  });
});
