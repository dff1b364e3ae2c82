// The trainer or a follower in fleet.mjs. Prints a line of JSON for each version that it publishes or applies.
import { randomFillSync } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { crc32 } from 'node:zlib';
import { open } from 'farbuf';

const [name, percent] = process.argv.slice(-2);
const [node, bytes] = [await open({ target: name, serve: true }), readFileSync('weights')];
const tensors = { weights: node.wrap(bytes) };
const report = (facts) => console.log(JSON.stringify({ time: Date.now(), ...facts, hash: crc32(bytes) }));

function train() {
  if (percent === '100') return void randomFillSync(bytes);
  const values = new Uint16Array(bytes.buffer, bytes.byteOffset, bytes.length / 2);
  for (let at = 0; at < values.length; at += 1 + Math.floor(Math.random() * (200 / percent - 1))) values[at]++;
}

async function publish() {
  writeFileSync('weights', bytes); // Followers that start later load their initial weights from this file.
  await node.publish('policy', tensors);
  report();
}

if (name === 'trainer') {
  process.on('SIGUSR2', () => (train(), publish()));
  await publish();
} else {
  for (const follower = node.follow('far://trainer/policy', tensors); ;) {
    const update = await follower.next();
    await update.apply();
    report({ wireBytes: update.wireBytes });
  }
}
