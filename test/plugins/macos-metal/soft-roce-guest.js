// Runs in the Soft-RoCE virtual machine, with librdma aliased to the real libibverbs. Prints its results as JSON.
import { execFileSync } from 'node:child_process';
import { setTimeout as sleep } from 'node:timers/promises';
import { open } from 'farbuf';
import { assertSameBytes, pattern } from '../../support/pattern.js';
import { KEY } from '../../support/peers.js';
import { timeouts } from '../../support/soft-roce/patience.js';

const SIZE = 2 << 20;

function start(device) {
  const options = { devices: [device], loopedCable: true, lossTimeoutMs: 15_000, messageKiB: 16, inFlightKiB: 448 };
  return open({ config: false, key: KEY, listen: '127.0.0.1:0', timeouts, plugins: [{ use: 'macos-metal', options }] });
}

const [user, owner] = [await start('rxe0'), await start('rxe1')];

async function ends(size) {
  const [local, owned] = await Promise.all([user, owner].map((node) => node.alloc(size, { memory: 'metal' })));
  const share = await owner.share(owned, { access: 'write' });
  return { local, owned, share, remote: await user.lookup(share.url) };
}

const copy = async (from, to) => (await user.copy(from, to, { transport: 'thunderbolt' })).path.hostCopies;
const { local, owned, remote } = await ends(SIZE);
let seed = 0;

async function checked(writing, view = (it) => it) {
  (writing ? local : owned).bytes().set(pattern(SIZE, ++seed));
  const hostCopies = await (writing ? copy(view(local), view(remote)) : copy(view(remote), view(local)));
  assertSameBytes(local.bytes(), owned.bytes());
  return hostCopies;
}

const backwards = (size) => Array.from({ length: SIZE / size }, (_, i) => SIZE / size - 1 - i);
const seen = { write: await checked(true), read: await checked(false) };
seen.pages = await checked(true, (view) => view.pages(8192, backwards(8192)));
seen.packed = await checked(false, (view) => view.pages(512, backwards(512)));

// This copy is large enough to be still running when its share is revoked.
const long = await ends(8 * SIZE);
long.local.bytes().fill(1);
const stopping = copy(long.local, long.remote).catch((error) => (seen.revoked = error.code));
while (long.owned.bytes()[0] === 0 && !seen.revoked) await sleep(5);
await long.share.revoke();
long.owned.bytes().fill(0);
await stopping;
seen.afterRevoke = await checked(true);
assertSameBytes(long.owned.bytes(), Buffer.alloc(long.owned.size));

execFileSync('tc', ['qdisc', 'add', 'dev', 'veth0', 'root', 'netem', 'loss', '2%']);
seen.lossy = await checked(true).catch((error) => `${error.code}: ${error.reason}`);
execFileSync('tc', ['qdisc', 'del', 'dev', 'veth0', 'root']);
seen.afterLoss = await checked(true);

await Promise.all([user.close(), owner.close()]);
console.log(JSON.stringify(seen));
