// Child processes must close their nodes. On a Mac, killing a process that has an RDMA device open reportedly leaves
// the ports dead until a power cycle.
import assert from 'node:assert/strict';
import { eventually } from '../support/peers.js';
import { useDoctor } from './doctor-support.js';

describe("a command's child processes close their nodes", () => {
  const { cli, start, doctor, plugin, listPlugins } = useDoctor();
  const count = (word) => cli.read('log', 'utf8').split(word).length - 1;
  const allClosed = () =>
    eventually(() => assert.deepEqual([count('opened') > 0, count('closed')], [true, count('opened')]));

  beforeEach(() => {
    const setup = `const note = (word) => fs.appendFileSync('log', word + '\\n');
      note('opened');
      const capabilities = { sort: 'stream', scope: 'network', bytesPerSecond: 1 };
      const refuse = () => ({ reason: 'it only closes', fix: 'None' });
      ctx.provide(farbuf.TRANSPORT, { name: 'device', capabilities, refuse, connect() {}, close: () => note('closed') });
      ctx.provide(farbuf.DOCTOR_CHECK, { name: 'waits', run: () => (note('waiting'), new Promise(() => {})) });`;
    listPlugins(plugin('device', setup));
  });

  it("when a step of doctor's runs out of time", async () => {
    await doctor(['--timeout', '2']);
    assert.equal(count('waiting'), 1);
    await allClosed();
  });

  it('when bench has finished', async () => {
    await cli.succeeds(['bench', '--size', '4KiB', '--duration', '0.01', '--transport', 'tcp']);
    await allClosed();
  });

  it('when doctor dies', async () => {
    const parent = start(['--timeout', '600']);
    await eventually(() => assert.equal(count('waiting'), 1));
    parent.kill('SIGKILL');
    await allClosed();
  });

  it('when plugin test stops before its last check', async () => {
    await cli.succeeds(['plugin', 'test', '--grep', 'memory host: keeps allocations']);
    await allClosed();
  });
});
