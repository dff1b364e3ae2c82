// Runs the command `farbuf cluster --pairs` against two simulated eight-GPU hosts.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { MAIN } from '../../support/command-line.js';
import { KEY } from '../../support/peers.js';
import { startHosts } from './model-lab.js';

function cluster({ user, owner }, ...flags) {
  const args = [MAIN, 'cluster', `far://${user.address},${owner.address}`, '--pairs', '--transport', 'verbs', ...flags];
  const env = { PATH: process.env.PATH, FARBUF_KEY: KEY, FARBUF_CONFIG: 'false' };
  return new Promise((resolve) => {
    execFile(process.execPath, [...args, '--size', '32KiB', '--duration', '0.001'], { env }, (error, stdout, stderr) =>
      resolve({ code: error?.code ?? 0, stdout, stderr }),
    );
  });
}

export default {
  async 'verifies every pair both ways, marks those of a dead cable and a failing GPU, and writes a report'(lab) {
    lab.set({ FAKE_VERBS_CUT: 8 + 3 });
    const { user } = await startHosts(lab, 'InfiniBand', { serve: true });
    lab.alter = ({ ranges, share }) => {
      if (ranges[0].memory.name === 'cuda:7' && share.memory === 'cuda:7') throw new Error('the GPU fell off the bus');
    };
    const file = `${process.env.FAKE_VERBS_TRACE}.md`;
    const { code, stdout, stderr } = await cluster(lab, '--json', '--report', file);
    assert.equal(code, 1, stderr);
    const { pairs, nodes } = JSON.parse(stdout);
    assert.equal(pairs.length, 2 * 9 * 9);
    for (const { from, fromMemory, toMemory, verified, marks } of pairs) {
      const kinds = marks.map(({ kind }) => kind).filter((kind) => kind !== 'slow');
      const broken = fromMemory === 'cuda:7' && toMemory === 'cuda:7';
      const ownersMemory = from === nodes[0].name ? toMemory : fromMemory;
      const detour = ownersMemory === 'cuda:3';
      assert.deepEqual(
        [verified, kinds],
        [!broken, broken ? ['failed'] : detour ? ['detour'] : []],
        `${from} ${fromMemory} ${toMemory}`,
      );
    }
    const report = readFileSync(file, 'utf8');
    assert.match(report, /^ {4}cuda:1 +fake1>fake8 +fake1>fake9 .* fake1>fake15 +fake1>fake9$/m);
    assert.match(report, /! failed: .*cuda:7 → .*cuda:7.*\n.*fell off the bus/);
    assert.match(report, /! detour: .*\n.*not joined: .*retry counter exceeded.*fake11:1.*check the routes/);
    assert.match(report, /162 pairs[^]*doctor on /);
    assert.ok(!report.includes((await user.status()).keys[0]));
  },
};
