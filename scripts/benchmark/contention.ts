// Usage: farbuf run scripts/benchmark/contention.ts FARBUF [cuda:0]
// Times copies that compete with a large copy, or with another process's GPU kernels. The latter needs PyTorch.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import type { FarbufNode } from 'farbuf';
import { GIB, KIB, MIB, milliseconds, percentile, Server, shuffled, withPair } from './rig.ts';

const [farbuf = 'farbuf', gpu] = process.argv.slice(2);

// Keeps the GPU busy with matrix products. For each line on its stdin, it prints how many products it has finished.
const BUSY_PROCESS = `
import select, sys, torch
a, count = torch.randn(4096, 4096, dtype=torch.bfloat16, device="cuda"), 0
while True:
    for _ in range(20): a @ a
    torch.cuda.synchronize()
    count += 20
    if select.select([sys.stdin], [], [], 0)[0]:
        if not sys.stdin.readline(): break
        print(count, flush=True)`;

async function smallBesideLarge(node: FarbufNode, server: Server, memory: string, transports: string[]): Promise<void> {
  const size = 4 * GIB;
  const [local, remote] = [await node.alloc(size + KIB, { memory }), await server.create(node, size + KIB, memory)];
  for (const transport of transports) {
    const large = () => node.copy(local.slice(0, size), remote.slice(0, size), { transport });
    const [from, to] = [local.slice(size, 8), remote.slice(size, 8)];
    await large();
    const times: number[] = [];
    const until = performance.now() + 2000;
    const repeat = async (work: () => Promise<unknown>) => {
      while (performance.now() < until) await work();
    };
    const small = async () => {
      times.push(await milliseconds(() => node.copy(from, to, { transport })));
      await sleep(1);
    };
    await Promise.all([repeat(large), repeat(small)]);
    const [p50, p99] = [0.5, 0.99].map((fraction) => Math.round(percentile(times, fraction) * 1000));
    console.log(`8 bytes beside 4 GiB, ${memory} over ${transport}: p50 ${p50} µs, p99 ${p99} µs`);
  }
}

async function busyGpu(node: FarbufNode, server: Server, memory: string): Promise<void> {
  const [size, page, pool] = [32 * MIB, 4 * KIB, 512 * MIB];
  const pages = (await node.alloc(pool, { memory })).pages(page, shuffled(pool / page).subarray(0, size / page));
  const destinations = [
    ['into cuda-host', await node.alloc(size, { memory: 'cuda-host' }), undefined],
    ['over tcp', await server.create(node, size), 'tcp'],
  ] as const;
  const paced = async ([, to, transport]: (typeof destinations)[number]) => {
    const times: number[] = [];
    while (times.length < 100) {
      const [time] = await Promise.all([milliseconds(() => node.copy(pages, to, { transport })), sleep(20)]);
      times.push(time);
    }
    return percentile(times, 0.5).toFixed(1);
  };
  const idle = [];
  for (const destination of destinations) idle.push(await paced(destination));

  const busy = spawn('python3', ['-c', BUSY_PROCESS], { stdio: ['pipe', 'pipe', 'inherit'] });
  const lines = createInterface(busy.stdout);
  const progress = async () => {
    busy.stdin.write('\n');
    return [Number((await once(lines, 'line'))[0]), performance.now()] as const;
  };
  const rateDuring = async <T>(work: () => Promise<T>) => {
    const [before, start] = await progress();
    const result = await work();
    const [after, end] = await progress();
    return [(after - before) / (end - start), result] as const;
  };
  await rateDuring(() => sleep(1500)); // Lets the GPU's clock rate settle.
  const [alone] = await rateDuring(() => sleep(2000));
  for (const destination of destinations) {
    const [rate, time] = await rateDuring(() => paced(destination));
    console.log(
      `32 MiB of 4 KiB pages every 20 ms ${destination[0]}: ${idle.shift()} ms idle, ${time} ms busy; ` +
        `the other process keeps ${Math.round((100 * rate) / alone)}%`,
    );
  }
  busy.stdin.end();
}

await withPair(farbuf, (node, server) => smallBesideLarge(node, server, 'host', ['tcp', 'shm']));
if (gpu) {
  await withPair(farbuf, (node, server) => smallBesideLarge(node, server, gpu, ['tcp', 'cuda-ipc']));
  await withPair(farbuf, (node, server) => busyGpu(node, server, gpu));
}
