// The guarantees that table.slow.js tests. Each `check` runs for every combination of caller, kind of memory and size,
// unless `except` lists the combination. A caller is a way to start a copy (see callers.js).
import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { assertSameBytes, pattern } from '../../support/pattern.js';
import { bytesOn, eventually } from '../../support/peers.js';

const BY_NAME = ['command line', 'broadcast'];
const NOTHING_IN_FLIGHT = { size: 'zero', because: 'no bytes are in flight to stop' };
const SECRET = 'a secret notification';

const startOf = (bytes) => bytes.subarray(0, 32);

/** Starts a copy over tcp, and returns `{ copy }` once the proxy has stalled the copy's first bytes. */
async function midway(tap, bytes, start) {
  const held = tap.hold(startOf(bytes));
  const copy = start({ transport: 'tcp' });
  await Promise.race([held, copy.then(() => assert.fail('the copy went round the tap'))]);
  return { copy };
}

async function interrupt(caller, copy) {
  caller.interrupt();
  await assert.rejects(copy, { code: 'ABORTED' });
}

const doneMeansThere = [
  {
    claim: 'every byte is there when a write or a read returns',
    async check(caller, cell, { referee, owner, path }) {
      assert.equal((await caller.write(cell, { create: true })).bytes, cell.size);
      if (cell.memory === 'disk') assertSameBytes(readFileSync(path(`owner/${cell.name}`)), cell.ours);
      assertSameBytes(await cell.published(), cell.ours);
      assert.equal((await referee.lookup(`${owner.url}/${cell.name}`)).memory, cell.memory);
      assert.equal((await caller.read(cell)).bytes, cell.size);
      assertSameBytes(await caller.landed(), cell.ours);
    },
  },
  {
    claim: 'a source that has ended fails the copy',
    async check(caller, cell) {
      await cell.share();
      await caller.lookup(cell);
      await cell.revoke();
      await assert.rejects(caller.read(cell), { code: caller.keepsNoShare ? 'NOT_FOUND' : 'STALE' });
    },
  },
  {
    claim: 'a notification comes once, after its data',
    except: [{ caller: BY_NAME, because: 'it sends no notification' }],
    async check(caller, cell, { owner, tap }) {
      const heard = () =>
        owner.run(
          ({ notifications }, name) => notifications.filter((it) => it.name === name).map(({ data }) => String(data)),
          cell.name,
        );
      await cell.share();
      const write = (options) => caller.write(cell, { notify: 'first', ...options });
      const { copy } = cell.size > 0 ? await midway(tap, cell.ours, write) : { copy: write() };
      if (cell.size > 0) assert.deepEqual(await heard(), []);
      tap.release();
      await copy;
      await write({ notify: 'second' });
      await eventually(async () => assert.deepEqual((await heard()).toSorted(), ['first', 'second']));
      assertSameBytes(await bytesOn(owner, cell.name), cell.ours);
    },
  },
];

const everythingSettles = [
  {
    claim: 'a frozen peer gives an error that names it',
    async check(caller, cell, { owner }) {
      await cell.share();
      await caller.lookup(cell);
      await owner.freeze();
      await assert.rejects(caller.read(cell, { transport: 'tcp', timeout: 200 }), ({ code, peer, message }) => {
        assert.equal(code, 'TIMEOUT', message);
        assert.ok(caller.timesManyNodes || [owner.name, owner.tapped].includes(peer), `"${message}" names ${peer}`);
        return true;
      });
    },
  },
];

const takingMemoryBack = [
  {
    claim: 'no byte lands after revoke',
    except: [{ caller: BY_NAME, because: 'it writes only to drafts, which their owner does not revoke' }],
    async check(caller, cell, { owner, tap }) {
      await cell.share();
      await caller.lookup(cell);
      const write = (options) => caller.write(cell, options);
      const { copy } = cell.size > 0 ? await midway(tap, cell.ours, write) : {};
      await cell.revoke();
      const atRevoke = await bytesOn(owner, cell.name);
      tap.release();
      await assert.rejects(copy ?? write(), { code: 'STALE' });
      assertSameBytes(await bytesOn(owner, cell.name), atRevoke);
    },
  },
  {
    claim: 'no byte lands after a cancelled read has settled',
    except: [NOTHING_IN_FLIGHT],
    async check(caller, cell, { tap }) {
      await cell.publish(cell.theirs);
      const { copy } = await midway(tap, cell.theirs, (options) => caller.read(cell, options));
      await interrupt(caller, copy);
      const atFence = await caller.landed();
      tap.release();
      await caller.write(cell, { create: true, transport: 'tcp' }); // gives the stalled bytes time to arrive
      const later = await caller.landed();
      if (atFence) assertSameBytes(later, atFence);
      else assert.equal(later, undefined);
    },
  },
];

