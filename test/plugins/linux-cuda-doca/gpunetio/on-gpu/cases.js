// Usage: farbuf run cases.js KERNELS_FOLDER PATTERN
// Runs the cases whose "GROUP: TITLE" matches PATTERN, a few at a time. They load libcuda from the library path.
import { GROUPS } from '../cases.js';
import { runCase } from '../lab.js';

const AT_ONCE = 4;
const [kernels, pattern = ''] = process.argv.slice(2);

const waiting = Object.entries(GROUPS)
  .flatMap(([group, cases]) => Object.entries(cases).map(([title, run]) => [`${group}: ${title}`, run]))
  .filter(([title]) => new RegExp(pattern).test(title));

async function work() {
  for (let next; (next = waiting.shift());) {
    const [title, run] = next;
    const start = performance.now();
    const failure = await runCase(run, process.env, kernels).catch((error) => error);
    console.log(`${failure ? 'FAIL' : 'ok  '} ${title} (${Math.round(performance.now() - start)} ms)`);
    if (!failure) continue;
    console.log(failure.stack);
    process.exitCode = 1;
  }
}

await Promise.all(Array.from({ length: AT_ONCE }, work));
