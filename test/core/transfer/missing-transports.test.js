import assert from 'node:assert/strict';
import { definePlugin, FarbufError, TRANSPORT } from 'farbuf/plugin';
import { useNodes } from '../../support/peers.js';

describe('a transport that cannot be had', () => {
  const nodes = useNodes();

  async function refusal(node, owner, transport) {
    const remote = await node.lookup((await owner.share(await owner.alloc(1))).url);
    const error = await node.copy(remote, await node.alloc(1), { transport }).then(assert.fail, (it) => it);
    assert.equal(error.code, 'NO_PATH');
    return error;
  }

  it('gets the reason of its built-in plugin, and a typo does not', async function () {
    const [node, owner] = [await nodes.node({ plugins: undefined }), await nodes.node()];
    const plugins = {
      gpunetio: 'linux-cuda-doca',
      'cuda-ipc': 'linux-cuda-doca',
      verbs: 'verbs',
      thunderbolt: 'macos-metal',
    };
    for (const [transport, name] of Object.entries(plugins)) {
      const { available, reason } = node.plugins.find((plugin) => plugin.name === name);
      if (!available) assert.ok((await refusal(node, owner, transport)).reason.includes(reason));
      assert.match((await refusal(owner, node, transport)).reason, new RegExp(`the plugin ${name} is not loaded`));
    }
    assert.match((await refusal(node, owner, 'tpc')).reason, /neither end has a transport "tpc"/);
  });

  it("gets the peer's reason where only the peer lacks it", async () => {
    const plugin = (setup) => ({
      use: definePlugin({ name: 'nic', apiVersion: 1, transportNames: ['nic'], setup }),
      optional: true,
    });
    const nic = { name: 'nic', capabilities: { sort: 'stream', scope: 'network', bytesPerSecond: 1 } };
    const fail = () => Promise.reject(new FarbufError('UNAVAILABLE', 'no cable', { fix: 'Plug it in' }));
    const node = await nodes.node({ plugins: [plugin((ctx) => ctx.provide(TRANSPORT, nic))] });
    const owner = await nodes.node({ plugins: [plugin(fail)] });
    const { reason, fix } = await refusal(node, owner, 'nic');
    assert.deepEqual([reason, fix], [`nic cannot be used: ${owner.name} does not have it (no cable)`, 'Plug it in']);
  });
});
