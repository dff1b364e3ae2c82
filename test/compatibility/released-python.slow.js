import assert from 'node:assert/strict';
import { join } from 'node:path';
import { pythonTools } from '../python/environment.js';
import { tensorFile, writeFiles } from '../support/safetensors.js';
import { useBuilds } from './builds.js';
import { BOTH_WAYS, current, describeWithRelease, released } from './release.js';

describeWithRelease('released and current Python', () => {
  const builds = useBuilds();
  let interpreter;
  before(() => void (interpreter = join(pythonTools(), 'python')));

  const python = (client, executable, ...args) =>
    builds.output(interpreter, args, {
      PYTHONPATH: client.path('python/src'),
      FARBUF_EXECUTABLE: executable.main,
      CUDA_VISIBLE_DEVICES: '',
    });

  for (const [client, server] of BOTH_WAYS) {
    it(`serves the ${client.name} client from a ${server.name} serve`, async () => {
      const { bytes, data } = tensorFile({ a: ['F32', [2, 3]] });
      const folder = writeFiles(builds.path(client.name), { 'model.safetensors': bytes });
      const [own, peer] = await Promise.all([builds.serve(server), builds.serve(client, ['--store', folder])]);
      const printed = await python(client, server, current.path('test/compatibility/client.py'), own.socket, peer.url);
      assert.deepEqual(JSON.parse(printed), {
        package: client.path('python/src/farbuf/__init__.py'),
        tensor: data.a.toString('hex'),
        after_revoke: 'STALE',
      });
    });
  }

  for (const client of [released, current]) {
    describe(`released programs on the ${client.name} package and the current executable`, () => {
      const example = (name) => python(client, current, released.path('examples/python', name));

      it('runs hello.py', async () => assert.equal(await example('hello.py'), "b'done' b'hello' by shm\n"));

      it('runs live_tensor.py', async () => {
        const lines = [1, 2, 3].map((step) => `wrote ${step} and found ${step}0 in host memory\n`);
        assert.equal(await example('live_tensor.py'), lines.join(''));
      });

      it("passes the release's tests of copies", async () => {
        // The tests that freeze a node reach into the package, which may change.
        const chosen = client === released ? [] : ['-k', 'not TestStopping and not frozen'];
        const file = released.path('python/tests/test_copy.py');
        await python(client, current, '-m', 'pytest', '-q', '-p', 'no:cacheprovider', file, ...chosen);
      });
    });
  }
});
