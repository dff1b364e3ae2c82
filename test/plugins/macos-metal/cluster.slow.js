import assert from 'node:assert/strict';
import { describeOnStandIns, useMacs } from '../../stand-ins/apple/index.js';
import { cudaStandInEnv } from '../../stand-ins/cuda/index.js';
import { assertSameBytes, pattern } from '../../support/pattern.js';
import { bytesOn, shareOn } from '../../support/peers.js';
import { meshMac } from './cabled.js';

describeOnStandIns('clusters of stand-in Macs', () => {
  const macs = useMacs();

  it('exchanges pages with a CUDA node both ways over tcp', async () => {
    const [page, count] = [32768, 256];
    const mac = await macs.mac({ env: { FAKE_RDMA_PORTS: 'rdma_en2 127.0.1.1 127.0.1.2' } });
    const cuda = await macs.peer({ plugins: ['linux-cuda-doca'] }, { env: cudaStandInEnv() });
    const ends = [
      [mac, 'metal', 1],
      [cuda, 'cuda:0', 2],
    ];
    const urls = await Promise.all(
      ends.map(([peer, memory, seed]) => shareOn(peer, 'kv', page * count, { memory, seed })),
    );
    const models = ends.map(([, , seed]) => Buffer.from(pattern(page * count, seed)));

    let turn = 0;
    for (const here of [0, 1]) {
      for (const writing of [true, false]) {
        const pick = (step) => Array.from({ length: 100 }, (_, i) => (i * step + turn * 11) % count);
        const [from, to] = [pick(7), pick(13)];
        turn++;
        const path = await ends[here][0].run(
          async ({ node, kv }, it) => {
            const remote = await node.lookup(it.url);
            const [source, destination] = it.writing ? [kv, remote] : [remote, kv];
            const options = { transport: 'tcp', verify: true };
            return (await node.copy(source.pages(it.page, it.from), destination.pages(it.page, it.to), options)).path;
          },
          { url: urls[1 - here], writing, page, from, to },
        );
        assert.equal(path.hostCopies, 1, 'only the CUDA end stages');
        const source = writing ? here : 1 - here;
        from.forEach((index, i) =>
          models[source].copy(models[1 - source], to[i] * page, index * page, (index + 1) * page),
        );
        for (const end of [0, 1]) assertSameBytes(await bytesOn(ends[end][0], 'kv'), models[end]);
      }
    }
  });

  it('shares 723 tensors in a full mesh of four, with two queue pairs to a port', async () => {
    // Link-local addresses, so that the subnets give no hint of which ports are cabled together.
    const address = (mac, toward) => `169.254.${(mac * 67 + toward * 29) % 251}.${mac * 4 + toward + 1}`;
    const env = { FAKE_RDMA_QUEUE_PAIRS: 3 };
    const mesh = await Promise.all([0, 1, 2, 3].map((mac) => meshMac(macs, mac, address, { env })));
    const tensors = Array.from({ length: 723 }, (_, i) => ({
      name: `tensor-${i}`,
      size: 4096 + ((i * 7919) % 200_000),
      seed: i + 1,
      owner: i % 4,
    }));
    const share = async (scope, list, self) => {
      for (const { name, size, seed } of list.filter(({ owner }) => owner === self)) {
        const region = await scope.node.alloc(size, { memory: 'metal' });
        region.bytes().set(scope.pattern(size, seed));
        await scope.node.share(region, { name });
      }
    };
    await Promise.all(mesh.map((mac, self) => mac.run(share, tensors, self)));

    const gather = (scope, list, self, urls) => {
      const fetchOne = async ({ name, size, seed, owner }) => {
        const [remote, region] = await Promise.all([
          scope.node.lookup(`${urls[owner]}/${name}`),
          scope.node.alloc(size, { memory: 'metal' }),
        ]);
        const { path } = await scope.node.copy(remote, region, { transport: 'thunderbolt' });
        scope.assertSameBytes(region.bytes(), scope.pattern(size, seed));
        return path.hostCopies;
      };
      return Promise.all(list.filter(({ owner }) => owner !== self).map(fetchOne));
    };
    const allUrls = mesh.map(({ url }) => url);
    const copies = await Promise.all(mesh.map((mac, self) => mac.run(gather, tensors, self, allUrls)));

    assert.equal(copies.flat().length, 3 * 723);
    // Allow a few staged copies. A tensor may span two RDMA registrations, and a part smaller than 4 KiB may be staged.
    assert.ok(copies.flat().filter((hostCopies) => hostCopies > 0).length <= 12);
    for (const mac of mesh) {
      assert.ok(mac.alive('pair') <= 6, 'one for each peer, or two where both dialled');
      assert.ok(mac.alive('region') <= 24, `${mac.alive('region')} regions over three ports`);
      assert.equal(mac.trace().filter((line) => line.startsWith('new domain')).length, 3);
    }
  });
});
