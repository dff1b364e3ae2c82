import assert from 'node:assert/strict';
import { randomInt } from 'node:crypto';
import { assertSameBytes, pattern } from '../../support/pattern.js';
import { bytesOn, shareOn } from '../../support/peers.js';
import { describeCuda, KiB, MiB, useGpuPeers, useTrace } from './gpu-peers.js';

// The tensor's size: one full 4 MiB delta chunk, and a short one that ends partway through a 1 KiB tile of GPU work.
const SIZE = 4 * MiB + 70 * KiB + 22;

/** Imitates a training step. Changes scattered values, every value near the 4 MiB boundary, and the last value. */
function train(bytes) {
  const change = (at) => bytes.writeUInt16LE((bytes.readUInt16LE(at) + (1 << randomInt(16))) & 0xffff, at);
  for (let at = 0; at < 3 * MiB; at += 2 * randomInt(1, 1 << randomInt(1, 17))) change(at);
  for (let at = 4 * MiB - 3 * KiB; at < 4 * MiB + 3 * KiB; at += 2) change(at);
  change(SIZE - 2);
}

describeCuda('versions of GPU tensors', () => {
  const [gpuPeer, trace] = [useGpuPeers(), useTrace()];

  async function holder(standInSettings, seed) {
    const peer = await gpuPeer(standInSettings);
    await shareOn(peer, 'weights', SIZE, { memory: 'cuda:0', seed });
    return peer;
  }

  const publish = (peer, bytes, name, options) =>
    peer.run(
      async ({ node, weights, store }, ...[given, as, how]) => {
        await store(node, weights, given);
        return (await node.publish(as, { weights: { view: weights, shape: [weights.size / 2] } }, how)).url;
      },
      bytes,
      name,
      options,
    );
  const follow = (peer, url, options) =>
    peer.run(
      ({ node, weights, followers }, ...given) => void followers.push(node.follow(given[0], { weights }, given[1])),
      url,
      options,
    );
  const catchUp = (peer, index) =>
    peer.run(async ({ node, followers, weights, store }, at) => {
      const update = await followers[at].next();
      await store(node, weights.slice(1000, 4), Buffer.from('harm'));
      await update.apply();
      return update.wireBytes;
    }, index);

  it("have the host's deltas, made and applied by kernels", async () => {
    const [trainer, worker, bytes] = [await holder(trace.settings), await holder(trace.settings, 1), pattern(SIZE)];
    const routes = [
      ['cuda:0', undefined],
      ['cuda:0', 'host'],
      ['host', undefined],
    ];
    const publishAll = async () => ({
      'cuda:0': await publish(trainer, bytes, 'gpu', {}),
      host: await publish(trainer, bytes, 'host', { memory: 'host' }),
    });
    const urls = await publishAll();
    await worker.run((scope) => void (scope.followers = []));
    for (const [index, [from, memory]] of routes.entries()) {
      await follow(worker, urls[from], { memory });
      assert.equal(await catchUp(worker, index), 0);
    }

    train(bytes);
    await publishAll();
    const sizes = new Set();
    for (const index of routes.keys()) {
      sizes.add(await catchUp(worker, index));
      assertSameBytes(await bytesOn(worker, 'weights'), bytes);
    }
    assert.ok(sizes.size === 1 && [...sizes][0] < SIZE / 45, `${[...sizes]} bytes`);
    const kernels = trace.take().flatMap((line) => /delta_\w+/.exec(line) ?? []);
    assert.deepEqual(kernels.toSorted(), ['delta_apply', 'delta_apply', 'delta_measure', 'delta_place', 'delta_write']);
  });

  it('are kept in host memory where the GPU has no room, unless that GPU was asked for', async () => {
    const small = { FAKE_CUDA_MEMORY: String(16 * MiB) };
    const [trainer, worker, bytes] = [await holder(small), await holder(), pattern(SIZE, 2)];
    await assert.rejects(publish(trainer, bytes, 'w', { memory: 'cuda:0' }), { code: 'OUT_OF_MEMORY' });
    await assert.rejects(publish(trainer, bytes, 'w', { memory: 'cuda-host' }), { code: 'INVALID' });
    const url = await publish(trainer, bytes, 'w', {});

    const slice = await worker.run(async (scope, given) => {
      const view = scope.weights.slice(0, 2002);
      scope.followers = [scope.node.follow(given, { weights: { view, shape: [1001], offsets: [7] } })];
      await (await scope.followers[0].next()).apply();
      return scope.load(scope.node, view);
    }, url);
    assertSameBytes(slice, bytes.subarray(14, 2016));
  });

  it('have the checksums of the host, at any alignment', async () => {
    const peer = await holder(undefined, 3);
    const answers = await peer.run(async ({ node, weights, load }) => {
      const host = node.wrap(await load(node, weights));
      const same = (offset, other) => node.equal(weights.slice(offset, 200_000), host.slice(other, 200_000));
      return [await same(0, 0), await same(4, 4), await same(2, 2), await same(0, 4)];
    });
    assert.deepEqual(answers, [true, true, true, false]);
  });
});
