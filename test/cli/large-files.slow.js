import assert from 'node:assert/strict';
import { closeSync, ftruncateSync, openSync, writeSync } from 'node:fs';
import { freemem } from 'node:os';
import { MAIN, useCommandLine } from '../support/command-line.js';
import { assertSameBytes, load, pattern, store } from '../support/pattern.js';
import { KEY, useNodes } from '../support/peers.js';
import { skipUnless } from '../support/skip.js';

const SIZE = 4_999_802_720;
const MARKS = [0, 2 ** 31 - 2048, 2 ** 32 - 2048, 2 ** 32 + 8193, SIZE - 4096];
// Prints the process's peak memory at exit. It reads VmHWM, because getrusage's peak is inherited from the parent.
const REPORT_PEAK = `data:text/javascript,import fs from 'node:fs';
process.on('exit', () => console.error(parseInt(fs.readFileSync('/proc/self/status', 'utf8').split('VmHWM:')[1]) * 1024))`;

describe('sizes past 4 GiB', function () {
  this.timeout(600_000);
  const cli = useCommandLine({ program: () => [process.execPath, '--import', REPORT_PEAK, MAIN] });
  const nodes = useNodes();

  it('sends a 5 GB file from a process that stays under 400 MB, and reads it in one copy', async function () {
    skipUnless(this, process.platform === 'linux' && freemem() >= 2.2 * SIZE, 'Linux and 11 GB of free memory');
    const file = openSync(cli.path('shard'), 'w');
    ftruncateSync(file, SIZE);
    MARKS.forEach((position, seed) => writeSync(file, pattern(4096, seed), 0, 4096, position));
    closeSync(file);
    const peer = await nodes.peer();
    const { code, stdout, stderr } = await cli.run(['cp', 'shard', peer.url, '--json'], { env: { FARBUF_KEY: KEY } });
    assert.deepEqual([code, JSON.parse(stdout).bytes], [0, SIZE]);
    assert.ok(Number(stderr) < 400e6, `the peak was ${stderr} bytes`);

    const node = await nodes.node();
    const [remote, local] = [await node.lookup(`${peer.url}/shard`), await node.alloc(SIZE)];
    for (const transport of ['shm', 'tcp']) {
      assert.equal((await node.copy(remote, local, { transport })).bytes, SIZE);
      for (const [seed, position] of MARKS.entries()) {
        assertSameBytes(local.bytes(position, 4096), pattern(4096, seed));
        assertSameBytes(await load(node, remote.slice(position, 4096)), pattern(4096, seed));
        await store(node, local.slice(position, 4096), Buffer.alloc(4096));
      }
    }
  });
});