const noSilentFallback = [
  {
    claim: 'the receipt names the path and each faster one',
    async check(caller, cell) {
      const { path } = await caller.write(cell, { create: true, transport: 'tcp' });
      assert.equal(path.transport, 'tcp');
      assert.ok(path.rejected.some(({ transport }) => transport === 'shm'));
      for (const { reason, fix } of path.rejected) assert.ok(reason && fix);
    },
  },
  {
    claim: 'a transport that cannot be had fails the copy',
    async check(caller, cell) {
      await assert.rejects(caller.write(cell, { create: true, transport: 'pigeon' }), { code: 'NO_PATH' });
      await assert.rejects(cell.published(), { code: 'NOT_FOUND' });
    },
  },
];

const onlyKeyHolders = [
  {
    claim: 'a node with another key takes nothing',
    async check(caller, cell, { stranger }) {
      const url = `${stranger.url}/${cell.name}`;
      await assert.rejects(caller.write({ ...cell, url }, { create: true }), { code: 'DENIED' });
      assert.deepEqual(await stranger.run(({ node }) => node.list(node.url)), []);
    },
  },
  {
    claim: 'a share for reading is not written',
    async check(caller, cell, { owner }) {
      await cell.share('read');
      await assert.rejects(caller.write(cell), { code: /^(DENIED|EXISTS)$/ });
      assertSameBytes(await bytesOn(owner, cell.name), cell.theirs);
    },
  },
  {
    claim: 'nothing of a tls copy crosses in the clear',
    async check(caller, cell, { tap }) {
      const watchers = [SECRET, startOf(cell.ours)].filter(({ length }) => length > 0).map(tap.watch);
      const [before, options] = [tap.carried, { transport: 'tls', notify: SECRET }];
      await caller.write(cell, { create: true, ...options });
      await caller.read(cell, options);
      assert.ok(tap.carried - before > 2 * cell.size, 'the copies went round the tap');
      for (const { seen } of watchers) assert.equal(seen, false);
    },
  },
];

const boundedCost = [
  {
    claim: "what is past a peer's limit is refused",
    except: [
      { size: 'zero', because: 'it is within every limit' },
      { memory: 'disk', because: 'limits.memory does not cover disks' },
    ],
    check: (caller, cell, { full }) =>
      assert.rejects(caller.write({ ...cell, url: `${full.url}/${cell.name}` }, { create: true }), { code: 'LIMIT' }),
  },
  {
    claim: 'a name that was written and removed leaves nothing on its owner',
    async check(caller, cell, { owner, referee, path }) {
      const holdings = async () => ({
        shares: (await referee.status(owner.url)).shares.count,
        files: readdirSync(path('owner'), { recursive: true, withFileTypes: true }).filter((it) => it.isFile()),
      });
      await caller.write(cell, { create: true });
      assert.equal((await holdings()).shares, 1);
      await referee.remove(`${owner.url}/${cell.name}`);
      await eventually(async () => assert.deepEqual(await holdings(), { shares: 0, files: [] }));
    },
  },
];

const noHalfResults = [
  {
    claim: 'the old version stays until the new one is complete',
    async check(caller, cell, { tap }) {
      const old = pattern(77);
      const write = (options) => caller.write(cell, { create: true, ...options });
      await cell.publish(old);
      if (cell.size > 0) {
        const { copy } = await midway(tap, cell.ours, write);
        assertSameBytes(await cell.published(), old);
        await interrupt(caller, copy);
        tap.release();
        assertSameBytes(await cell.published(), old);
      }
      await write();
      assertSameBytes(await cell.published(), cell.ours);
    },
  },
];

const theSameBits = [
  {
    claim: 'runs, zeros of both signs and NaNs with payloads come back as they went',
    async check(caller, cell) {
      const ours = Buffer.alloc(cell.size, '00000000000000800100c07fffffffff01000000', 'hex').fill(0, cell.size >> 1);
      await caller.write({ ...cell, ours }, { create: true, transport: 'tcp' });
      await caller.read(cell, { transport: 'tcp' });
      assertSameBytes(await caller.landed(), ours);
    },
  },
];

export const PROMISES = {
  'done means there': doneMeansThere,
  'everything settles': everythingSettles,
  'an owner can take its memory back': takingMemoryBack,
  'no silent fallback': noSilentFallback,
  'only key holders, only what is shared': onlyKeyHolders,
  'bounded cost': boundedCost,
  'no half results': noHalfResults,
  'the same bits': theSameBits,
};
