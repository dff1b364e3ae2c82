// Usage: farbuf run scripts/benchmark/growth.ts FARBUF [GIGABYTES]
// Shows how farbuf scales: runs each workload at one size and at ten times that size, on host memory.
import { setTimeout as sleep } from 'node:timers/promises';
import { open, type FarbufNode } from 'farbuf';
import { MIB, milliseconds, Server, shuffled, withPair } from './rig.ts';

const [farbuf = 'farbuf', gigabytes = '256'] = process.argv.slice(2);
const HOST_ONLY = { FARBUF_PLUGINS: 'host' };
const PAGE = 512;

async function grow(title: string, small: number, measure: (count: number) => Promise<number>): Promise<void> {
  await measure(small); // warms up the JIT compiler and opens the links
  const [one, ten] = [await measure(small), await measure(10 * small)];
  const at = (count: number, time: number) => `${count.toLocaleString('en')} in ${time.toFixed(0)} ms`;
  console.log(`${title}: ${at(small, one)}, ${at(10 * small, ten)} (${(ten / one).toFixed(1)}×)`);
}

async function pages(node: FarbufNode, server: Server): Promise<void> {
  const most = 2_621_440;
  const [local, remote] = [await node.alloc(most * PAGE), await server.create(node, most * PAGE)];
  for (const transport of ['tcp', 'shm']) {
    await node.copy(local, remote, { transport });
    await grow(`Pages of ${PAGE} bytes in one copy over ${transport}, views included`, most / 10, (count) => {
      // Both the small and the large copy pick pages from the whole pool, so that CPU caches favour neither.
      const [ours, theirs] = [shuffled(most).subarray(0, count), shuffled(most).subarray(0, count)];
      return milliseconds(() => node.copy(local.pages(PAGE, ours), remote.pages(PAGE, theirs), { transport }));
    });
  }
}

async function shares(node: FarbufNode): Promise<void> {
  const reader = await open();
  const [pool, target] = [await node.alloc(10_000 * PAGE), await reader.alloc(PAGE)];
  await grow('Shares made, looked up, read and revoked', 1000, (count) =>
    milliseconds(async () => {
      const made = await Promise.all(Array.from({ length: count }, (_, i) => node.share(pool.slice(i * PAGE, PAGE))));
      for (const { url } of made) await reader.copy(await reader.lookup(url), target);
      for (const share of made) await share.revoke();
    }),
  );
  await reader.close();
}

async function peers(_: FarbufNode, server: Server): Promise<void> {
  let nodes: FarbufNode[] = [];
  const closeAll = () => Promise.all(nodes.map((node) => node.close()));
  await grow('Peers that connect and write over tcp', 10, async (count) => {
    await closeAll();
    nodes = await Promise.all(Array.from({ length: count }, () => open({ plugins: [] })));
    return milliseconds(async () => {
      for (const node of nodes)
        await node.copy(await node.alloc(PAGE), await server.create(node, PAGE), { transport: 'tcp' });
    });
  });
  await sleep(9000); // until the server's idle threads have exited
  const before = server.cpuSeconds;
  const waited = await milliseconds(() => sleep(6000));
  const percent = (100 * (server.cpuSeconds - before)) / (waited / 1000);
  const memory = `${server.megabytes('VmRSS')} MB resident, ${server.megabytes('RssAnon')} MB of it private`;
  console.log(`Idle with ${nodes.length} peers: ${percent.toFixed(2)}% of a core, ${memory}`);
  await closeAll();
}

async function bytes(node: FarbufNode, server: Server): Promise<void> {
  const size = 64 * MIB;
  const lanes = await Promise.all(
    Array.from({ length: 4 }, async () => [await node.alloc(size), await server.create(node, size)] as const),
  );
  for (const total of [Number(gigabytes) / 10, Number(gigabytes)]) {
    const [theirs, ours] = [server.cpuSeconds, process.cpuUsage()];
    let left = Math.ceil((total * 1e9) / size);
    const time = await milliseconds(() =>
      Promise.all(
        lanes.map(async ([from, to]) => {
          while (left-- > 0) await node.copy(from, to, { transport: 'tcp' });
        }),
      ),
    );
    const { user, system } = process.cpuUsage(ours);
    const [sender, receiver] = [(user + system) / 1e6, server.cpuSeconds - theirs].map((it) => (it / total).toFixed(2));
    console.log(
      `${total} GB over tcp: ${(time / 1000).toFixed(1)} s, receiver's peak ${server.megabytes('VmHWM')} MB, ` +
        `CPU seconds per GB ${sender} sending and ${receiver} receiving`,
    );
  }
}

for (const work of [pages, shares, peers, bytes]) await withPair(farbuf, work, HOST_ONLY);
