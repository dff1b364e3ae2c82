// Times how long new weights take to reach one follower, then eight followers. Counts bytes at the network interface.
import { randomBytes } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseSize } from '../../dist/index.js';
import { root, SetupError } from '../lib/commands.mjs';
import { withNetwork } from '../lib/network.mjs';

const FOLLOWERS = ['n1', 'n2', 'n3', 'n4', 'n5', 'n6', 'n7', 'n8'];
const MEMBER = join(root, 'scripts/bench-cluster/fleet-member.mjs');

function start(network, name, percent) {
  const child = network.start(name, ['run', MEMBER, name, percent]);
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  async function report() {
    const { value } = await lines.next();
    if (!value) throw new SetupError(`${name} has ended: ${(await child.result).stderr}`);
    return JSON.parse(value);
  }
  return { name, child, report };
}

export async function run(rate = '10mbit', size = '64MiB', percent = '10') {
  await withNetwork(['trainer', ...FOLLOWERS], { rate }, async (network) => {
    writeFileSync(join(network.folder, 'weights'), randomBytes(parseSize(size)));
    const trainer = start(network, 'trainer', percent);
    await trainer.report();
    let followers = [];
    async function add(names) {
      const added = names.map((name) => start(network, name, percent));
      await Promise.all(added.map(({ report }) => report()));
      followers.push(...added);
    }
    let one;
    async function step(title, midway) {
      const before = network.bytesOf('trainer').sent;
      trainer.child.kill('SIGUSR2');
      const published = await trainer.report();
      await midway?.();
      const reports = await Promise.all(followers.map(({ report }) => report()));
      if (reports.some(({ hash }) => hash !== published.hash)) throw new SetupError('a follower has other bytes');
      const seconds = (Math.max(...reports.map(({ time }) => time)) - published.time) / 1000;
      const copies = (network.bytesOf('trainer').sent - before) / reports[0].wireBytes;
      one ??= seconds;
      console.log(
        `${title}: ${seconds.toFixed(2)} s, ratio ${(seconds / one).toFixed(2)}; ` +
          `the trainer sent ${copies.toFixed(2)} copies of ${reports[0].wireBytes} bytes, with headers`,
      );
    }

    console.log(`${percent}% of the values in ${size} change, over links of ${rate}`);
    await add(FOLLOWERS.slice(0, 1));
    await step('one follower');
    await add(FOLLOWERS.slice(1));
    await step('eight');
    const sentBefore = new Map(FOLLOWERS.map((name) => [name, network.bytesOf(name).sent]));
    await step('eight, and one that passes it on is killed', async () => {
      await sleep((1000 * one) / 3);
      const passedOn = ({ name }) => network.bytesOf(name).sent - sentBefore.get(name);
      const victim = followers.toSorted((a, b) => passedOn(b) - passedOn(a))[3];
      victim.child.kill('SIGKILL');
      followers = followers.filter((it) => it !== victim);
    });
  });
}
