// Tests which bytes a lease's RDMA keys expose. These cases run on the stand-in libibverbs and on Soft-RoCE.
import assert from 'node:assert/strict';
import { assertSameBytes, load } from '../../support/pattern.js';
import { PAGE, rejection, VERBS } from './lab.js';

const LEASE = { access: 'write', ttl: 3_600_000 };

/** Redirects a copy to the unshared page that follows the share's first page. The copy uses the first page's key. */
const pastFirstPiece = (move) => ({
  ...move,
  key: move.key.map(([[address, , key]]) => [[address + PAGE, 1 << 20, key]]),
});

export const REVOKED = "refuses a revoked lease's key, while another lease of the same pages works";

/** `expected` is the `registration.destination` that each copy's receipt must report. */
export async function refusesRevokedLease(lab, expected) {
  const { user, owner } = await lab.start();
  const [local, pool] = [await lab.region(user, 2 * PAGE), await lab.region(owner, 16 * PAGE)];
  const pages = pool.pages(PAGE, [9, 2]);
  const [ended, live] = [await owner.share(pages, LEASE), await owner.share(pages, LEASE)];
  const [stale, remote] = [await user.lookup(ended.url), await user.lookup(live.url)];
  for (const to of [stale, remote]) {
    const { registration } = (await user.copy(local, to, VERBS)).path;
    assert.deepEqual(registration.destination, expected);
  }
  await ended.revoke();
  pool.bytes().fill(0);
  await assert.rejects(user.copy(local, stale, VERBS), { code: 'STALE', fenced: true });
  assertSameBytes(pool.bytes(), Buffer.alloc(pool.size));
  await user.copy(local, remote, VERBS);
  assertSameBytes(await load(owner, pages), local.bytes());
}

export default {
  [REVOKED]: (lab) => refusesRevokedLease(lab, { route: 'host' }),

  async 'gives a key that the NIC refuses the gap between pieces, and a write to a lease for reading'(lab) {
    const { user, owner } = await lab.start();
    const [local, pool] = [await lab.region(user, PAGE), await lab.region(owner, 16 * PAGE)];
    const before = [Buffer.from(local.bytes()), Buffer.from(pool.bytes())];
    const remote = await user.lookup((await owner.share(pool.pages(PAGE, [2, 9]), { ...LEASE, access: 'read' })).url);
    for (const alter of [pastFirstPiece, (move) => ({ ...move, op: 'write' })]) {
      lab.alter = alter;
      await assert.rejects(user.copy(remote.slice(0, PAGE), local, VERBS), { message: /remote access error/ });
    }
    assert.deepEqual([Buffer.from(local.bytes()), Buffer.from(pool.bytes())], before);
  },

  async 'exposes the gaps of a share of many pieces, as the manual says, unless that is forbidden'(lab) {
    for (const exposeGaps of [true, false]) {
      const { user, owner } = await lab.start({ both: { exactPieces: 2, exposeGaps } });
      const [local, pool] = [await lab.region(user, PAGE), await lab.region(owner, 16 * PAGE)];
      const remote = await user.lookup((await owner.share(pool.pages(PAGE, [2, 9, 5]), LEASE)).url);
      lab.alter = (move) => ({ ...move, remote: Float64Array.of(PAGE, PAGE) });
      const { path } = await user.copy(remote.slice(0, PAGE), local);
      assertSameBytes(local.bytes(), pool.bytes((exposeGaps ? 3 : 2) * PAGE, PAGE));
      if (!exposeGaps) assert.match(rejection(path).reason, /expose the gaps/);
    }
  },
};
