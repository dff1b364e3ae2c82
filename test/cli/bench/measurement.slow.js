import assert from 'node:assert/strict';
import { existsSync, readdirSync } from 'node:fs';
import { usePacedLink } from './support.js';

const ROW = '--transport paced --op write --size 16KiB --duration 0.4';

describe("bench's method", () => {
  const cli = usePacedLink();

  it('stops at a failed smoke run, and saves nothing', async () => {
    const flags = '--transport paced --op write --size 8MiB --save run.json --json';
    const { code, stderr, rows } = await cli.paced({ hollow: true }, flags);
    assert.deepEqual(stderr.match(/move of \d+/g), ['move of 65536']);
    assert.deepEqual([code, rows[0].verified, rows[0].copies], [1, false, 0]);
    assert.ok(!existsSync(cli.path('run.json')));
  });

  it('flags a link that stutters, and warns of a poor pairing', async () => {
    const oneCopyEach = `${ROW} --depth 1 --duration 0.001 --windows 4`;
    const { stdout, stderr } = await cli.paced({ delayMs: 5, stutterMs: 200, port: { distance: 'SYS' } }, oneCopyEach);
    assert.match(stdout, /±\d+%! .* SYS\/SYS +yes\n\n! Too unsteady to quote/);
    assert.match(stderr, /GPU and nic0 here crosses the link between sockets[^]*nic0 at the peer/);
  });

  it('measures for longer while a row misses the tolerance that was asked for', async () => {
    const flags = `${ROW} --duration 0.1 --windows 3 --tolerance 0.00001 --json`;
    const [row] = (await cli.paced({ link: 1e7 }, flags)).rows;
    assert.deepEqual([row.unsteady, row.windows.length, row.seconds >= 0.8], [true, 3, true]);
  });

  it('saves a run, repeats its rows, and fails on a slower link', async () => {
    const saving = await cli.paced({ link: 2e6, firmware: '1.0' }, `${ROW} --save run.json --json`);
    const saved = JSON.parse(cli.read('run.json'));
    assert.deepEqual(saved, JSON.parse(saving.stdout));
    assert.deepEqual([saved.formatVersion, saved.command[1], saved.environment.remote.firmware], [1, 'bench', '1.0']);
    assert.doesNotMatch(readdirSync(cli.folder).join('\n'), /\.part$/m);

    const slower = await cli.paced({ link: 1e5, firmware: '2.0' }, '--compare run.json --windows 2 --save slow.json');
    assert.match(slower.stdout, /SLOWER\nWhat else changed:[^]*\n {2}firmware: 1\.0 → 2\.0\n {2}peer's firmware/);
    const faster = await cli.paced({ link: 2e6 }, '--compare slow.json --json');
    assert.deepEqual([slower.code, faster.code, faster.comparison.rows[0].verdict], [1, 0, 'faster']);

    const unrelated = await cli.paced({}, '--compare run.json --size 1');
    assert.match(unrelated.stderr, /has none of the rows/);
    assert.equal(unrelated.code, 2);
  });
});
