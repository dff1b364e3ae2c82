import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { assertSameBytes } from '../../support/pattern.js';
import { useNodes } from '../../support/peers.js';

const SHAPES = { rows: [64, 500], columns: [300, 101], cube: [5, 7, 9], norm: [33], elsewhere: [4000] };
const BOXES = {
  rows: { offsets: [32, 0], shape: [32, 500] },
  columns: { offsets: [0, 50], shape: [300, 51] },
  cube: { offsets: [1, 2, 3], shape: [3, 3, 5] },
  norm: { shape: [33] },
};

const bytesIn = (shape) => shape.reduce((a, b) => a * b, 2);
const mapValues = (object, change) =>
  Object.fromEntries(Object.entries(object).map(([name, value]) => [name, change(value, name)]));

/** Extracts a sub-array of 16-bit values one value at a time, as a reference for the slicing under test. */
function boxOf(bytes, whole, { shape, offsets = [0] }) {
  const picked = Buffer.alloc(bytesIn(shape));
  for (let index = 0; index < picked.length / 2; index++) {
    let [rest, from, stride] = [index, 0, 1];
    for (let axis = shape.length - 1; axis >= 0; stride *= whole[axis--]) {
      from += ((rest % shape[axis]) + offsets[axis]) * stride;
      rest = Math.floor(rest / shape[axis]);
    }
    picked.writeUInt16LE(bytes.readUInt16LE(2 * from), 2 * index);
  }
  return picked;
}

describe("a rank's slices of a version", () => {
  const nodes = useNodes();

  async function pair() {
    const [trainer, rank] = [await nodes.node(), await nodes.node()];
    const published = mapValues(SHAPES, (shape) => randomBytes(bytesIn(shape)));
    const tensors = mapValues(SHAPES, (shape, name) => ({ view: trainer.wrap(published[name]), shape }));
    const { url } = await trainer.publish('w', tensors);
    const follow = (boxes, options) => {
      const held = mapValues(boxes, ({ shape }) => Buffer.alloc(bytesIn(shape)));
      const own = mapValues(boxes, (box, name) => ({ view: rank.wrap(held[name]), ...box }));
      return { held, follower: rank.follow(url, own, { transport: 'tcp', ...options }) };
    };
    return { published, publish: () => trainer.publish('w', tensors), follow };
  }

  it('are all that moves, whole and then as deltas', async () => {
    const { published, publish, follow } = await pair();
    const { held, follower } = follow(BOXES, { partial: true });
    async function catchUp() {
      const update = await follower.next();
      await update.apply();
      for (const [name, box] of Object.entries(BOXES))
        assertSameBytes(held[name], boxOf(published[name], SHAPES[name], box));
      return update;
    }
    const { bytes, wireBytes } = await catchUp();
    assert.equal(bytes, Buffer.concat(Object.values(held)).length);
    assert.ok(wireBytes < bytes + 32);

    for (const tensor of Object.values(published)) for (let at = 0; at < tensor.length; at += 202) tensor[at]++;
    published.elsewhere.set(randomBytes(8000));
    published.rows.set(randomBytes(32 * 1000));
    await publish();
    assert.ok((await catchUp()).wireBytes < bytes / 45);
  });

  it('must lie inside their tensors, and leave none out unless that is asked for', async () => {
    const { follow } = await pair();
    await assert.rejects(follow(BOXES).follower.next(), /elsewhere is missing/);
    for (const offsets of [[33, 0], [0], [0, 0, 0]]) {
      const { follower } = follow({ rows: { offsets, shape: [32, 500] } }, { partial: true });
      await assert.rejects(follower.next(), /rows is published as \[64, 500\], and here is \[32, 500\] at \[/);
    }
    assert.throws(() => follow({ rows: { offsets: [-1, 0], shape: [1, 1] } }), { code: 'INVALID' });
  });
});
