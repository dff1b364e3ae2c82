import assert from 'node:assert/strict';
import { Requests } from '../../../dist/core/clients/requests.js';
import { checkMetaNumbers } from '../../../dist/core/clients/wire.js';
import { useNodes } from '../../support/peers.js';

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
  const connect = async () => new Requests(await nodes.node(), { withdraw() {} });

  it('hold no share whose region was freed', async () => {
    const { handlers, shares } = await connect();
    for (const id of [1, 2]) {
      await handlers.alloc({ id, size: 8 });
      await handlers.share({ id: id + 10, view: id, name: `of ${id}`, ttl: 3_600_000 });
    }
    await handlers.free({ region: 1, mapped: false });
    assert.deepEqual([shares.holdsName('of 1'), shares.holdsName('of 2')], [false, true]);
    await handlers.close();
  });

  it('fail with CLOSED when the client closes during them', async () => {
    const { handlers } = await connect();
    await Promise.all([assert.rejects(handlers.alloc({ id: 1, size: 8 }), { code: 'CLOSED' }), handlers.close()]);
  });
});
