import assert from 'node:assert/strict';

/** Bytes that depend on their position and on the seed, so that a shifted or stale copy shows. */
export function pattern(size, seed = 1) {
  const words = new Uint32Array(Math.ceil(size / 4));
  for (let i = 0; i < words.length; i++) {
    const mixed = Math.imul(i + 1 + Math.imul(seed, 0x85ebca6b), 0x9e3779b1);
    words[i] = (mixed ^ (mixed >>> 15)) | 0x01010101;
  }
  return Buffer.from(words.buffer, 0, size);
}

export function assertSameBytes(actual, expected) {
  assert.equal(actual.length, expected.length, 'the sizes differ');
  if (Buffer.compare(actual, expected) !== 0)
    assert.fail(`byte ${actual.findIndex((byte, i) => byte !== expected[i])} differs`);
}

/** Copies `bytes` into a view, in any kind of memory. */
export async function store(node, view, bytes) {
  const host = node.wrap(bytes);
  await node.copy(host, view);
  await host.free();
}

/** Reads a view's bytes, from any kind of memory. */
export async function load(node, view) {
  const bytes = Buffer.alloc(view.size);
  const host = node.wrap(bytes);
  await node.copy(view, host);
  await host.free();
  return bytes;
}
