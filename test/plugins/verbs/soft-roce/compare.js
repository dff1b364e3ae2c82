// Compares farbuf's write bandwidth with ib_write_bw's. scripts/bench-soft-roce.mjs runs this in a Soft-RoCE VM.
import { timeouts } from '../../../support/soft-roce/patience.js';
import { Lab } from '../lab.js';
import { runPerftest } from './perftest.js';

const [SIZE, MESSAGES, DEPTH] = [65536, 300, 16];
const FLAGS = `-s ${SIZE} -n ${MESSAGES} -t ${DEPTH} -u 16`;

const lab = await new Lab({
  user: { devices: ['rxe0'] },
  owner: { devices: ['rxe1'] },
  settings: { timeouts },
}).start();
const { local, remote } = await lab.ends(SIZE * MESSAGES * 2);
await lab.user.copy(local.slice(0, 1), remote.slice(0, 1), { transport: 'verbs' });

async function timed(work) {
  const began = performance.now();
  await work();
  return (SIZE * MESSAGES) / 2 ** 20 / ((performance.now() - began) / 1000);
}

async function averageOf(client) {
  const [{ row }] = await runPerftest('write_bw', FLAGS, { client, server: 'stock' });
  return row[3];
}

const contenders = {
  ib_write_bw: () => averageOf('stock'),
  'bench --perftest': () => averageOf('farbuf'),
  'one copy() of 64 KiB pages'() {
    const pages = Array.from({ length: MESSAGES }, (_, index) => 2 * index);
    return timed(() => lab.user.copy(local.pages(SIZE, pages), remote.pages(SIZE, pages), { transport: 'verbs' }));
  },
  'a copy() for each 64 KiB'() {
    let left = MESSAGES;
    const repeat = async (_, slot) => {
      while (left-- > 0)
        await lab.user.copy(local.slice(slot * SIZE, SIZE), remote.slice(slot * SIZE, SIZE), { transport: 'verbs' });
    };
    return timed(() => Promise.all(Array.from({ length: DEPTH }, repeat)));
  },
};

const rates = Object.fromEntries(Object.keys(contenders).map((name) => [name, []]));
for (let round = 0; round < Number(process.argv[2] ?? 5); round++) {
  for (const [name, measure] of Object.entries(contenders)) rates[name].push(await measure());
}
await lab.close();

const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];
for (const [name, values] of Object.entries(rates)) {
  const share = Math.round(100 * median(values.map((rate, round) => rate / rates.ib_write_bw[round])));
  console.log(`${name}: ${share}% of ib_write_bw (MiB/s: ${values.map((value) => value.toFixed(1)).join(', ')})`);
}
