import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { eventually, useNodes } from '../support/peers.js';
import { useProxies } from '../support/proxy.js';

describe("a notification that follows a copy's on another link", () => {
  const nodes = useNodes();
  const startProxy = useProxies();

  const senders = {
    alone: ({ node, url }) => node.notify(url, 'second'),
    'with a copy': ({ node, local, remote }) => node.copy(local, remote, { transport: 'shm', notify: 'second' }),
  };
  for (const [how, sendSecond] of Object.entries(senders)) {
    it(`arrives after it, when sent ${how}`, async () => {
      const { node, peer, proxy, remote, local } = await nodes.pair(8, { there: { plugins: [] }, through: startProxy });
      const { url, pairs } = proxy;
      for (const transport of ['shm', 'tcp', 'shm']) await node.copy(local, remote, { transport });

      // The proxy delays the first notification until more bytes follow it on the same connection.
      for (const pair of pairs) {
        const kept = [];
        pair.tamper = (chunk) => {
          kept.push(chunk);
          return Buffer.concat(chunk.includes('first') ? [] : kept.splice(0));
        };
      }
      await node.copy(local, remote, { transport: 'tcp', notify: 'first' });
      const second = sendSecond({ node, url, local, remote });
      // Give the second notification time to overtake the first. A slow machine cannot cause a false failure here.
      await sleep(100);
      await node.copy(local, remote, { transport: 'tcp' });
      await second;
      const received = () => peer.run((scope) => scope.notifications.map(({ data }) => String(data)));
      await eventually(async () => assert.equal((await received()).length, 2));
      assert.deepEqual(await received(), ['first', 'second']);
    });
  }
});
