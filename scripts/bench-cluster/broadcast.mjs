// Times the broadcast of a file to seven machines, with and without faults, relative to a copy to one machine.
import { randomBytes } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseSize } from '../../dist/index.js';
import { SetupError } from '../lib/commands.mjs';
import { withNetwork } from '../lib/network.mjs';

const NODES = ['n1', 'n2', 'n3', 'n4', 'n5', 'n6', 'n7'];
/** Short timeouts. A partition is detected only by a timeout, and the defaults would dominate a copy this short. */
const BRIEF = { timeouts: { connect: '2s', peer: '2s' } };

/** `before` runs before the copy starts, and `midway` once n4 has received a third of the file. */
const CASES = {
  'to one': { to: 'n1' },
  'to seven': {},
  'n4 killed': { midway: (network) => network.kill('n4') },
  'n3, n4 and n6 partitioned off, with timeouts of 2 s': {
    settings: BRIEF,
    midway: (network) => network.partition(['n3', 'n4', 'n6']),
  },
  'the source cut off from n4 to n7': {
    before: (network) => NODES.slice(3).forEach((it) => network.cut('source', it)),
  },
};

function measure(bytes, rate, { to = '*', settings, before, midway }) {
  return withNetwork(['source', ...NODES], { rate, serving: NODES, settings }, async (network) => {
    writeFileSync(join(network.folder, 'file'), bytes);
    await network.serve();
    before?.(network);
    const child = network.start('source', ['cp', 'file', `far://${to}/copy`, '--json']);
    if (midway) {
      while (network.bytesOf('n4').received < bytes.length / 3 && child.exitCode === null) await sleep(250);
      midway(network);
    }
    const { stdout, stderr } = await child.result;
    const { seconds, nodes = [{}] } = JSON.parse(stdout);
    if (!seconds) throw new SetupError(stderr);
    const failed = nodes.filter(({ error }) => error).map(({ node }) => node);
    return {
      seconds,
      verified: nodes.length - failed.length,
      failed,
      sent: network.names.map((it) => network.bytesOf(it).sent / bytes.length),
    };
  });
}

export async function run(rate = '20mbit', size = '128MiB') {
  const bytes = randomBytes(parseSize(size));
  console.log(`${size} over links of ${rate}`);
  let one;
  for (const [name, options] of Object.entries(CASES)) {
    const { seconds, verified, failed, sent } = await measure(bytes, rate, options);
    one ??= seconds;
    console.log(
      `${name}: ${seconds.toFixed(2)} s, ratio ${(seconds / one).toFixed(2)}, ${verified} verified, ` +
        `passed over: ${failed.join() || 'none'}; copies sent, with headers: ${sent[0].toFixed(2)} by the source, ${Math.max(...sent).toFixed(2)} at most`,
    );
  }
}
