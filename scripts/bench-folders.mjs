// Usage: node scripts/bench-folders.mjs [model] [small] [growth] [latency] [bytes]
// Times two whole commands on loopback: `farbuf cp -r` over tcp, and `rsync -a --fsync` to an rsync daemon.
// FARBUF names an executable to measure in place of dist/.
import * as fs from 'node:fs';
import { randomFillSync, randomInt } from 'node:crypto';
import { FARBUF, Rig, RSYNC } from './bench-folders/rig.mjs';
import { outputOf } from './lib/children.mjs';
import { main, SetupError } from './lib/commands.mjs';
import { countingProxy } from './lib/counting-proxy.mjs';

const MIB = 1 << 20;
const NODES = ['a', 'b', 'c'];
const ROUND_TRIP_MS = 20;

const cp = (...args) => [...FARBUF, 'cp', '--transport', 'tcp', ...args];
const far = (ports, name) => `far://${[ports].flat().map((port) => `127.0.0.1:${port}`)}/${name}`;
const daemon = (port, name) => `rsync://127.0.0.1:${port}/m/${name}`;
const row = (label, ...cells) => console.log(label.padEnd(44) + cells.map((it) => it.padStart(14)).join(''));
const seconds = (value) => `${value.toFixed(2)} s`;

/** Starts three nodes and an rsync daemon. The returned `push` times farbuf against three parallel rsyncs. */
async function toThree(rig) {
  const [rsync, ...ports] = await Promise.all([rig.rsyncDaemon(), ...NODES.map((name) => rig.serve(name))]);
  const push = async (label, folder) => {
    const ours = await rig.time(cp('-r', folder, far(ports, folder), '--memory', 'disk'));
    const theirs = await rig.time(...NODES.map((name) => [...RSYNC, `${folder}/`, daemon(rsync, name)]));
    for (const name of NODES)
      await Promise.all([`${name}/${folder}`, `rsync/${name}`].map((it) => rig.same(folder, it)));
    row(label, seconds(ours), seconds(theirs));
  };
  return { push, rsync, port: ports[0] };
}

const PARTS = {
  async model(rig) {
    for (let n = 0; n < 4; n++) rig.write(`model/shard-${n}.bin`, 65 * MIB);
    const { push } = await toThree(rig);
    await push('A 260 MiB model to three nodes', 'model');
    await push('  again', 'model');
    rig.write('model/shard-1.bin', 65 * MIB);
    await push('  one changed shard', 'model');
  },

  async small(rig) {
    rig.writeSmall('small', 3000);
    const { push, rsync, port } = await toThree(rig);
    await push('3,000 small files to three nodes', 'small');
    await push('  again', 'small');
    const ours = await rig.time(cp('-r', far(port, 'small'), 'ours'));
    const theirs = await rig.time([...RSYNC, daemon(rsync, 'a/'), 'theirs']);
    for (const copy of ['ours', 'theirs']) await rig.same('small', copy);
    row('  down', seconds(ours), seconds(theirs));
  },

  async growth(rig) {
    const port = await rig.serve('a');
    for (const count of [3000, 30_000]) {
      rig.writeSmall(`${count}`, count);
      for (const label of [`${count} small files to one node`, '  again']) {
        let peaks;
        const timing = rig.time(cp('-r', `${count}`, far(port, count), '--memory', 'disk'));
        const watch = setInterval(() => (peaks = rig.peaks() ?? peaks), 20);
        const time = await timing.finally(() => clearInterval(watch));
        row(label, seconds(time), ...peaks.map((bytes, at) => `${['cp', 'node'][at]} ${Math.round(bytes / MIB)} MiB`));
      }
    }
  },

  async latency(rig) {
    rig.writeSmall('small', 3000);
    const proxy = await countingProxy(await rig.serve('a', { descriptors: 256 }), { roundTripMs: ROUND_TRIP_MS });
    const url = far(proxy.port, 'small');
    const steps = {
      'Over 20 ms into memory, 256 descriptors': ['small', url],
      '  again': ['small', url],
      '  down': [url, 'back'],
    };
    for (const [label, ends] of Object.entries(steps)) {
      const time = await rig.time(cp('-r', ...ends));
      row(label, seconds(time), `${Math.round((time * 1000) / ROUND_TRIP_MS)} trips`);
    }
    proxy.close();
    await rig.same('small', 'back');
  },

  /** Prints farbuf's and rsync's traffic relative to the file's size. A proxy counts the bytes in both directions. */
  async bytes(rig) {
    const size = 96 * MIB;
    const [port, rsync] = await Promise.all([rig.serve('a'), rig.rsyncDaemon()]);
    // Without -I, rsync skips a file whose size is unchanged and that was modified within the same second.
    const tools = [
      { port, copy: 'a/w', command: (via, flags) => cp('w', far(via, 'w'), '--memory', 'disk', ...flags) },
      { port: rsync, copy: 'rsync/w', command: (via) => [...RSYNC, '-I', '--partial', 'w', daemon(via, 'w')] },
    ];
    const measure = async (label, ...flags) => {
      const shares = [];
      for (const tool of tools) {
        const proxy = await countingProxy(tool.port);
        await rig.time(tool.command(proxy.port, flags)).finally(proxy.close);
        await rig.same('w', tool.copy);
        shares.push(`${((100 * proxy.bytes) / size).toFixed(2)}%`);
      }
      row(label, ...shares);
    };
    const change = (edit) => {
      fs.copyFileSync(rig.path('w'), rig.path('base'));
      const bytes = fs.readFileSync(rig.path('w'));
      edit(bytes);
      fs.writeFileSync(rig.path('w'), bytes);
    };

    rig.write('w', size);
    for (const tool of tools) {
      const proxy = await countingProxy(tool.port, { limit: 0.8 * size });
      const child = rig.start(tool.command(proxy.port, []));
      await Promise.race([proxy.reached, outputOf(child)]);
      child.killAll();
      await child.result.then(proxy.close);
    }
    await rig.time(['sleep', '1']);
    await measure('Of 96 MiB: after a kill at 80%');
    change((bytes) => randomFillSync(bytes, 40_000_001, 300_000));
    await measure('  300 kB changed');
    change((bytes) => {
      for (let at = 0; at < size; at += 200) randomFillSync(bytes, Math.min(at + 2 * randomInt(100), size - 2), 2);
    });
    await measure('  1% of 16-bit values random, with --base', '--base', 'base');
  },
};

await main(async () => {
  const names = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(PARTS);
  const unknown = names.find((name) => !Object.hasOwn(PARTS, name));
  if (unknown) throw new SetupError(`there is no part "${unknown}", only ${Object.keys(PARTS).join(', ')}`);
  row('', 'farbuf', 'rsync');
  for (const name of names) {
    const rig = new Rig();
    const interrupt = () => (rig.close(), process.exit(1));
    process.once('SIGINT', interrupt);
    await PARTS[name](rig).finally(() => rig.close());
    process.off('SIGINT', interrupt);
  }
});
