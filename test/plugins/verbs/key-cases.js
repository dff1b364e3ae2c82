// Tests which accesses an RDMA key allows. These cases run on the stand-in libibverbs and on Soft-RoCE.
import assert from 'node:assert/strict';
import { assertSameBytes } from '../../support/pattern.js';
import { VERBS } from './lab.js';

export default {
  async 'answers a stale key with STALE, lands no byte, and carries on'(lab) {
    const { user } = await lab.start();
    const { local, owned, share, remote } = await lab.ends(100_000);
    await user.copy(local, remote, VERBS);
    await share.revoke();
    owned.bytes().fill(0);
    lab.planned = 0;
    await assert.rejects(user.copy(local, remote), { code: 'STALE', fenced: true });
    assert.equal(lab.planned, 1, 'the old key must have been put to the NIC');
    assertSameBytes(owned.bytes(), Buffer.alloc(owned.size));
    assert.equal((await lab.transfer(100_000)).transport, 'verbs');
    assert.deepEqual(lab.warnings, []);
  },

  async 'finishes the copies of other shares when a stale key breaks the link'(lab) {
    const { user } = await lab.start();
    const [stale, ...others] = [await lab.ends(4096), await lab.ends(9 << 20), await lab.ends(1 << 20)];
    for (const { local, remote } of [stale, ...others]) await user.copy(local.slice(0, 1), remote.slice(0, 1), VERBS);
    await stale.share.revoke();
    lab.planned = 0;
    const refused = assert.rejects(user.copy(stale.local, stale.remote), { code: 'STALE' });
    const receipts = await Promise.all([
      user.copy(others[0].local, others[0].remote),
      user.copy(others[1].remote, others[1].local),
    ]);
    await refused;
    assert.ok(lab.planned > 3, 'a copy must have been made again');
    assert.deepEqual(
      receipts.map(({ path }) => path.transport),
      ['verbs', 'verbs'],
    );
    for (const ends of others) await lab.assertSame(ends);
  },

  async 'gives a key that the NIC refuses one byte outside the share, and that holds no pointer'(lab) {
    const { user, owner } = await lab.start();
    const [local, owned] = [await lab.region(user, 100), owner.wrap(Buffer.alloc(20_000))];
    const remote = await user.lookup((await owner.share(owned.slice(5000, 100), { access: 'write' })).url);
    const addresses = [];
    for (const shift of [-1, 1]) {
      const moved = ([address, ...rest]) => [addresses.push(address) && address + shift, ...rest];
      lab.alter = (move) => ({ ...move, key: move.key.map((stretches) => stretches.map(moved)) });
      await assert.rejects(user.copy(local, remote, VERBS), { code: 'DEVICE', message: /remote access error/ });
    }
    assertSameBytes(owned.bytes(), Buffer.alloc(owned.size));
    assert.ok(Math.max(...addresses) < 2 ** 21);
  },

  async 'gives a key for reading that the NIC refuses a write'(lab) {
    const { user } = await lab.start();
    const { local, owned, remote } = await lab.ends(5000, { access: 'read' });
    const before = Buffer.from(owned.bytes());
    lab.alter = (move) => ({ ...move, op: 'write' });
    await assert.rejects(user.copy(remote, local, VERBS), { code: 'DEVICE', message: /remote access error/ });
    assertSameBytes(owned.bytes(), before);
  },
};
