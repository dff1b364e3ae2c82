import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { cudaStandInEnv } from '../../../stand-ins/cuda/index.js';
import { assertConforms } from '../../../support/conformance.js';
import { assertSameBytes, pattern } from '../../../support/pattern.js';
import { KEY } from '../../../support/peers.js';
import { describeOnSoftRoce, prepareGuests } from '../../../support/soft-roce/index.js';
import { timeouts } from '../../../support/soft-roce/patience.js';
import { CASES } from './cases.js';

const CLI = new URL('../../../../dist/cli/main.js', import.meta.url);
const WORKER = new URL('../../../../dist/conformance/worker.js', import.meta.url);
const GUEST = new URL('./guest.js', import.meta.url);

const parseLines = (text) =>
  text
    .split('\n')
    .filter(Boolean)
    .map((line) => JSON.parse(line));

describeOnSoftRoce('verbs on Soft-RoCE', () => {
  let guests, conforming, cases;

  before(async () => {
    guests = await prepareGuests([CLI, WORKER, GUEST]);
    // A VM has one CPU, so the slow conformance run gets its own VM, in parallel with the other tests.
    conforming = guests.run(...guests.node(CLI), 'plugin', 'test', 'verbs', '--light', '--json');
    // Drop CAP_IPC_LOCK, so that the limit on locked memory applies to root too.
    const unprivileged = ['setpriv', '--bounding-set=-ipc_lock'];
    cases = await guests.run(
      ...unprivileged,
      'env',
      `LD_LIBRARY_PATH=${cudaStandInEnv().LD_LIBRARY_PATH}`,
      ...guests.node(GUEST),
    );
  });
  after(async () => {
    await conforming;
    guests?.remove();
  });

  for (const title of Object.keys(CASES)) {
    it(title, () => {
      const outcome = parseLines(cases.stdout).find((it) => it.title === title);
      assert.ok(outcome, `the guest did not get that far: ${cases.stderr}`);
      assert.ifError(outcome.failure);
    });
  }

  it('copies a file to another guest and back', async () => {
    const bytes = pattern(1_000_003);
    writeFileSync(join(guests.folder, 'sent'), bytes);
    writeFileSync(join(guests.folder, '.farbufrc.json'), JSON.stringify({ timeouts }));
    const guest = (role, script) =>
      guests.run(role, 'cable', 'env', `FARBUF_KEY=${KEY}`, 'bash', '-ec', script, 'guest', ...guests.node(CLI));
    // The two VMs share a folder, and synchronize through the files `ready`, `finished` and `ended` in it.
    const [server, client] = await Promise.all([
      guest(
        '--listen',
        `trap 'touch ended' EXIT
         "$@" serve --json --listen 10.77.0.1:7400 > ready &
         until [ -e finished ] || ! kill -0 $!; do sleep 1; done`,
      ),
      guest(
        '--connect',
        `trap 'touch finished' EXIT
         until [ -e ended ] || grep -qs address ready; do sleep 1; done
         "$@" cp sent far://10.77.0.1/file --json
         "$@" cp far://10.77.0.1/file returned --json`,
      ),
    ]);
    assert.equal(client.status, 0, client.stderr + server.stderr);
    assert.deepEqual(
      parseLines(client.stdout).map(({ path }) => path.transport),
      ['verbs', 'verbs'],
    );
    assertSameBytes(readFileSync(join(guests.folder, 'returned')), bytes);
  });

  it('passes the conformance suite', async () => {
    const { stdout, stderr } = await conforming;
    assert.ok(stdout, stderr);
    assertConforms(JSON.parse(stdout), ['verbs host to host']);
  });
});
