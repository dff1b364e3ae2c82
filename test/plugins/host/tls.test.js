import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { withoutShm } from '../../support/parts.js';
import { assertSameBytes } from '../../support/pattern.js';
import { bytesOn, eventually, KEY, useNodes } from '../../support/peers.js';
import { useProxies } from '../../support/proxy.js';

const SIZE = (2 << 20) + 77;
const SMALL = 200;

describe('the tls transport, seen from the wire', () => {
  const nodes = useNodes();
  const startProxy = useProxies();

  function connectPair({ here, there } = {}) {
    return nodes.pair(SIZE, {
      here: { log: 'silent', interceptPlugin: withoutShm, ...here },
      there: { plugins: [], log: 'silent', ...there },
      through: startProxy,
    });
  }

  /** Sends large and small copies and notifications. Returns which of them the proxy saw in plain text. */
  async function converse({ node, peer, proxy, remote }, options) {
    const [large, small, back] = [randomBytes(SIZE), randomBytes(SMALL), Buffer.alloc(SIZE)];
    const [afterWrite, afterRead, alone] = [randomBytes(32), randomBytes(32), randomBytes(32)];
    const { path } = await node.copy(node.wrap(large), remote, { ...options, notify: afterWrite });
    await node.copy(node.wrap(small), remote.slice(0, SMALL), options);
    const expected = Buffer.concat([small, large.subarray(SMALL)]);
    assertSameBytes(await bytesOn(peer, 'kv'), expected);
    await node.copy(remote, node.wrap(back), { ...options, notify: afterRead });
    assertSameBytes(back, expected);
    await node.notify(proxy.url, alone);
    await eventually(async () => {
      const received = await peer.run((scope) => scope.notifications.map(({ data }) => data.toString('hex')));
      assert.deepEqual(
        received,
        [afterWrite, afterRead, alone].map((bytes) => bytes.toString('hex')),
      );
    });

    const flows = proxy.pairs.flatMap(({ sent, received }) => [Buffer.concat(sent), Buffer.concat(received)]);
    const carried = (bytes) => flows.some((flow) => flow.includes(bytes));
    assert.ok(Buffer.concat(flows).length > 2 * SIZE, 'the payload did not go through the proxy');
    assert.ok(!carried(Buffer.from(KEY, 'hex')) && !carried(KEY));
    const samples = Array.from({ length: 8 }, (_, at) => large.subarray(at * 250_000 + 1000).subarray(0, 24));
    const seen = {
      large: samples.some(carried),
      small: carried(small),
      afterWrite: carried(afterWrite),
      afterRead: carried(afterRead),
    };
    return { path, seen, seenAlone: carried(alone) };
  }
  const all = (value) => ({ large: value, small: value, afterWrite: value, afterRead: value });

  it('shows payload and notifications over tcp, so the proxy would see a leak', async () => {
    const { path, seen, seenAlone } = await converse(await connectPair(), {});
    assert.deepEqual([path.transport, seen, seenAlone], ['tcp', all(true), true]);
  });

  it('hides them when a copy asks for tls', async () => {
    const { path, seen } = await converse(await connectPair(), { transport: 'tls' });
    assert.deepEqual([path.transport, seen], ['tls', all(false)]);
  });

  for (const end of ['here', 'there']) {
    it(`hides them and refuses tcp with encrypt: true only ${end}`, async () => {
      const pair = await connectPair({ [end]: { encrypt: true } });
      const { path, seen, seenAlone } = await converse(pair, {});
      assert.deepEqual([path.transport, seen, seenAlone], ['tls', all(false), false]);
      assert.match(path.rejected.find(({ transport }) => transport === 'tcp').reason, /does not encrypt/);
      const forced = pair.node.copy(await pair.node.alloc(SIZE), pair.remote, { transport: 'tcp' });
      await assert.rejects(forced, { code: 'NO_PATH', message: /does not encrypt/ });
    });
  }

  /** Corrupts one chunk on its way to the peer: flips a bit in the first chunk that has at least `size` bytes. */
  function damage(pairs, size) {
    let damaged = false;
    for (const pair of pairs) {
      pair.tamper = (chunk) => {
        if (!damaged && chunk.length >= size) [chunk[size >> 1], damaged] = [chunk[size >> 1] ^ 1, true];
        return chunk;
      };
    }
  }

  it('fails a copy of which one bit changed on the way, and lands no changed byte', async () => {
    const { node, peer, proxy, remote } = await connectPair();
    const fill = (byte) =>
      node.copy(node.wrap(Buffer.alloc(SIZE, byte)), remote, { transport: 'tls', compress: false });
    await fill(0x22);
    damage(proxy.pairs, 8192);
    await assert.rejects(fill(0xf0), { name: 'FarbufError', code: 'PEER_LOST' });
    const landed = await bytesOn(peer, 'kv');
    assert.ok(landed.includes(0x22) && landed.every((byte) => byte === 0x22 || byte === 0xf0));
  });

  it('drops a control connection that is changed while the ends agree on a link', async () => {
    const { node, proxy, remote } = await connectPair();
    const [control] = proxy.pairs;
    damage([control], 32);
    proxy.refuseNew();
    await assert.rejects(node.copy(node.wrap(randomBytes(SIZE)), remote, { transport: 'tls' }), {
      name: 'FarbufError',
    });
    await eventually(() => assert.ok(control.ended));
  });

  it('does not fall back on an open tcp link when its own streams are blocked', async () => {
    const { node, proxy, remote } = await connectPair();
    const secret = randomBytes(SMALL);
    await node.copy(node.wrap(Buffer.alloc(SMALL)), remote.slice(0, SMALL), { transport: 'tcp' });
    proxy.refuseNew();
    await assert.rejects(node.copy(node.wrap(secret), remote.slice(0, SMALL), { transport: 'tls' }), {
      code: 'NO_PATH',
    });
    assert.ok(proxy.pairs.every(({ sent }) => !Buffer.concat(sent).includes(secret)));
  });
});
