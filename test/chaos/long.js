// Usage: node test/chaos/long.js [--seed N] [--operations N] [--faults N] [--rdma | --soft-roce]
// SIGUSR2 ends the test early, except with --soft-roce. The test still makes its final checks and prints its report.
import { parseArgs } from 'node:util';
import { runChaos } from './chaos.js';
import { runChaosOnSoftRoce } from './soft-roce.js';

const number = (value) => ({ type: 'string', default: String(value) });
const flags = { seed: number(1), operations: number(1_000_000), faults: number(1000) };
const networks = { rdma: { type: 'boolean' }, 'soft-roce': { type: 'boolean' } };
const { rdma, 'soft-roce': softRoce, ...values } = parseArgs({ options: { ...flags, ...networks } }).values;
const options = Object.fromEntries(Object.entries(values).map(([name, text]) => [name, Number(text)]));
if (!Object.values(options).every(Number.isSafeInteger)) throw new Error('each option takes a whole number');

function onProgress({ operations, faults }) {
  if (faults % 10 === 0) console.error(`${operations} operations, ${faults} faults`);
}

const ending = new AbortController();
process.on('SIGUSR2', () => ending.abort());

const long = { rdma: rdma && 'model', batch: 300, largeOdds: 0.001, onProgress, signal: ending.signal };
const report = await (softRoce ? runChaosOnSoftRoce(options) : runChaos({ ...options, ...long }));
console.log(JSON.stringify({ ...report, seconds: Math.round(performance.now() / 1000) }, null, 2));
