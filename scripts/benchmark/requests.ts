// Usage: farbuf run scripts/benchmark/requests.ts FARBUF [MEMORY]
// Times two workloads alternately: the same copy repeated, and copies that vary in their pages, sizes or options.
import { layers, type FarbufNode, type View } from 'farbuf';
import { KIB, percentile, shuffled, withPair } from './rig.ts';

const [farbuf = 'farbuf', memory = 'host'] = process.argv.slice(2);
const LAYERS = 32;

const split = (whole: View) =>
  Array.from({ length: LAYERS }, (_, n) => whole.slice((n * whole.size) / LAYERS, whole.size / LAYERS));
const below = (limit: number) => Math.floor(Math.random() * limit);

/** Returns each case's median time in microseconds. A case does untimed setup, then returns the function to time. */
async function medians(count: number, ...cases: (() => () => Promise<unknown>)[]): Promise<number[]> {
  const times = cases.map((): number[] => []);
  for (let round = 0; round < 11; round++) {
    for (const [index, draw] of cases.entries()) {
      for (const work of Array.from({ length: count }, draw)) {
        const start = performance.now();
        await work();
        if (round > 0) times[index]?.push(1000 * (performance.now() - start));
      }
    }
  }
  return times.map((each) => percentile(each, 0.5));
}

function compare(what: string, [ours = 0, plain = 0]: number[]): void {
  console.log(`${what}: ${ours.toFixed(1)} µs against ${plain.toFixed(1)} µs, ${(ours / plain).toFixed(2)}×`);
}

async function smallCopies(node: FarbufNode, create: (size: number) => Promise<View>): Promise<void> {
  const [local, remote, other] = [
    await node.alloc(LAYERS * 1024 * KIB),
    await create(LAYERS * 1024 * KIB),
    await create(64 * KIB),
  ];
  const [ours, theirs] = [layers(split(local)), layers(split(remote))];
  const repeated = (size: number) => {
    const [from, to] = [remote.slice(0, size), local.slice(0, size)];
    return () => () => node.copy(from, to);
  };
  const request = () => {
    const [from, to] = [[below(256)], [below(256)]];
    return () => node.copy(theirs.pages(4 * KIB, from), ours.pages(4 * KIB, to), { notify: 'request', timeout: 5000 });
  };
  compare(
    '32 layers × a fresh 4 KiB page, against one repeated copy',
    await medians(500, request, repeated(128 * KIB)),
  );

  const varied = () => {
    const size = 1 + below(8 * KIB);
    const [here, there] = [local.slice(below(KIB), size), (below(2) ? remote : other).slice(below(KIB), size)];
    const options = [{}, { timeout: 5000 }, { transport: 'shm' }, { signal: new AbortController().signal }][below(4)];
    return below(2) ? () => node.copy(here, there, options) : () => node.copy(there, here, options);
  };
  compare('copies that differ, against identical ones', await medians(2000, varied, repeated(4 * KIB)));

  const [from, to] = [local.slice(0, 8), remote.slice(0, 8)];
  console.log(`8 bytes: ${(await medians(2000, () => () => node.copy(from, to)))[0]?.toFixed(1)} µs`);

  let copies = 0;
  const until = performance.now() + 2000;
  const lane = async (_: unknown, index: number) => {
    const [page, place] = [local.slice(index * 4 * KIB, 4 * KIB), remote.slice(index * 4 * KIB, 4 * KIB)];
    for (; performance.now() < until; copies++) await node.copy(page, place);
  };
  await Promise.all(Array.from({ length: 256 }, lane));
  console.log(`4 KiB copies, 256 in flight: ${Math.round(copies / 2)} a second`);
}

/** Uses the pool size and pauses of python/benchmarks/one_request.py, which times a bare GPU kernel for comparison. */
async function gpuRequests(node: FarbufNode, create: (size: number) => Promise<View>): Promise<void> {
  const [blocks, block] = [2048, 64 * KIB];
  const ours = layers(split(await node.alloc(LAYERS * blocks * block, { memory })));
  const theirs = layers(split(await create(ours.size)));
  for (const tokens of [16, 1024, 8192]) {
    const times: number[] = [];
    while (times.length < 41) {
      const [from, to] = [shuffled(blocks).subarray(0, tokens / 16), shuffled(blocks).subarray(0, tokens / 16)];
      await new Promise((resolve) => setTimeout(resolve, 5));
      const start = performance.now();
      await node.copy(theirs.pages(block, from), ours.pages(block, to), { notify: 'request', timeout: 5000 });
      times.push(performance.now() - start);
    }
    console.log(`${tokens} tokens: ${percentile(times.slice(1), 0.5).toFixed(3)} ms`);
  }
}

await withPair(farbuf, (node, server) =>
  (memory === 'host' ? smallCopies : gpuRequests)(node, (size) => server.create(node, size, memory)),
);
