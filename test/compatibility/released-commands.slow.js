import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { assertSameBytes, pattern } from '../support/pattern.js';
import { shardedModel, writeFiles } from '../support/safetensors.js';
import { useBuilds } from './builds.js';
import { BOTH_WAYS, describeWithRelease } from './release.js';

describeWithRelease('released and current command lines', () => {
  for (const [client, server] of BOTH_WAYS) {
    describe(`the ${client.name} one against a ${server.name} serve`, () => {
      const builds = useBuilds();
      const farbuf = (...args) => builds.json(client, args);
      const [weights, model] = [pattern((5 << 20) + 3), shardedModel()];
      let url;
      before(async () => {
        writeFiles(builds.folder, { weights });
        writeFiles(builds.path('model'), model.files);
        ({ url } = await builds.serve(server, ['--store', writeFiles(builds.path('store'), { own: 'x' })]));
      });

      it('copies a file there and back, lists it and removes it', async () => {
        assert.equal((await farbuf('cp', 'weights', `${url}/weights`)).verified, true);
        assert.equal((await farbuf('cp', `${url}/weights`, 'back', '--transport', 'tls')).verified, true);
        assertSameBytes(readFileSync(builds.path('back')), weights);
        const [{ name, size, memory }] = await farbuf('ls', `${url}/weights`);
        assert.deepEqual([name, size, memory], ['weights', weights.length, 'host']);
        await farbuf('rm', `${url}/weights`);
        assert.deepEqual(await farbuf('ls', `${url}/weights`), []);
      });

      it('copies a folder to its disk and back, skips what is there, and lists its tensors', async () => {
        const upload = async () =>
          (await farbuf('cp', '-r', 'model', `${url}/model`, '--memory', 'disk')).files.map(({ skipped }) => skipped);
        assert.deepEqual(await upload(), [false, false, false, false]);
        assert.deepEqual(await upload(), [true, true, true, true]);
        await farbuf('cp', '-r', `${url}/model`, 'fetched');
        for (const [name, bytes] of Object.entries(model.files))
          for (const folder of ['store/model', 'fetched'])
            assertSameBytes(readFileSync(builds.path(folder, name)), bytes);
        const tensors = await farbuf('ls', `${url}/model`, '--tensors');
        assert.deepEqual(tensors.map(({ name }) => name).toSorted(), Object.keys(model.data).toSorted());
      });

      it('passes doctor', async () => {
        const { ok, matrix } = await farbuf('doctor', url);
        const verified = matrix.filter(({ verifiedBytes }) => verifiedBytes > 0).map(({ transport }) => transport);
        assert.deepEqual([ok, [...new Set(verified)].toSorted()], [true, ['shm', 'tcp', 'tls']]);
      });

      it('runs bench', async () => {
        const { rows } = await farbuf('bench', url, '--size', '64KiB', '--duration', '0.05');
        assert.deepEqual(rows.map(({ op, verified }) => `${op} ${verified}`).toSorted(), ['read true', 'write true']);
      });
    });
  }
});
