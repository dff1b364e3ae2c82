import assert from 'node:assert/strict';
import { describeOnStandIns, LOOPED, ONE_CABLE, useMacs } from '../../stand-ins/apple/index.js';
import { assertConforms, conformance } from '../../support/conformance.js';

describeOnStandIns('macos-metal, on stand-ins', () => {
  const macs = useMacs();

  it('passes the whole conformance suite, and no queue pair outlives its process', async function () {
    this.timeout(0); // each of the suite's steps has a deadline
    // All the suite's processes get the same `env`, so they simulate the same Mac. A cable joins two of its ports.
    const { env, alive } = macs.environment({ FAKE_RDMA_PORTS: ONE_CABLE.join() });
    const kinds = ['metal', 'iosurface'];
    assertConforms(await conformance('macos-metal', { env, options: { ...LOOPED, inFlightKiB: 2048 } }), [
      ...kinds.flatMap((kind) => [`memory ${kind}`, `thunderbolt ${kind} to ${kind}`, `thunderbolt host to ${kind}`]),
      'gpu metal',
      'shm metal to metal',
    ]);
    assert.equal(alive('pair'), 0);
  });
});
