import assert from 'node:assert/strict';
import { assertSameBytes, pattern } from '../support/pattern.js';
import { bytesOn, eventually, shareOn, useNodes } from '../support/peers.js';
import { BOTH_WAYS, current, describeWithRelease, released } from './release.js';

const SIZE = (9 << 20) + 5;
const PAGE = 4096;

describeWithRelease('released and current nodes', () => {
  const nodes = useNodes(after);
  const pairs = new Map();
  let count = 0;
  const freshName = () => `name-${count++}`;

  before(async () => {
    for (const build of [released, current]) {
      const start = () => nodes.peer({ plugins: [] }, { program: build.path('test/support/peer-process.js') });
      pairs.set(build, await Promise.all([start(), start()]));
    }
  });

  const notificationsOf = (peer, name) =>
    peer.run(({ notifications }, it) => notifications.filter((each) => each.name === it), name);

  for (const [callers, owners] of BOTH_WAYS) {
    describe(`a ${callers.name} node that calls a ${owners.name} one`, () => {
      let caller, sibling, owner, otherOwner;
      before(() => {
        [caller, sibling] = pairs.get(callers);
        [owner, otherOwner] = pairs.get(owners);
      });

      /** Copies between a share and a new region that holds `pattern(size, 2)`, and gives that region's bytes. */
      const copy = (op, url, size, options, { mine, theirs } = {}) =>
        caller.run(
          async ({ node, ...scope }, it) => {
            const [region, remote] = [await node.alloc(it.size || 1), await node.lookup(it.url)];
            region.bytes().set(scope.pattern(it.size, 2));
            const sides = it.mine
              ? [region.pages(it.page, it.mine), remote.pages(it.page, it.theirs)]
              : [region.slice(0, it.size), remote.slice(0, it.size)];
            const receipt = await node.copy(...(it.op === 'write' ? sides : sides.toReversed()), it.options);
            const bytes = Buffer.from(region.bytes(0, it.size));
            await region.free();
            return { transport: receipt.path.transport, moved: receipt.bytes, bytes };
          },
          { op, url, size, options, mine, theirs, page: PAGE },
        );

      it('takes shm by itself', async () => {
        const url = await shareOn(owner, freshName(), 64);
        assert.equal((await copy('write', url, 64, {})).transport, 'shm');
      });

      for (const transport of ['shm', 'tcp', 'tls']) {
        for (const size of [0, 100, SIZE]) {
          it(`reads and writes ${size} bytes over ${transport}, with verify and notify`, async () => {
            const name = freshName();
            const url = await shareOn(owner, name, size + 1, { seed: 1 });
            const read = await copy('read', url, size, { transport, verify: true, notify: 'read' });
            assertSameBytes(read.bytes, pattern(size, 1));
            const written = await copy('write', url, size, { transport, verify: true, notify: 'written' });
            assertSameBytes(
              await bytesOn(owner, name),
              Buffer.concat([pattern(size, 2), pattern(size + 1, 1).subarray(size)]),
            );
            for (const receipt of [read, written])
              assert.deepEqual([receipt.transport, receipt.moved], [transport, size]);
            const expected = ['read', 'written'].map((text) => ({ peer: caller.name, name, data: Buffer.from(text) }));
            await eventually(async () => assert.deepEqual(await notificationsOf(owner, name), expected));
          });
        }

        it(`reads and writes pages over ${transport}`, async () => {
          const [name, size, pages] = [freshName(), 8 * PAGE, { mine: [5, 0, 3], theirs: [1, 7, 2] }];
          const url = await shareOn(owner, name, size, { seed: 1 });
          const moved = (from, sources, to, targets) => {
            sources.forEach((page, i) => from.copy(to, targets[i] * PAGE, page * PAGE, (page + 1) * PAGE));
            return to;
          };
          const { bytes } = await copy('read', url, size, { transport }, pages);
          assertSameBytes(bytes, moved(pattern(size, 1), pages.theirs, pattern(size, 2), pages.mine));
          await copy('write', url, size, { transport }, pages);
          assertSameBytes(
            await bytesOn(owner, name),
            moved(pattern(size, 2), pages.mine, pattern(size, 1), pages.theirs),
          );
        });

        it(`uses a lease over ${transport} until it is revoked`, async () => {
          const url = await owner.run(async (scope, page) => {
            const region = await scope.node.alloc(4 * page);
            region.bytes().set(scope.pattern(4 * page, 3));
            const parts = [region.pages(page, [3, 1]), region.slice(0, 10)];
            return (scope.lease = await scope.node.share(parts, { ttl: 600_000, meta: { tokens: 16 } })).url;
          }, PAGE);
          const meta = await caller.run(async (scope, it) => (scope.leased = await scope.node.lookup(it)).meta, url);
          assert.deepEqual(meta, { tokens: 16 });
          const read = () =>
            caller.run(async ({ node, leased }, it) => {
              const region = await node.alloc(leased.parts[0].size);
              await node.copy(leased.parts[0], region, { transport: it });
              return Buffer.from(region.bytes());
            }, transport);
          const pageOf = (index) => pattern(4 * PAGE, 3).subarray(index * PAGE, (index + 1) * PAGE);
          assertSameBytes(await read(), Buffer.concat([pageOf(3), pageOf(1)]));
          await owner.run((scope) => scope.lease.revoke());
          await assert.rejects(read(), { code: 'STALE' });
        });

        it(`has two peers of either version copy to each other over ${transport}`, async () => {
          for (const [source, destination] of [
            [owner, sibling],
            [sibling, owner],
            [owner, otherOwner],
          ]) {
            const name = freshName();
            const urls = [await shareOn(source, name, SIZE, { seed: count }), await shareOn(destination, name, SIZE)];
            const taken = await caller.run(
              async ({ node }, [from, to], options) =>
                (await node.copy(await node.lookup(from), await node.lookup(to), options)).path.transport,
              urls,
              { transport, verify: true, notify: 'relayed' },
            );
            assert.equal(taken, transport);
            assertSameBytes(await bytesOn(destination, name), pattern(SIZE, count));
            await eventually(async () => assert.equal((await notificationsOf(destination, name)).length, 1));
          }
        });
      }

      it('finds a lease gone once it has run out', async () => {
        const url = await shareOn(owner, freshName(), 64, { ttl: 1 });
        await eventually(() => assert.rejects(copy('read', url, 64, {}), { code: 'NOT_FOUND' }));
      });

      it('is refused a write to a share that is only for reading', async () => {
        const url = await shareOn(owner, freshName(), 64, { access: 'read' });
        await assert.rejects(copy('write', url, 64, {}), { code: 'DENIED' });
      });

      it('sends a message', async () => {
        const text = freshName();
        await caller.run(({ node }, url, it) => node.notify(url, it), owner.url, text);
        await eventually(async () => {
          const { peer, data } = (await notificationsOf(owner, undefined)).at(-1);
          assert.deepEqual([peer, String(data)], [caller.name, text]);
        });
      });

      it('creates, commits, replaces, discards, lists and removes', async () => {
        const name = freshName();
        const url = `${owner.url}/${name}`;
        const list = () => caller.run(({ node }, it) => node.list(it), url);
        const put = (seed, ending) =>
          caller.run(
            async ({ node, ...scope }, it) => {
              const draft = await node.create(it.url, 1000, { meta: { seed: it.seed } });
              await scope.store(node, draft, scope.pattern(1000, it.seed));
              await draft[it.ending]();
            },
            { url, seed, ending },
          );
        await put(4, 'commit');
        await put(5, 'commit');
        await put(6, 'discard');
        assertSameBytes((await copy('read', url, 1000, {})).bytes, pattern(1000, 5));
        assert.deepEqual(await caller.run(async ({ node }, it) => (await node.lookup(it)).meta, url), { seed: 5 });
        const [{ size, memory, removable }, ...others] = await list();
        assert.deepEqual([size, memory, removable, others], [1000, 'host', true, []]);
        await caller.run(({ node }, it) => node.remove(it), url);
        assert.deepEqual(await list(), []);
      });

      it('broadcasts through nodes of both versions in turn', async () => {
        const [name, chain] = [freshName(), [owner, sibling, otherOwner]];
        const { delivered, failed } = await caller.run(
          async ({ node, ...scope }, url, size) => {
            const receipt = await node.broadcast(node.wrap(scope.pattern(size, 7)), url);
            return { delivered: receipt.delivered.length, failed: receipt.failed.map(({ error }) => error.message) };
          },
          `far://${chain.map(({ address }) => address).join(',')}/${name}`,
          SIZE,
        );
        assert.deepEqual([delivered, failed], [3, []]);
        for (const { url } of chain)
          assertSameBytes((await copy('read', `${url}/${name}`, SIZE, {})).bytes, pattern(SIZE, 7));
      });

      it('asks for its status, description and room', async () => {
        const [status, description, room] = await caller.run(
          ({ node }, url) => Promise.all([node.status(url), node.describe(url), node.room(url)]),
          owner.url,
        );
        const own = await owner.run(({ node }) => node.status());
        assert.deepEqual([status.version, status.shares], [own.version, own.shares]);
        assert.deepEqual([description.name, description.sameHost], [owner.name, true]);
        assert.ok(room.memory === 'host' && room.bytes > 0);
      });
    });
  }
});
