import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { assertSameBytes, load, pattern, store } from '../support/pattern.js';
import { bytesOn, eventually, shareOn, useNodes } from '../support/peers.js';
import { useProxies } from '../support/proxy.js';
import { slowMemory } from '../support/slow-memory.js';
import { withTimeouts } from '../support/timing.js';

const MiB = 1 << 20;

describe('a slow peer or stream', () => {
  const nodes = useNodes();
  const proxyTo = useProxies();

  for (const op of ['write', 'read']) {
    it(`times out the ${op} that it holds up, while other copies keep the link busy`, async () => {
      const { node, peer, proxy, remote, local } = await nodes.pair(100_000, {
        here: { streams: 2 },
        through: proxyTo,
      });
      const copy = () => node.copy(...(op === 'write' ? [local, remote] : [remote, local]), { transport: 'tcp' });
      await copy();
      proxy.pairs.at(-1).hold();
      const failures = [];
      await withTimeouts(remote, { stall: 1000, fence: 200 }, () =>
        eventually(async () => {
          copy().catch(({ code, peer: name }) => failures.push(`${code} ${name}`));
          await sleep(50);
          assert.ok(failures.includes(`TIMEOUT ${peer.name}`));
        }),
      );
    });

    it(`keeps no staging buffer from other peers while its ${op} stands still, and then completes it`, async () => {
      const SIZE = 80 * MiB;
      const patient = { streams: 20, timeouts: { stall: 120_000 } };
      let staged = 0;
      const memory = slowMemory({ beforeRead: () => void staged++, beforeWrite: () => void staged++ });
      const [owner, slow, other] = await Promise.all([
        nodes.node({ ...patient, plugins: [memory] }),
        nodes.node(patient),
        nodes.peer(),
      ]);
      const [region, local] = [await owner.alloc(SIZE, { memory: 'slow' }), await slow.alloc(SIZE)];
      await store(op === 'write' ? slow : owner, op === 'write' ? local : region, pattern(SIZE));
      await owner.share(region, { name: 'kv', access: 'write' });
      const proxy = await proxyTo(owner.address);
      const remote = await slow.lookup(`${proxy.url}/kv`);
      await slow.copy(remote.slice(0, 0), local.slice(0, 0), { transport: 'tcp' });

      // Stall each stream in mid-frame. A write stalls after its first chunk, and a read stalls once the sockets fill.
      const streams = proxy.pairs.slice(-20);
      let stopped = 0;
      const stopOnce = (stream) => (chunk) => {
        stream.tamper = (later) => later;
        stream.hold();
        stopped++;
        return chunk;
      };
      for (const stream of streams) {
        if (op === 'write') stream.tamper = stopOnce(stream);
        else stream.hold();
      }
      staged = 0;
      const ends = op === 'write' ? [local, remote] : [remote, local];
      // Send many more frames than there are streams, since socket buffers may absorb several before a stream stalls.
      const standing = Promise.all([1, 2, 3].map(() => slow.copy(...ends, { transport: 'tcp' })));
      await eventually(() => assert.ok((op === 'write' ? stopped : staged) >= 16));
      await sleep(500);

      const theirs = await owner.lookup(await shareOn(other, 'small', 1000, { seed: 2 }));
      const ours = await owner.alloc(1000, { memory: 'slow' });
      await owner.copy(theirs, ours, { transport: 'tcp', timeout: 20_000 });
      await owner.copy(ours, theirs, { transport: 'tcp', timeout: 20_000 });
      assertSameBytes(await bytesOn(other, 'small'), pattern(1000, 2));

      for (const { release } of streams) release();
      await standing;
      assertSameBytes(op === 'write' ? await load(owner, region) : local.bytes(), pattern(SIZE));
    });
  }

  it('is reached again at once, though every link failed to open while it was frozen', async () => {
    const { node, peer, remote } = await nodes.pair(10, { here: { log: 'silent' } });
    const unmappable = node.wrap(pattern(10));
    await peer.freeze();
    await assert.rejects(
      withTimeouts(remote, { stall: 300 }, () => node.copy(unmappable, remote)),
      { code: 'NO_PATH', message: /tcp: it failed.*tls: it failed/ },
    );
    peer.thaw();
    await node.copy(unmappable, remote);
    assertSameBytes(await bytesOn(peer, 'kv'), pattern(10));
  });
});
