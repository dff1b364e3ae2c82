// Tests the doctor's RDMA checks and `perftest`, on the stand-in libibverbs and libcuda.
import assert from 'node:assert/strict';
import { connect } from 'node:net';
import { perftest } from 'farbuf';
import { deferred } from 'farbuf/plugin';
import { listDevices } from '../../../dist/plugins/verbs/addon.js';
import { judgeLoopback } from '../../../dist/plugins/verbs/doctor/nics.js';
import { options } from '../../../dist/plugins/verbs/options.js';
import { Nics } from '../../../dist/plugins/verbs/ports.js';

async function finding(lab, name) {
  const { user } = await lab.start({ plugins: ['linux-cuda-doca'], user: { devices: ['fake0', 'fake1'] } });
  return user.plugins
    .flatMap(({ checks }) => checks)
    .find((check) => check.name === name)
    .run();
}

const perftestAs = (role, device, test) => perftest({ role, host: '127.0.0.1', verbs: { devices: [device] }, ...test });

function serve(test) {
  const { promise: listening, resolve: onListening } = deferred();
  return { rows: perftestAs('server', 'fake2', { ...test, port: 0, onListening }), listening };
}

export default {
  async 'lists each port with the GID that it would use'(lab) {
    lab.set({ FAKE_VERBS_DOWN: 1 });
    const { status, evidence } = await finding(lab, 'RDMA ports');
    assert.deepEqual(
      [status, evidence],
      ['ok', 'fake0:1: active, RoCE v2 10.0.0.1 (GID 3), MTU 4096\nfake1:1 is down'],
    );
  },

  async 'proves ports with a write to themselves'(lab) {
    const wishes = options.parse({ devices: ['fake0'] });
    const nics = new Nics(await listDevices(), wishes);
    assert.equal((await judgeLoopback(nics, wishes)).status, 'ok');
    lab.set({ FAKE_VERBS_CUT: 0 });
    assert.match((await judgeLoopback(nics, wishes)).evidence, /retry counter exceeded/);
  },

  async 'does not take the word of a GPU that claims dma-buf'(lab) {
    assert.equal((await finding(lab, 'GPUDirect RDMA')).status, 'ok');
    lab.set({ FAKE_CUDA_DMABUF: 2 });
    assert.match((await finding(lab, 'GPUDirect RDMA')).evidence, /cannot export a dma-buf/);
    lab.set({ FAKE_CUDA_DMABUF: 0, FAKE_CUDA_RDMA: 0 });
    assert.equal((await finding(lab, 'GPUDirect RDMA')).status, 'warning');
  },

  async "sends the messages that a bandwidth test asks for, and hands the server the client's row"(lab) {
    const test = { test: 'read_bw', size: 5000, iterations: 30, queuePairs: 2, depth: 4 };
    const server = serve(test);
    const rows = await perftestAs('client', 'fake0', { ...test, port: await server.listening });
    assert.deepEqual(await server.rows, rows);
    assert.equal(rows[0].iterations, 60);
    assert.deepEqual(
      lab.traced('post').map((fields) => fields.at(-1)),
      Array(60).fill(5000),
    );
  },

  async 'refuses a client that is not perftest, before it exposes any memory, and listens no longer'(lab) {
    const server = serve({ test: 'write_bw' });
    const port = await server.listening;
    connect(port, '127.0.0.1')
      .on('error', () => {})
      .end('GET / HTTP/1.1\r\n\r\n')
      .resume();
    await assert.rejects(server.rows, { code: 'PROTOCOL' });
    assert.deepEqual(lab.traced('register'), []);
    await assert.rejects(perftestAs('client', 'fake0', { test: 'write_bw', port }), { message: /ECONNREFUSED/ });
  },
};
