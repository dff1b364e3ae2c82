import assert from 'node:assert/strict';
import { FORCED } from './lab.js';

/** Runs the kernel `crowd` through a channel. Returns the path, or the error. */
function crowd(lab, { grid = 1, block = 32, rounds = 1, shift = 0, ...options } = {}) {
  return lab.writer.run(
    async (scope, it) => {
      const { node, from, to } = scope;
      const gpu = node.gpu('cuda:0');
      scope.kernel ??= (await gpu.load(it.ptx)).kernel('crowd');
      scope.launches = 0;
      const launch = (channel) => {
        scope.launches++;
        scope.again = () =>
          gpu.launch(scope.kernel, { ...it.shape, args: [channel, from, { u32: it.rounds }, { u32: it.shift }] });
        scope.again();
      };
      return node.channel(from, to, launch, it.options).catch(({ code, message }) => ({ code, message }));
    },
    { ptx: lab.ptx('crowd'), shape: { grid, block }, rounds, shift, options },
  );
}

const counting = (count) => Buffer.from(Uint32Array.from({ length: count }, (_, index) => index).buffer);

const crowds = (doorbell) => async (lab) => {
  const [grid, block, rounds] = [20, 128, 3];
  await lab.start({ options: { doorbell } });
  await lab.stage(grid * block * 4, 'cuda:0', grid * block * 4 * rounds);
  const path = await crowd(lab, { grid, block, rounds });
  assert.equal(path.transport, 'gpunetio', path.message);
  assert.ok(counting(grid * block * rounds).equals(await lab.landed()));
};

export default {
  'lets more threads put and flush than the ring has slots': crowds('gpu'),
  'does the same through the CPU proxy': crowds('cpu'),

  async 'refuses a put outside the view, runs the kernel only once, and recovers'(lab) {
    await lab.start();
    await lab.stage(128, 'cuda:0', 256);
    await lab.writer.run((scope) => void (scope.to = scope.to.slice(0, 128)));
    assert.match((await crowd(lab, { shift: 1 })).message, /addressed bytes outside the views of its channel/);
    assert.equal(await lab.writer.run((scope) => scope.launches), 1);
    assert.ok((await lab.landed()).subarray(128).every((byte) => byte === 0));
    const path = await crowd(lab);
    assert.equal(path.transport, 'gpunetio', path.message);
  },

  async 'ends the waits of a kernel whose NIC stops'(lab) {
    await lab.start({ options: { patience: 500 }, env: { FAKE_DOCA_STOPS_AFTER: '10' } });
    await lab.stage(128);
    assert.match((await crowd(lab)).message, /waited 500 ms and the NIC completed nothing/);
    assert.equal((await lab.copy(FORCED)).transport, 'gpunetio');
  },

  async 'refuses a channel after its time, and views that it cannot serve'(lab) {
    await lab.start();
    await lab.stage(128);
    await crowd(lab);
    const refused = (action, code, message) => assert.rejects(lab.writer.run(action), { code, message });
    await refused((scope) => scope.again(), 'STALE', /argument 1 is a channel that is no longer open/);
    await refused(({ node, from, to }) => node.channel(from.pages(4, [2, 0]), to, () => {}), 'INVALID', /contiguous/);
    await refused(({ node, from, to }) => node.channel(to, from, () => {}), 'INVALID', /from a local view/);
    await refused(
      ({ node, to }) => node.channel(node.wrap(new Uint8Array(8)), to, () => {}),
      'NO_PATH',
      /host memory has no CUDA GPU/,
    );
    await refused(
      ({ node, from, to, kernel }) =>
        node.channel(from, to, (channel) => node.gpu('cuda:0').launch(kernel, { grid: 0, block: 1, args: [channel] })),
      'INVALID',
      /takes 4 arguments/,
    );
    assert.equal((await lab.queuePairs()).length, 1, 'a mistake of the caller cost the link');
  },
};
