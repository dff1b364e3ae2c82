// Measures the sockets, memory and CPU of many `farbuf serve` processes that find each other through a real etcd.
import { randomBytes } from 'node:crypto';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { availableParallelism, tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import etcd3 from 'etcd3';
import { open } from '../../dist/index.js';
import { openFiles } from '../../test/support/linux.js';
import { announcementOf, startChild } from '../lib/children.mjs';
import { root } from '../lib/commands.mjs';
import { Etcd } from '../lib/etcd.mjs';

const MIB = 2 ** 20;
const MANY_ENTRIES = 1000;
const TCP = { transport: 'tcp' };

const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

function costOf({ pid }) {
  const field = (file, name) =>
    Number(new RegExp(`^${name}:\\s*(\\d+)`, 'm').exec(readFileSync(`/proc/${pid}/${file}`, 'utf8'))[1]);
  const [user, system] = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ')[1].split(' ').slice(11, 13);
  return {
    // The node's standard streams are sockets only because this script spawned it, so they are not counted.
    sockets: openFiles(pid).filter(({ fd, path }) => fd > 2 && path.startsWith('socket:')).length,
    resident: field('status', 'VmRSS') / 1024,
    own: field('status', 'RssAnon') / 1024,
    cpuMs: (Number(user) + Number(system)) * 10,
  };
}

function print(title, children) {
  const costs = children.map(costOf);
  const figure = (name) => {
    const values = costs.map((cost) => Math.round(cost[name]));
    return values.length > 1 ? `${median(values)} (at most ${Math.max(...values)})` : values[0];
  };
  console.log(
    `${title}: ${figure('sockets')} sockets, ${figure('resident')} MiB resident, ${figure('own')} MiB not shared`,
  );
}

export async function run(count = '64') {
  const names = Array.from({ length: Number(count) }, (_, index) => `n${index}`);
  const etcd = await Etcd.start();
  const folder = mkdtempSync(join(tmpdir(), 'farbuf-'));
  const key = randomBytes(32).toString('hex');
  const children = [];
  const stop = () => [...children, etcd.process].forEach((child) => child.kill('SIGKILL'));
  process.on('exit', stop);
  const serve = async (name, directory) => {
    const flags = ['--json', '--listen', '127.0.0.1:0', '--name', name, '--socket', join(folder, name)];
    const env = { FARBUF_CONFIG: 'false', FARBUF_KEY: key, FARBUF_DIRECTORY: directory };
    const child = startChild([process.execPath, join(root, 'dist/cli/main.js'), 'serve', ...flags], { env });
    children.push(child);
    return Object.assign(child, await announcementOf(child));
  };
  const node = await open({ config: false, key, directory: etcd.url, listen: false, timeouts: { connect: 60_000 } });
  try {
    const queue = names.values();
    const starter = async () => {
      for (const name of queue) await serve(name, etcd.url);
    };
    await Promise.all(Array.from({ length: 4 * availableParallelism() }, starter));
    await sleep(2000);
    print('idle', children);
    await measureCluster(node, names, children);
    await measureJoins(node, etcd, await serve('alone', `${etcd.url}/many`));
  } finally {
    await node.close();
    stop();
    await etcd.close();
    rmSync(folder, { recursive: true, force: true });
  }
}

async function measureCluster(node, names, children) {
  const entries = [];
  for (const name of names) entries.push((await node.status(name)).entries);
  console.log(
    `${entries.filter((seen) => seen === names.length).length} of ${names.length} nodes know all ${names.length}`,
  );

  let chunks = 0;
  const before = process.cpuUsage();
  const { delivered, sentBySource } = await node.broadcast(node.wrap(randomBytes(16 * MIB)), 'far://*/x', {
    ...TCP,
    onProgress: () => chunks++,
  });
  const { user, system } = process.cpuUsage(before);
  console.log(
    `16 MiB to ${delivered.length} nodes: the source sent ${sentBySource / MIB} MiB, ` +
      `and used ${Math.round((user + system) / chunks)} µs of CPU for each of ${chunks} chunks fetched`,
  );
  for (const { node: name } of delivered) await node.remove(`far://${name}/x`);
  print('after that copy', children);

  const [hub, ...others] = names;
  const first = children.filter(({ name }) => name === hub);
  print('the first node', first);
  const from = await node.create(`far://${hub}/y`, 4096);
  for (const name of others) await node.copy(from, await node.create(`far://${name}/y`, 4096), TCP);
  await sleep(8000); // until the node's idle threads have exited
  print(`the first node, linked to all ${others.length}`, first);
}

async function measureJoins(node, etcd, child) {
  const client = new etcd3.Etcd3({ hosts: etcd.address });
  const value = JSON.stringify({ version: 1, addresses: [child.address] });
  await node.status(child.address);
  const before = costOf(child);
  for (let index = 1; index < MANY_ENTRIES; index++) await client.put(`/many/v1/nodes/other-${index}`).value(value);
  while ((await node.status(child.address)).entries < MANY_ENTRIES) await sleep(100);
  const after = costOf(child);
  client.close();
  console.log(
    `watching ${MANY_ENTRIES} entries appear: ${after.cpuMs - before.cpuMs} ms of CPU, ${(after.own - before.own).toFixed(1)} MiB`,
  );
}
