// The sender that wire.mjs starts. It times copies with `compress: false` and with the default, in turn. For each of
// the two settings, it prints the median copy's seconds and bytes sent.
import { readFileSync } from 'node:fs';
import { open } from 'farbuf';

const ROUNDS = 5;

const [file, size, transport] = process.argv.slice(2);
const sentSoFar = () => Number(readFileSync('/sys/class/net/eth0/statistics/tx_bytes', 'utf8'));

const node = await open();
const from = node.wrap(Buffer.alloc(Number(size), readFileSync(file)));
const to = await node.create('far://sink/copy', from.size);

async function timed(options) {
  const [before, started] = [sentSoFar(), performance.now()];
  await node.copy(from, to, { transport, ...options });
  return { seconds: (performance.now() - started) / 1000, sent: sentSoFar() - before };
}

const runs = [[], []];
for (let round = 0; round < ROUNDS; round++) {
  runs[0].push(await timed({ compress: false }));
  runs[1].push(await timed({}));
}
if (!(await node.equal(from, to))) throw new Error('the copy differs');
console.log(JSON.stringify(runs.map((run) => run.toSorted((a, b) => a.seconds - b.seconds)[ROUNDS >> 1])));
await node.close();
