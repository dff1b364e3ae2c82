// Measures what compression gains on rate-limited links, for the given files and for random data. The byte counts come
// from Linux's network interface statistics.
import { randomBytes } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { basename, join, resolve } from 'node:path';
import { outputOf } from '../lib/children.mjs';
import { SetupError } from '../lib/commands.mjs';
import { withNetwork } from '../lib/network.mjs';

const SENDER = join(import.meta.dirname, 'wire-sender.mjs');
const SECONDS_RAW = 0.5;

export async function run(rate, ...files) {
  if (!(rate > 0) || files.length === 0) throw new SetupError("give the link's Gbit/s, and files such as weights");
  const size = Math.round((SECONDS_RAW * rate * 1e9) / 8);
  await withNetwork(['source', 'sink'], { rate: `${rate}gbit`, serving: ['sink'] }, async (network) => {
    const random = join(network.folder, 'random');
    writeFileSync(random, randomBytes(Math.min(size, 64 << 20)));
    await network.serve();
    for (const file of [...files, random]) {
      for (const transport of ['tcp', 'tls']) {
        const sender = network.start('source', ['run', SENDER, resolve(file), String(size), transport]);
        const [raw, auto] = JSON.parse(await outputOf(sender));
        console.log(
          `${rate} Gbit/s, ${basename(file)}, ${transport}: ${((8 * size) / raw.seconds / 1e9).toFixed(2)} Gbit/s raw; by ` +
            `default ${(raw.seconds / auto.seconds).toFixed(3)}× as fast, with ${(raw.sent / auto.sent).toFixed(3)}× fewer bytes`,
        );
      }
    }
  });
}
