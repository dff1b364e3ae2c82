import assert from 'node:assert/strict';
import { checkMetaNumbers } from '../../../dist/services/clients/wire.js';
import { eventually, useNodes } from '../../support/peers.js';
import { rawClient } from '../../support/raw-client.js';
import { slowMemory } from '../../support/slow-memory.js';

describe("the numbers in a client's meta", () => {
  const request = (meta) => `{"op":"share","ttl":9223372036854775807000,"name":"meta","meta":${meta},"id":1}`;

  it('are refused where JavaScript would change them', () => {
    for (const number of ['9223372036854775809', '-9007199254740993', '-0.0', '1e999'])
      assert.throws(() => checkMetaNumbers(request(`{"a":{"id":1},"b":[${number}]}`)), { code: 'INVALID' }, number);
  });

  it('pass otherwise, as do digits in text and in other fields', () => {
    checkMetaNumbers(request('{"9223372036854775809":["\\"9223372036854775809",9007199254740991,1e+300,-0.5,0]}'));
  });
});

describe("a client's requests", () => {
  const nodes = useNodes();

  it('hold no share whose region was freed', async () => {
    const node = await nodes.node();
    const client = rawClient(node);
    for (const id of [1, 2]) {
      await client.ask({ op: 'alloc', id, size: 8 });
      await client.ask({ op: 'share', id: id + 10, view: id, name: `of ${id}`, ttl: 3_600_000 });
    }
    await client.ask({ op: 'free', id: 3, region: 1, mapped: false });
    // A share's id can be reused only once the node has dropped that share, so reuse shows which shares remain.
    const reuse = async (id) => (await client.ask({ op: 'share', id, view: 2 })).error?.code;
    assert.deepEqual([await reuse(11), await reuse(12)], [undefined, 'PROTOCOL']);
    await client.leave();
  });

  it('fail with CLOSED when the client closes during them', async () => {
    let finish;
    const beforeAllocate = () => new Promise((resolve) => (finish = resolve));
    const client = rawClient(await nodes.node({ plugins: [slowMemory({ beforeAllocate })] }));
    const allocating = client.ask({ op: 'alloc', id: 1, size: 8, memory: 'slow' });
    await eventually(() => assert.ok(finish));
    await client.ask({ op: 'close', id: 2 });
    finish();
    assert.equal((await allocating).error.code, 'CLOSED');
    await client.leave();
  });
});
