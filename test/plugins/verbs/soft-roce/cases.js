// The cases that guest.js runs in a VM, on the real libibverbs and Soft-RoCE: rxe0 on veth0, and rxe1 on veth1.
import assert from 'node:assert/strict';
import { execFileSync, spawn } from 'node:child_process';
import { addon } from '../../../../dist/plugins/verbs/addon.js';
import keyCases from '../key-cases.js';
import { MIB, rejection, VERBS } from '../lab.js';
import leaseCases, { refusesRevokedLease, REVOKED } from '../lease-cases.js';
import stagedCases from '../staged-cases.js';
import { runPerftest } from './perftest.js';

const shell = (command) => execFileSync('sh', ['-c', command], { encoding: 'utf8' });

const perftestCases = [
  ['write_bw', '-n 10 -q 2', [65536, 20]],
  ['read_bw', '-n 10 -s 5000 --report_gbits', [5000, 10]],
  ['write_lat', '-n 20', [2, 20]],
].flatMap(([test, flags, counts]) =>
  ['client', 'server'].map((role) => [
    `is the ${role} of ib_${test} ${flags}, and prints its columns`,
    async () => {
      const [client, server] = await runPerftest(test, flags, { client: 'stock', server: 'stock', [role]: 'farbuf' });
      assert.equal(client.headings, server.headings);
      for (const { row } of [client, server]) {
        assert.deepEqual(row.slice(0, 2), counts);
        assert.ok(row[4] > 0, `no message rate or typical time in ${row}`);
      }
      // Both ends print the client's bandwidth, so their rows match. Each end measures its own latency.
      if (test !== 'write_lat') assert.deepEqual(client.row, server.row);
    },
  ]),
);

export const CASES = {
  ...keyCases,
  ...leaseCases,
  ...stagedCases,

  [REVOKED]: (lab) =>
    refusesRevokedLease(lab, { route: 'host', noWindow: 'Soft-RoCE does not enforce the bounds of a memory window' }),

  async 'binds and withdraws real memory windows, when the device is taken for a physical NIC'(lab) {
    const { openDevice } = addon();
    addon().openDevice = async (name) => ({ ...(await openDevice(name)), isSoftRoce: false });
    lab.afterwards(() => (addon().openDevice = openDevice));
    await refusesRevokedLease(lab, { route: 'host' });
  },

  async 'delivers every byte through 2% packet loss'(lab) {
    await (await lab.start()).transfer(1, VERBS);
    shell('for end in veth0 veth1; do tc qdisc add dev $end root netem loss 2%; done');
    lab.afterwards(() => shell('for end in veth0 veth1; do tc qdisc del dev $end root; done'));
    for (const op of ['write', 'read']) await lab.transfer(MIB, { op, ...VERBS });
    const counts = shell('tc -s qdisc').match(/(?<=dropped )\d+/g);
    const dropped = counts.reduce((sum, count) => sum + Number(count), 0);
    assert.ok(dropped > 0, 'no packet was lost');
    return `${dropped} packets dropped`;
  },

  ...Object.fromEntries(perftestCases),

  async 'finishes over tcp, loudly, when the link goes down during a transfer'(lab) {
    const { user } = await lab.start();
    await lab.transfer(1, VERBS);
    const ends = await lab.ends(16 * MIB);
    // Start `ip` before the copy, so that it can take veth1 down as soon as the first bytes have arrived.
    const ip = spawn('ip', ['-batch', '-'], { stdio: ['pipe', 'ignore', 'inherit'] });
    lab.afterwards(() => shell('ip link set veth1 up'));
    lab.alter = (move) => ({ ...move, progress: () => ip.stdin.writable && ip.stdin.end('link set veth1 down\n') });
    const { path } = await user.copy(ends.local, ends.remote);
    await lab.assertSame(ends);
    assert.equal(path.transport, 'tcp');
    assert.match(rejection(path).reason, /is down/);
    assert.match(lab.warnings.join(''), /verbs to .* failed/);
  },

  async 'names a low limit on locked memory, and its fix'(lab) {
    shell(`prlimit --pid ${process.pid} --memlock=${MIB}:`);
    lab.afterwards(() => shell(`prlimit --pid ${process.pid} --memlock=unlimited:`));
    shell('until rdma link show rxe0/1 | grep -q ACTIVE && rdma link show rxe1/1 | grep -q ACTIVE; do sleep 0.1; done');
    await lab.start();
    assert.equal((await lab.transfer(65536)).transport, 'verbs');
    const path = await lab.transfer(2 * MIB);
    assert.equal(path.transport, 'tcp');
    assert.match(rejection(path).reason, /locked memory limited to 1 MiB/);
    assert.match(rejection(path).fix, /ulimit -l/);
  },
};
