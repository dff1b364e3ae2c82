import assert from 'node:assert/strict';
import fc from 'fast-check';
import { rawClient } from '../support/raw-client.js';
import { u32 } from '../support/frames.js';
import { useNodes } from '../support/peers.js';
import { effort, spoiled } from './spoiled.js';

describe('requests on the local socket', () => {
  const nodes = useNodes();

  it('are answered or end their own connection, and leave nothing behind', async () => {
    const [node, other] = await Promise.all([nodes.node(), nodes.node({ limits: { memory: '1MiB' } })]);
    const { url } = await other.share(await other.alloc(100), { name: 'kv', access: 'write' });
    const payload = u32(2, 0, 1, 0);
    const pages = { id: 8, of: 1, pages: [10, 12, 4], type: 'u32', indices: [0, 12] };
    const requests = [
      { op: 'alloc', size: 100, memory: 'host' },
      {
        op: 'adopt',
        memory: 'host',
        type: 'fd',
        size: 1,
        offset: 0,
        fd: 0,
        handle: [0, 4],
        dmabuf: { fd: 0, offset: 0 },
      },
      ...['put', 'get'].map((op) => ({ op, start: 0, count: 1 })),
      ...['export', 'free'].map((op) => ({ op, region: 1, mapped: false })),
      { op: 'share', view: [pages, { concat: [1] }], name: 'mine', access: 'read', ttl: 60_000, meta: {} },
      { op: 'revoke', share: 9, forget: [8] },
      ...['lookup', 'map', 'tensors', 'list', 'remove'].map((op) => ({ op, url })),
      { op: 'create', url: `${other.url}/new`, size: 10, memory: 'host', meta: 1 },
      ...['commit', 'discard'].map((op) => ({ op, draft: 2 })),
      ...['copy', 'check'].map((op) => ({
        op,
        from: pages,
        to: { of: 2, slice: [5, 30] },
        notify: [0, 4],
        timeout: 9000,
      })),
      { op: 'copy', from: { tensor: 'a', in: 2 }, to: 1, transport: 'tcp', zeroCopy: true, verify: true },
      { op: 'cancel', copy: 9 },
    ];
    // `op` is never fuzzed, because another operation might treat a fuzzed field as an address to connect to.
    const anyRequest = fc.oneof(
      ...requests.map(({ op, ...rest }) => spoiled({ id: 9, ...rest }).map((it) => ({ ...it, op }))),
    );
    const converse = fc.asyncProperty(fc.array(anyRequest, { minLength: 1, maxLength: 6 }), async (sent) => {
      const client = rawClient(node);
      await client.ask({ id: 1, op: 'alloc', size: 100 });
      await client.ask({ id: 2, op: 'lookup', url });
      for (const request of sent) {
        const answer = await client.ask(request, payload);
        assert.ok(answer || !Number.isSafeInteger(request.id), 'the node hung up');
        if (!answer) break;
        assert.notEqual(answer.error?.code, 'INTERNAL', answer.error?.reason);
      }
      await client.leave();
      assert.deepEqual(await other.list(node.url), []);
    });
    await fc.assert(converse, effort(120));
  });

  it('at worst end their own connection, whatever their bytes are', async () => {
    const node = await nodes.node();
    const text = fc.oneof(fc.uint8Array(), fc.constantFrom('null', '1', '[]', '"op"').map(Buffer.from));
    const send = fc.asyncProperty(text, async (bytes) => {
      const client = rawClient(node);
      client.lane.write(Buffer.concat([u32(bytes.length, 0), bytes]));
      await client.leave();
    });
    await fc.assert(send, effort(100));
  });

  it('cannot end the node with an id that is too deep to send back', async () => {
    const client = rawClient(await nodes.node());
    const text = `{"op":"ping","id":${'['.repeat(100_000)}${']'.repeat(100_000)}}`;
    client.lane.write(Buffer.concat([u32(text.length, 0), Buffer.from(text)]));
    assert.equal(await client.ask({ id: 1, op: 'ping' }), undefined);
    await client.leave();
  });

  it('cannot lose a share by using its id again', async () => {
    const [node, other] = await Promise.all([nodes.node(), nodes.node()]);
    const client = rawClient(node);
    for (const id of [1, 1]) await client.ask({ id, op: 'alloc', size: 1 });
    assert.equal((await client.ask({ id: 2, op: 'share', view: 1, name: 'a' })).result.name, 'a');
    assert.equal((await client.ask({ id: 2, op: 'share', view: 1, name: 'b' })).error.code, 'PROTOCOL');
    await client.leave();
    assert.deepEqual(await other.list(node.url), []);
  });
});
