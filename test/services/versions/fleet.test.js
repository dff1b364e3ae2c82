import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { assertSameBytes } from '../../support/pattern.js';
import { eventually, useNodes } from '../../support/peers.js';
import { useProxies } from '../../support/proxy.js';

const SIZE = 4 << 20;

const receivedOn = (pairs) => pairs.flatMap(({ received }) => received).reduce((sum, { length }) => sum + length, 0);

describe('a fleet of followers', () => {
  const [nodes, proxyTo] = [useNodes(), useProxies()];

  /** Starts a trainer, and a follower for each of `settings`. A proxy per follower counts that follower's traffic. */
  async function fleet(...settings) {
    const [trainer, weights] = [await nodes.node(), randomBytes(SIZE)];
    const tensors = { weights: trainer.wrap(weights) };
    await trainer.publish('w', tensors);
    const workers = [];
    for (const options of settings) {
      const [node, bytes] = [await nodes.node(options), Buffer.alloc(SIZE)];
      const { url, pairs } = await proxyTo(trainer.address);
      const follower = node.follow(`${url}/w`, { weights: node.wrap(bytes) }, { transport: 'tcp' });
      async function catchUp() {
        const update = await follower.next();
        await update.apply();
        assertSameBytes(bytes, weights);
        return update;
      }
      workers.push({ node, pairs, follower, catchUp });
    }
    const takeSent = () => {
      const pairs = workers.flatMap((worker) => worker.pairs);
      const sent = receivedOn(pairs);
      for (const pair of pairs) pair.received.length = 0;
      return sent;
    };
    const catchUpAll = () => Promise.all(workers.map(({ catchUp }) => catchUp()));
    return { weights, workers, takeSent, catchUpAll, publish: () => trainer.publish('w', tensors) };
  }

  it('costs the trainer one copy, of the whole and of a delta', async () => {
    const { weights, takeSent, catchUpAll, publish } = await fleet({}, {}, {}, {});
    await catchUpAll();
    assert.ok(takeSent() < 1.1 * SIZE);
    for (let at = 0; at < SIZE; at += 20) weights[at]++;
    await publish();
    const [{ wireBytes }] = await catchUpAll();
    assert.ok(wireBytes < SIZE / 5 && takeSent() < 1.1 * wireBytes);
  });

  it('passes pieces on as they arrive, and goes on from there when that follower ends', async () => {
    const { weights, workers, takeSent, publish } = await fleet({}, {}, {});
    const [first, ...others] = workers;
    await first.catchUp();
    await Promise.all(others.map(({ catchUp }) => catchUp()));
    const streams = first.pairs.slice(2);
    for (const pair of streams) {
      pair.received.length = 0;
      pair.received.push = function (chunk) {
        if (receivedOn(streams) > SIZE / 2) streams.forEach(({ hold }) => hold());
        return Array.prototype.push.call(this, chunk);
      };
    }
    weights.set(randomBytes(SIZE));
    await publish();
    const stuck = assert.rejects(first.follower.next());
    await eventually(() => assert.ok(receivedOn(streams) > SIZE / 2));

    takeSent();
    let copied = 0;
    for (const { node } of others) {
      const copy = node.copy.bind(node);
      node.copy = (from, ...rest) => copy(from, ...rest).finally(() => (copied += from.size));
    }
    const rest = Promise.all(others.map(({ catchUp }) => catchUp()));
    await eventually(() => assert.ok(copied >= SIZE / 2));
    await first.node.close();
    await rest;
    assert.ok(takeSent() < 0.9 * SIZE);
    await stuck;
  });

  it('does without followers that cannot be dialled, or were closed', async () => {
    const { workers } = await fleet({ listen: false }, {}, {});
    await workers[0].catchUp();
    await workers[1].catchUp();
    await workers[1].follower.close();
    await workers[2].catchUp();
  });
});
