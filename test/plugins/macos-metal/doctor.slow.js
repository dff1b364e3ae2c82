import assert from 'node:assert/strict';
import { named, useDoctor } from '../../cli/doctor-support.js';
import { describeOnStandIns, LOOPED, useMacs } from '../../stand-ins/apple/index.js';
import { KEY } from '../../support/peers.js';

describeOnStandIns('doctor between two stand-in Macs', () => {
  const macs = useMacs();
  const { doctor, listPlugins } = useDoctor();

  it('passes, having tried each kind of memory and sent the zero-copy proof over the cable', async () => {
    const peer = await macs.mac({ env: { FAKE_RDMA_PORTS: 'rdma_en3 127.0.1.2 127.0.1.1' }, options: LOOPED });
    const here = macs.environment({ FAKE_RDMA_PORTS: 'rdma_en2 127.0.1.1 127.0.1.2,rdma_en3 - -' });
    listPlugins({ use: 'macos-metal', options: LOOPED });
    const { code, checks } = await doctor([peer.url, '--timeout', '120'], { ...here.env, FARBUF_KEY: KEY });

    assert.deepEqual(
      checks.filter(({ plugin, status }) => plugin === 'macos-metal' && status !== 'ok'),
      [],
    );
    assert.equal(code, 0);
    const evidence = (name) => named(checks, name).evidence;
    assert.match(
      evidence('RDMA registration'),
      /^malloc: refused.*16 KiB: registers.*IOSurface: registers\nMetal buffer: registers$/s,
    );
    assert.match(evidence('RDMA symbols'), /never called: ibv_reg_dmabuf_mr$/);
    assert.match(evidence('Zero-copy proof'), /rdma_en2 had the same pages registered\nit went to .* over the cable/);
    assert.ok(here.count('100 sends rdma_en2') >= 40, '64 MiB is 4096 messages');
    assert.deepEqual(['IOSurface', 'MTLBuffer', 'MTLLibrary'].map(here.alive), [0, 0, 0]);
  });
});
