// One node's process in the chaos test. It serves calls from member.js, and reports any failed check immediately.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { open } from 'farbuf';
import { Routes } from '../../dist/core/transfer/routes.js';
import { eventually } from '../support/peers.js';
import { Arena } from './arena.js';
import { planRound, viewOf } from './plan.js';
import { PLANTED } from './planted.js';

const { options, planted, rdma } = JSON.parse(process.argv[2]);
PLANTED[planted]?.plant();
const node = await open(options);
const rounds = new Map();
const notified = new Set();
const oldHandles = new Map();

let postedSoFar = 0;
const { start } = Routes.prototype;
Routes.prototype.start = function (...args) {
  const started = start.apply(this, args);
  if (started?.[0].link.posting) postedSoFar++;
  return started;
};

const tell = (message) => process.send(message, () => {});
process.on('disconnect', () => process.exit());
process.on('uncaughtException', (error) => tell({ broken: error.stack }));

node.on('notify', ({ data }) => {
  assert.ok(!notified.has(String(data)), 'a notification came twice');
  notified.add(String(data));
  const [id, index] = String(data).split(' ').map(Number);
  const { arena, plan } = rounds.get(id) ?? {};
  if (arena && plan.copies[index].to.party === arena.party) void arena.expectLanded(index, 'at its notification');
});

/** Checks that an injected fault can explain the error, and that PEER_LOST names the peer. Returns the code. */
function checkFailure(error, ...alsoAllowed) {
  const { name, code, peer, reason } = error;
  assert.ok(name === 'FarbufError', error.stack);
  assert.ok(['PEER_LOST', 'TIMEOUT', 'STALE', 'NO_PATH', ...alsoAllowed].includes(code), error.stack);
  assert.ok(peer || code !== 'PEER_LOST', `no peer is named in: ${reason}`);
  return code;
}

async function copy({ id, plan, arena, views }, index) {
  const { from, to, size, notify, cancelAfter, ...settings } = plan.copies[index];
  const aborter = cancelAfter === undefined ? undefined : new AbortController();
  if (aborter) (cancelAfter ? setTimeout : setImmediate)(() => aborter.abort(), cancelAfter);
  const postedBefore = postedSoFar;
  let receipt, posted;
  try {
    const copying = node.copy(viewOf(views[from.party], from), viewOf(views[to.party], to), {
      ...settings,
      // With a planted bug, `verify` is off. Its checksum could report the bug before the checks under test do.
      verify: settings.verify && !planted,
      signal: aborter?.signal,
      notify: notify ? `${id} ${index}` : undefined,
    });
    posted = postedSoFar > postedBefore;
    receipt = await copying;
  } catch (error) {
    const code = checkFailure(error, aborter?.signal.aborted && 'ABORTED', settings.transport === 'verbs' && 'DEVICE');
    const neverBegan = rdma && error.fenced === undefined && error.reason === 'the region was freed';
    assert.ok(error.fenced || neverBegan || to.party !== 0, `a copy into local memory has no fence: ${error.message}`);
    if (to.party === 0) await arena.reuse(index);
    else if (error.fenced) tell({ fenced: { id, index } });
    return { code, reason: error.reason, posted };
  }
  assert.equal(receipt.bytes, size);
  const { transport, codec } = receipt.path;
  assert.equal(transport, settings.transport ?? transport, 'the receipt names another transport');
  if (to.party === 0) await arena.expectLanded(index, 'as it resolved');
  return { transport, codec, posted };
}

const calls = {
  async prepare(round, party) {
    const plan = planRound(round);
    const arena = await Arena.make(node, plan, party);
    rounds.set(round.id, { id: round.id, plan, arena, views: [arena.region] });
    return arena.share?.name;
  },

  async lookUp(id, urls) {
    try {
      rounds.get(id).views.push(...(await Promise.all(urls.map((url) => node.lookup(url)))));
      return true;
    } catch (error) {
      checkFailure(error, 'NOT_FOUND');
      return false;
    }
  },

  async run(id) {
    const round = rounds.get(id);
    const all = [...round.plan.copies.keys()];
    const wave = (indices) => Promise.all(indices.map((index) => copy(round, index)));
    // On RDMA, run a few copies first to fetch the keys. Only then can the engine post copies without the plugin.
    const first = await wave(all.splice(0, rdma ? 6 : Infinity));
    return [...first, ...(await wave(all))];
  },

  reuse: (id, index) => rounds.get(id)?.arena.reuse(index),
  conclude: (id, succeeded) => rounds.get(id).arena.conclude(succeeded),

  async takeBack(id) {
    const { arena, plan } = rounds.get(id);
    if (plan.takeBack.after) await sleep(plan.takeBack.after);
    await arena.takeBack(plan.takeBack.how);
  },

  async retire(id, succeeded) {
    const { plan, arena, views } = rounds.get(id);
    const due = succeeded.filter((index) => {
      const { notify, from, to } = plan.copies[index];
      return notify && (to.party || from.party) === arena.party;
    });
    await eventually(() => {
      for (const index of due) assert.ok(notified.has(`${id} ${index}`), `copy ${index} was never notified`);
    });
    rounds.delete(id);
    await arena.retire();
    if (views[1]) oldHandles.set(views[1].peer, views[1]);
    if (oldHandles.size > 4) oldHandles.delete(oldHandles.keys().next().value);
    return succeeded.filter((index) => arena.checked.has(index)).length;
  },

  /** Checks that writes to old shares fail. Those shares were revoked, and their owners may have restarted since. */
  async useOldHandles() {
    const source = node.wrap(new Uint8Array(1));
    const refused = (remote) =>
      node.copy(source, remote.slice(0, 1)).then(() => assert.fail('a stale handle still works'), checkFailure);
    await Promise.all([...oldHandles.values()].map(refused));
    await source.free();
  },

  close: () => node.close(),
};

process.on('message', async ({ id, call, args }) => tell({ id, result: await calls[call](...args) }));
tell({ id: 0, result: node.address });
