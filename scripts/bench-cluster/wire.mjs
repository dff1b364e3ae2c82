// What compression gains on shaped links, for a file of real values and for random bytes. The kernel counts the bytes.
import { randomBytes } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { SetupError } from '../lib/commands.mjs';
import { Network, networkObstacle } from '../lib/network.mjs';

const RATES = ['400mbit', '1gbit', '10gbit'];
const MOST_BYTES = 128 << 20;

async function copy(network, ...args) {
  const before = network.bytesOf('source').sent;
  const { code, stdout, stderr } = await network.start('source', ['cp', ...args, 'far://sink/copy', '--json']).result;
  if (code !== 0) throw new SetupError(stderr);
  return { seconds: JSON.parse(stdout).seconds, sent: network.bytesOf('source').sent - before };
}

export async function run(file) {
  if (networkObstacle()) throw new SetupError(networkObstacle());
  if (!file) throw new SetupError("name a file, such as a model's weights");
  const real = readFileSync(file).subarray(0, MOST_BYTES);
  for (const rate of RATES) {
    const network = new Network(['source', 'sink'], { rate, serving: ['sink'] });
    try {
      writeFileSync(join(network.folder, 'real'), real);
      writeFileSync(join(network.folder, 'random'), randomBytes(real.length));
      await network.serve();
      for (const [name, transport] of [
        ['real', 'tcp'],
        ['real', 'tls'],
        ['random', 'tcp'],
      ]) {
        const raw = await copy(network, name, '--transport', transport, '--compress', 'false');
        const auto = await copy(network, name, '--transport', transport);
        console.log(
          `${rate}, ${name}, ${transport}: ${raw.seconds.toFixed(2)} s raw; by default ` +
            `${(raw.seconds / auto.seconds).toFixed(2)}× as fast, with ${(raw.sent / auto.sent).toFixed(2)}× fewer bytes`,
        );
      }
    } finally {
      await network.close();
    }
  }
}
