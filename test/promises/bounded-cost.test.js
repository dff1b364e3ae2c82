import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { native } from '../../dist/core/native/bindings.js';
import { describeOnLinux } from '../support/linux.js';
import { eventually, shareOn, useNodes } from '../support/peers.js';
import { slowMemory } from '../support/slow-memory.js';

describeOnLinux('bounded cost', () => {
  const nodes = useNodes();

  it('stages any number of copies through a fixed pool', async () => {
    const buffers = new Set();
    const beforeWrite = (host) => buffers.add(native().addressOf(host)) && sleep(1);
    const here = { plugins: [slowMemory({ beforeWrite })], streams: 32 };
    const { node, remote, local } = await nodes.pair(32 << 20, { here, memory: 'slow' });
    await Promise.all(Array.from({ length: 12 }, () => node.copy(remote, local, { transport: 'tcp' })));
    assert.ok(buffers.size > 1 && buffers.size <= 16, `${buffers.size} staging buffers`);
  });

  it("checks a peer's request before it allocates", async () => {
    const [node, peer] = await Promise.all([nodes.node(), nodes.peer({ limits: { memory: '1MiB' } })]);
    await assert.rejects(node.create(`${peer.url}/huge`, '1TiB'), { code: 'LIMIT', message: /limits\.memory/ });
    const results = await Promise.allSettled(
      ['a', 'b', 'c'].map((name) => node.create(`${peer.url}/${name}`, '400KiB')),
    );
    assert.deepEqual(
      results.map(({ reason }) => reason?.code),
      [undefined, undefined, 'LIMIT'],
    );
    await results[0].value.discard();
    await node.create(`${peer.url}/c`, '400KiB');
  });

  it('keeps no descriptor or mapping of peers that have gone', async () => {
    const peer = await nodes.peer();
    const url = await shareOn(peer, 'kv', 1 << 20);
    const holdings = () => ({
      descriptors: readdirSync(`/proc/${peer.child.pid}/fd`).length,
      mappings: readFileSync(`/proc/${peer.child.pid}/maps`, 'utf8').split('memfd:farbuf').length,
    });
    const visit = async () => {
      const node = await nodes.node();
      const [remote, local] = [await node.lookup(url), await node.alloc(1 << 20)];
      for (const transport of ['shm', 'tcp', 'tls']) await node.copy(local, remote, { transport });
      await node.create(`${peer.url}/draft`, 1 << 20);
      await node.close();
    };
    const before = holdings();
    for (let i = 0; i < 10; i++) await visit();
    // Node.js keeps a spare descriptor or two once it has accepted a connection.
    await eventually(() => {
      const after = holdings();
      assert.ok(after.descriptors <= before.descriptors + 2, JSON.stringify([before, after]));
      assert.equal(after.mappings, before.mappings);
    });
  });
});
