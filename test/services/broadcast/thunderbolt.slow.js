import assert from 'node:assert/strict';
import { describeOnStandIns, LOOPED, useMacs } from '../../stand-ins/apple/index.js';
import { assertSameBytes, load, pattern } from '../../support/pattern.js';
import { useNodes } from '../../support/peers.js';

describeOnStandIns('a broadcast to stand-in Macs', () => {
  const macs = useMacs();
  const nodes = useNodes();

  it('follows the cables of a line, not the order of the list', async () => {
    const cabledTo = [[2], [2], [0, 1]];
    const address = (mac, toward) => `127.1.${mac}.${toward + 1}`;
    const start = (others, mac) => {
      const ports = others.map((other) => `rdma_en${other} ${address(mac, other)} ${address(other, mac)}`);
      return macs.mac({ env: { FAKE_RDMA_PORTS: ports.join() }, options: LOOPED, timeouts: { connect: 60_000 } });
    };
    const all = await Promise.all(cabledTo.map(start));
    const send = async ({ node, pattern: bytes }, url) => {
      // Force thunderbolt, since the simulated Macs share one machine and would otherwise use shm.
      const options = { memory: 'metal', transport: 'thunderbolt' };
      const { delivered, failed, sentBySource } = await node.broadcast(node.wrap(bytes(3_000_000)), url, options);
      return [failed.map(({ error }) => error.message), sentBySource, delivered.map(({ from }) => from)];
    };
    const [source, far, middle] = all;
    const outcome = await source.run(send, `far://${far.address},${middle.address}/x`);
    assert.deepEqual(outcome, [[], 3_000_000, [middle.address, source.name]]);
    const node = await nodes.node();
    for (const { url } of [far, middle])
      assertSameBytes(await load(node, await node.lookup(`${url}/x`)), pattern(3_000_000));
  });
});
