import assert from 'node:assert/strict';
import { load } from '../../support/pattern.js';
import { useNodes } from '../../support/peers.js';
import { shardedModel, tensorFile } from '../../support/safetensors.js';

const INDEX = 'model.safetensors.index.json';
const SECOND = 'model-00002-of-00002.safetensors';

describe('node.tensors', () => {
  const nodes = useNodes(after);
  const { files, data } = shardedModel();
  let owner;
  let node;
  let folders = 0;
  before(async () => ([owner, node] = [await nodes.node(), await nodes.node()]));

  async function offer(changes = {}) {
    const folder = `m${++folders}`;
    for (const [name, bytes] of Object.entries({ ...files, ...changes }))
      if (bytes !== undefined) await owner.share(owner.wrap(Buffer.from(bytes)), { name: `${folder}/${name}` });
    return `far://${owner.address}/${folder}`;
  }
  const dataOf = async (tensors) =>
    Object.fromEntries(await Promise.all([...tensors].map(async (it) => [it.name, await load(node, it)])));

  it('reads a sharded set by its folder or its index, and one shard by itself', async () => {
    const url = await offer({ 'consolidated.safetensors': files[SECOND], [`._${INDEX}`]: 'x' });
    for (const each of [url, `${url}/`, `${url}/${INDEX}`])
      assert.deepEqual(await dataOf(await node.tensors(each)), data);
    const { dtype, shape, url: home, offset, size } = (await node.tensors(`${url}/${SECOND}`)).get('layers.1.weight');
    assert.deepEqual([dtype, shape, home], ['F32', [16, 8], `${url}/${SECOND}`]);
    assert.deepEqual(files[SECOND].subarray(offset, offset + size), data['layers.1.weight']);
  });

  it('reads a folder with no index, and an index as editors save it', async () => {
    const text = `\uFEFF${String(files[INDEX]).replaceAll('\n', '\r\n').replaceAll('"model-', '"./model-')}`;
    for (const index of [undefined, text, Buffer.from(text, 'utf16le')])
      assert.deepEqual(await dataOf(await node.tensors(await offer({ [INDEX]: index }))), data);
  });

  it('fetches ranges of rows and columns', async () => {
    const tensors = await node.tensors(await offer());
    const [tensor, bytes] = [tensors.get('embed.weight'), data['embed.weight']];
    assert.deepEqual(await load(node, tensor.rows(100, 150)), bytes.subarray(100 * 128, 150 * 128));
    const block = tensor.rows(298).columns(8, 10);
    assert.deepEqual(block.shape, [2, 2]);
    assert.deepEqual(
      await load(node, block),
      Buffer.concat([298, 299].map((row) => bytes.subarray(row * 128 + 16, row * 128 + 20))),
    );
    assert.equal(tensor.rows(300).size, 0);
    assert.deepEqual(tensors.get('none').columns(1, 3).shape, [0, 2]);
    assert.throws(() => tensor.rows(0, 301), { code: 'OUT_OF_RANGE' });
    assert.throws(() => tensors.get('step').rows(0), { code: 'INVALID' });
    assert.throws(() => tensors.get('embed.weights'), { code: 'NOT_FOUND', message: /nearest name is "embed.weight"/ });
  });

  it("takes a program's own meta for memory that has no header", async () => {
    const tensors = [{ name: 'w', dtype: 'U8', shape: [2], offset: 1, size: 2 }];
    const { url } = await owner.share(owner.wrap(Buffer.from('abcd')), {
      meta: { safetensors: { version: 1, tensors } },
    });
    assert.equal(String(await load(node, (await node.tensors(url)).get('w'))), 'bc');
  });

  const index = (map) => JSON.stringify({ weight_map: map });
  for (const [code, message, changes] of [
    ['NOT_FOUND', /names the shard .* missing/, { [SECOND]: undefined }],
    ['NOT_FOUND', /1 of 2 shards/, { [SECOND]: undefined, [INDEX]: undefined }],
    ['INVALID', /lead out of its folder/, { [INDEX]: index({ a: '../other' }) }],
    ['INVALID', /which lacks it/, { [INDEX]: index({ a: SECOND }) }],
    ['INVALID', /no weight_map/, { [INDEX]: '[]' }],
    ['INVALID', /more than one model/, { 'model.safetensors': tensorFile({}).bytes }],
    ['INVALID', /more than one model: copy/, { [INDEX]: undefined, 'copy.safetensors': files[SECOND] }],
    ['STALE', /being updated/, { '.farbuf-updating': '' }],
  ]) {
    it(`fails with ${code}: ${message.source}`, async () =>
      assert.rejects(node.tensors(await offer(changes)), { code, message }));
  }
});
