// Usage: node test/plugins/verbs/on-gpu.js [GIB], in a built clone on a machine with a GPU. It needs no NIC.
// Leases pages of a GPU pool to another process, with real CUDA and the stand-in NIC. GIB is the pool's size in GiB.
import assert from 'node:assert/strict';
import { readdirSync, readlinkSync } from 'node:fs';
import { fabricEnv } from '../../stand-ins/doca/index.js';
import { useNodes } from '../../support/peers.js';

const PAGE = 32768;
const LEASES = 50;
const size = Number(process.argv[2] ?? 40) * 2 ** 30;

async function lease(scope, blocks, seed, page) {
  const pages = scope.pool.pages(page, blocks);
  await scope.store(scope.node, pages, scope.pattern(pages.size, seed));
  scope.leases.push(await scope.node.share(pages, { ttl: 600_000 }));
  return scope.leases.at(-1).url;
}

async function read(scope, url, seed) {
  const { node } = scope;
  scope.remote = await node.lookup(url);
  scope.local ??= await node.alloc(scope.remote.size, { memory: 'cuda:0' });
  const { path } = await node.copy(scope.remote, scope.local, { transport: 'verbs' });
  const same = scope.pattern(scope.remote.size, seed).equals(await scope.load(node, scope.local));
  return { same, ...path.registration.source };
}

function dmabufsOf({ child }) {
  const folder = `/proc/${child.pid}/fd`;
  return readdirSync(folder).filter((fd) => readlinkSync(`${folder}/${fd}`).includes('dmabuf')).length;
}

let stop;
const nodes = useNodes((ending) => (stop = ending));
const start = () => nodes.peer({ plugins: ['linux-cuda-doca', 'verbs'] }, { env: fabricEnv() });
try {
  const [owner, user] = await Promise.all([start(), start()]);
  const model = await owner.run(async (scope, bytes) => {
    Object.assign(scope, { pool: await scope.node.alloc(bytes, { memory: 'cuda:0' }), leases: [] });
    return scope.node.gpu('cuda:0').device.model;
  }, size);

  let last;
  for (let seed = 1; seed <= LEASES; seed++) {
    const blocks = Array.from({ length: 40 }, (_, at) => seed + at * Math.floor(size / PAGE / 40));
    last = await user.run(read, await owner.run(lease, blocks, seed, PAGE), seed);
    assert.deepEqual([last.same, last.noWindow], [true, undefined]);
  }
  const exported = dmabufsOf(owner);
  console.log(`${model}: ${LEASES} live leases, ${exported} dma-buf; by ${last.route} (${last.reason})`);
  assert.ok(exported <= 1);

  await owner.run(({ leases }) => leases.at(-1).revoke());
  const late = user.run(({ node, remote, local }) => node.copy(remote, local, { transport: 'verbs' }));
  await assert.rejects(late, { code: 'STALE' });
  await owner.run(({ pool }) => pool.free());
  assert.equal(dmabufsOf(owner), 0);
  console.log('A revoked lease is refused, and free() leaves no dma-buf');
} finally {
  await stop();
}
