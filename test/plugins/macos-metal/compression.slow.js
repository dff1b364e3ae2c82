import assert from 'node:assert/strict';
import { describeOnStandIns, useMacs } from '../../stand-ins/apple/index.js';
import { floats } from '../../support/floats.js';
import { assertSameBytes, pattern } from '../../support/pattern.js';
import { bytesOn, shareOn } from '../../support/peers.js';
import { cabledPair, MiB, twoMacs } from './cabled.js';

const SIZE = (3 << 20) + 5;

describeOnStandIns('compression on a message link', () => {
  const macs = useMacs();

  async function pair({ env, there } = {}) {
    const [a, b] = await twoMacs(macs, { cuda: true, env: [env, env], settings: [{}, there] });

    /** Copies and checks `bytes`. Returns the receipt, plus `hundreds`: the RDMA messages sent, divided by 100. */
    return async (op, from, to, bytes, options = { compress: true }) => {
      const [source, destination] = op === 'write' ? [a, b] : [b, a];
      const name = crypto.randomUUID();
      await Promise.all([
        shareOn(source, name, SIZE, { memory: from }),
        shareOn(destination, name, SIZE, { memory: to }),
      ]);
      await source.run((scope, key, data) => scope.store(scope.node, scope[key], data), name, bytes);
      const sends = () => source.trace().filter((line) => line.startsWith('100 sends')).length;
      const before = sends();
      const copy = async (scope, key, url, writing, more) => {
        const ends = [scope[key], await scope.node.lookup(`${url}/${key}`)];
        return scope.node.copy(...(writing ? ends : ends.reverse()), { transport: 'thunderbolt', ...more });
      };
      const receipt = await a.run(copy, name, b.url, op === 'write', options);
      assertSameBytes(await bytesOn(destination, name), bytes);
      return { ...receipt, hundreds: sends() - before };
    };
  }

  const isRaw = ({ bytes, wireBytes, path }) => assert.deepEqual([wireBytes, path.codec], [bytes, null]);

  it('shrinks what either end stages, both ways, and nothing else', async () => {
    const copy = await pair();
    for (const op of ['write', 'read']) {
      for (const [from, to] of [
        ['cuda:0', 'cuda:0'],
        ['metal', 'cuda:0'],
        ['cuda:0', 'metal'],
      ]) {
        const { wireBytes, path } = await copy(op, from, to, floats(SIZE));
        assert.deepEqual([path.codec, path.hostCopies], ['float-1', 2], `${op} ${from} to ${to}`);
        assert.ok(wireBytes > 0.5 * SIZE && wireBytes < 0.75 * SIZE, `${wireBytes} bytes crossed`);
      }
      // `hundreds` counts RDMA messages, in hundreds. Uncompressed, this copy would take 207 messages.
      assert.ok((await copy(op, 'cuda:0', 'cuda:0', Buffer.alloc(SIZE))).hundreds <= 1);
      isRaw(await copy(op, 'metal', 'metal', floats(SIZE)));
      isRaw(await copy(op, 'cuda:0', 'metal', pattern(SIZE)));
      isRaw(await copy(op, 'cuda:0', 'metal', floats(SIZE), { compress: false }));
    }
  });

  it('works with shuffled pages and verify, and in a broadcast', async () => {
    const [a, b] = await cabledPair(macs, { memory: 'iosurface' });
    const values = floats(MiB);
    const codecs = await a.run(
      async ({ node, copy, local, remote }, bytes, url) => {
        const backwards = Array.from({ length: local.size / 512 }, (_, i) => local.size / 512 - 1 - i);
        const [ours, theirs] = [local, remote].map((view) => view.pages(512, backwards));
        const options = { compress: true, verify: true };
        local.bytes().set(bytes);
        const written = await copy(ours, theirs, options);
        local.bytes().fill(0);
        const read = await copy(theirs, ours, options);
        const { delivered } = await node.broadcast(node.wrap(bytes), url, { compress: true, transport: 'thunderbolt' });
        return [written, read, ...delivered].map(({ path }) => path.codec);
      },
      values,
      `${b.url}/all`,
    );
    assert.deepEqual(codecs, ['float-1', 'float-1', 'float-1']);
    assertSameBytes(await bytesOn(b, 'kv'), values);
    assertSameBytes(await bytesOn(a, 'local'), values);
  });

  it('is left to an owner that has it turned off', async () => {
    const copy = await pair({ there: { compress: false } });
    isRaw(await copy('read', 'cuda:0', 'metal', floats(SIZE)));
  });

  it('starts by itself on a slow cable', async () => {
    const copy = await pair({ env: { FAKE_RDMA_BYTES_PER_US: 4 } });
    await copy('write', 'cuda:0', 'metal', floats(SIZE), {});
    assert.equal((await copy('write', 'cuda:0', 'metal', floats(SIZE), {})).path.codec, 'float-1');
  });
});
