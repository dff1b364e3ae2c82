import assert from 'node:assert/strict';
import { describeOnStandIns, LOOPED, useMacs } from '../../stand-ins/apple/index.js';
import { useCards } from '../../stand-ins/tinygpu/index.js';
import { assertSameBytes, pattern } from '../../support/pattern.js';
import { bytesOn, shareOn } from '../../support/peers.js';
import { twoMacs } from '../macos-metal/cabled.js';
import { installTinygrad, watchedPython } from './tinygrad.js';

const SIZE = 2 * 2 ** 20;
const METAL = { use: 'macos-metal', options: LOOPED };
const summary = ({ transport, hostCopies }) => `${transport} ${hostCopies}`;

describeOnStandIns('an eGPU beside stand-in Macs', () => {
  const macs = useMacs();
  const newCard = useCards();

  /** Starts two cabled Macs: `mac` has the Metal regions `source` and `back`, and `host` has the eGPU. */
  async function cluster(env) {
    const card = newCard();
    const python = watchedPython(installTinygrad('0.14.0'), card, { LD_PRELOAD: '' });
    const plugins = [...card.plugins({ vram: 'tinygrad', device: 'CPU', python }), METAL];
    const [mac, host] = await twoMacs(macs, { env: [{}, env], settings: [{}, { plugins }] });
    await shareOn(mac, 'source', SIZE, { memory: 'metal', seed: 5 });
    await shareOn(mac, 'back', SIZE, { memory: 'metal' });
    const overCable = (op, url) =>
      mac.run(
        async ({ node, source, back }, writing, at) => {
          const [remote, options] = [await node.lookup(at), { transport: 'thunderbolt', verify: true }];
          return (await (writing ? node.copy(source, remote, options) : node.copy(remote, back, options))).path;
        },
        op === 'write',
        url,
      );
    return { mac, host, overCable };
  }

  it('carries data from Metal over Thunderbolt and DMA pages to VRAM and back, with no host copy', async () => {
    const { mac, host, overCable } = await cluster();
    const inbox = await shareOn(host, 'inbox', SIZE, { memory: 'tinygpu-host' });
    const outbox = await shareOn(host, 'outbox', SIZE, { memory: 'tinygpu-host' });
    const vram = await shareOn(host, 'vram', SIZE, { memory: 'tinygpu' });
    const copyHere = async (scope, from, to) => (await scope.node.copy(scope[from], scope[to], { verify: true })).path;

    const paths = [
      await overCable('write', inbox),
      await host.run(copyHere, 'inbox', 'vram'),
      await host.run(copyHere, 'vram', 'outbox'),
      await overCable('read', outbox),
    ];
    assert.deepEqual(paths.map(summary), ['thunderbolt 0', 'local 0', 'local 0', 'thunderbolt 0']);
    assertSameBytes(await bytesOn(mac, 'back'), pattern(SIZE, 5));

    // A peer's read of a VRAM share takes two host copies: one for staging, and one through the eGPU's DMA pages.
    await host.run((scope) => scope.store(scope.node, scope.vram, scope.pattern(scope.vram.size, 6)));
    assert.equal(summary(await overCable('read', vram)), 'thunderbolt 2');
    assertSameBytes(await bytesOn(mac, 'back'), pattern(SIZE, 6));

    // The Mac's built-in GPU can also use the eGPU's DMA pages.
    await host.run(({ node, inbox: pages }) => node.gpu('metal').blit(pages.slice(0, 64), pages.slice(64, 64)).wait());
    assertSameBytes((await bytesOn(host, 'inbox')).subarray(64, 128), pattern(64, 5));
  });

  it('stages, and says so, where the DMA pages cannot be registered', async () => {
    const { host, overCable } = await cluster({ FAKE_RDMA_REGIONS: 13 });
    const inbox = await shareOn(host, 'inbox', SIZE, { memory: 'tinygpu-host' });
    assert.equal(summary(await overCable('write', inbox)), 'thunderbolt 1');
    assertSameBytes(await bytesOn(host, 'inbox'), pattern(SIZE, 5));
  });
});
