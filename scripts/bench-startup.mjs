// Compares the time of `farbuf --version` with Node's own start-up, for dist/ and for the executable if it is packaged.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { capture, main, root } from './lib/commands.mjs';
import { pinnedNode } from './package/bases.mjs';
import { HOST, targetNamed } from './package/targets.mjs';

const ROUNDS = 41;

function milliseconds([command, ...args]) {
  const start = performance.now();
  capture(command, args);
  return performance.now() - start;
}

const median = (times) => times.toSorted((a, b) => a - b)[times.length >> 1];

/** Alternates bare Node and farbuf, so that a change in the machine's load affects both. */
function compare(name, node, farbuf) {
  const rounds = Array.from({ length: ROUNDS }, () =>
    [
      [node, '-e', ''],
      [...farbuf, '--version'],
    ].map(milliseconds),
  );
  const [bare, ours] = [0, 1].map((column) => median(rounds.map((round) => round[column])));
  const version = capture(node, ['--version']).trim();
  console.log(
    `${name}: ${ours.toFixed(1)} ms, bare Node ${version} ${bare.toFixed(1)} ms, ratio ${(ours / bare).toFixed(2)}`,
  );
}

await main(() => {
  compare('dist/cli/main.js', process.execPath, [process.execPath, 'dist/cli/main.js']);
  const executable = `release/farbuf-${HOST}`;
  if (!existsSync(join(root, executable)))
    return console.log(`${executable}: not measured; run "npm run package" first`);
  compare(executable, join(pinnedNode(targetNamed(HOST)), 'bin/node'), [join(root, executable)]);
});
