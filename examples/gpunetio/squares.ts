// Usage: farbuf run squares.ts squares.ptx
// A GPU kernel computes squares and sends them to a second node. That node has only the verbs plugin.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { open } from 'farbuf';

const [blocks, threads] = [64, 256];
const count = blocks * threads;
const sender = await open({ plugins: ['verbs', 'linux-cuda-doca'] });
const receiver = await open({ plugins: ['verbs'] });

const inbox = await receiver.alloc(count * 4 + blocks * 8, { memory: 'host' });
const remote = await sender.lookup((await receiver.share(inbox, { access: 'write' })).url);

const gpu = sender.gpu('cuda:0');
const squares = (await gpu.load(readFileSync(process.argv[2]!))).kernel('squares');
const numbers = await sender.alloc(count * 4, { memory: 'cuda:0' });
const { transport } = await sender.channel(numbers, remote, (channel) =>
  gpu.launch(squares, { grid: blocks, block: threads, args: [channel, numbers] }),
);

const { buffer, byteOffset } = inbox.bytes();
assert.ok(new Uint32Array(buffer, byteOffset, count).every((square, index) => square === index * index));
assert.ok(new BigUint64Array(buffer, byteOffset + count * 4, blocks).every((signal) => signal === 1n));
console.log(`${count} squares and ${blocks} signals arrived by ${transport}`);

await Promise.all([sender.close(), receiver.close()]);
