// Usage: node scripts/test.mjs [--all [--slow-only]] [FILE...] [MOCHA FLAG...]
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { bin, main, root, SetupError } from './lib/commands.mjs';
import { build } from './lib/compile.mjs';

const QUICK_FLAGS = ['--parallel', '--jobs', '2'];
const SLOW_FLAGS = ['--timeout', '30m'];

const args = process.argv.slice(2);
const all = args.includes('--all');
const slowOnly = args.includes('--slow-only');
const mochaArgs = args.filter((arg) => arg !== '--all' && arg !== '--slow-only');
const named = mochaArgs.filter((arg) => /\.(test|slow)\.js$/.test(arg));
const flags = mochaArgs.filter((arg) => !named.includes(arg));

function filesEndingIn(suffix, wanted) {
  const every = () => readdirSync(join(root, 'test'), { recursive: true }).map((file) => `test/${file}`);
  const files = named.length > 0 ? named : wanted ? every().toSorted() : [];
  return files.filter((file) => file.endsWith(suffix) && !file.includes('node_modules'));
}

/** Splits the slow tests between two processes. Tests that use the same install or build must be in the same one. */
function inSecondLane(file) {
  const packages = readFileSync(resolve(root, file), 'utf8').includes('support/executable.js');
  return (
    !packages &&
    /^test\/(chaos|cli|conformance|docs|faults|fuzz|native|plugins|promises|services\/broadcast)\//.test(file)
  );
}

/** Runs one mocha per list of files, in parallel. The first prints live, and the others' output follows at the end. */
async function mocha(defaults, ...lanes) {
  const runs = lanes
    .filter((files) => files.length > 0)
    .map(async (files, lane) => {
      const stdio = lane === 0 ? 'inherit' : ['ignore', 'pipe', 'pipe'];
      const child = spawn(bin('mocha'), [...defaults, ...files, ...flags], { cwd: root, stdio });
      const output = [];
      for (const stream of [child.stdout, child.stderr]) stream?.on('data', (chunk) => output.push(chunk));
      const [status] = await once(child, 'close');
      return { status, output };
    });
  const results = await Promise.all(runs);
  for (const { output } of results) process.stdout.write(Buffer.concat(output));
  if (results.some(({ status }) => status !== 0)) throw new SetupError('tests failed');
}

await main(async () => {
  build({ complete: all });
  const [quick, slow] = [filesEndingIn('.test.js', !slowOnly), filesEndingIn('.slow.js', all)];
  await mocha(quick.length > 1 ? QUICK_FLAGS : [], quick);
  await mocha(
    SLOW_FLAGS,
    slow.filter((file) => !inSecondLane(file)),
    slow.filter(inSecondLane),
  );
});
