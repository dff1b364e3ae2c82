import assert from 'node:assert/strict';
import fc from 'fast-check';
import { CONTROL_FRAMES, frame } from '../../dist/core/rpc/framing.js';
import { pieceList, u32 } from '../support/frames.js';
import { assertSameBytes, load, pattern } from '../support/pattern.js';
import { bytesOn, shareOn, useNodes } from '../support/peers.js';
import { GREETING, PATIENT, rawPeer } from '../support/raw-peer.js';
import { effort, spoiled } from './spoiled.js';

// The decorators in peers.js need reflect-metadata, which farbuf loads. A dynamic import makes farbuf load first.
const { Peers } = await import('../../dist/core/peers/peers.js');

describe('control messages', () => {
  const nodes = useNodes(after);
  let node;
  let peer;
  let url;
  before(async () => {
    const options = { ...PATIENT, plugins: [], limits: { memory: '1MiB' }, log: 'silent' };
    [node, peer] = await Promise.all([nodes.node(), nodes.peer(options)]);
    url = await shareOn(peer, 'kv', 1000, { seed: 1, access: 'read' });
    await shareOn(peer, 'inbox', 1000);
  });
  afterEach('the node serves on, and its read-only share is as it was', async () => {
    assertSameBytes(await load(node, await node.lookup(url)), pattern(1000));
    assertSameBytes(await bytesOn(peer, 'kv'), pattern(1000));
  });

  async function greeted() {
    const raw = await rawPeer(peer);
    return { ...raw, theirs: (await raw.call('hello', GREETING)).result };
  }

  function assertAnswer(answer) {
    assert.ok(answer, 'the node hung up');
    assert.notEqual(answer.error?.code, 'INTERNAL', answer.error?.reason);
  }

  it('get an answer, whatever their arguments are', async () => {
    const raw = await greeted();
    const [share, inbox] = await Promise.all(
      ['kv', 'inbox'].map(async (name) => (await raw.call('lookup', { name })).result),
    );
    const selection = pieceList({ offset: 8, size: 10, stride: 20, indices: [3, 1] }).toString('base64');
    const copy = (op, own, other) => ({
      op,
      own: { id: own.id, selection },
      other: { share: other, selection, instance: raw.theirs.instance, authorities: [peer.address] },
      transport: 'local',
      zeroCopy: false,
    });
    const calls = [
      ['hello', GREETING],
      ['lookup', { name: 'kv' }],
      ['list', { prefix: 'k' }],
      ['room', { memory: 'host' }],
      ['create', { name: 'new', size: 10, memory: 'host', meta: { a: [1] }, inPlace: true }],
      ['remove', { name: 'kv' }],
      ['exchange', { id: 'none', value: 1 }],
      ['grant', { id: share.id, transport: 'tcp' }],
      ...['commit', 'discard', 'flush'].map((call) => [call, { id: share.id }]),
      ...['retireLink', 'dropLink'].map((call) => [call, { transport: 'tcp', id: 'none' }]),
      ...['read', 'write'].flatMap((op) => [copy(op, share, inbox), copy(op, inbox, share)]).map((it) => ['copy', it]),
    ];
    const anyCall = fc.oneof(...calls.map(([call, args]) => fc.tuple(fc.constant(call), spoiled(args))));
    await fc.assert(
      fc.asyncProperty(anyCall, async ([call, args]) => assertAnswer(await raw.call(call, args))),
      effort(500),
    );
  });

  it('get an answer to any greeting', async () => {
    const greet = fc.asyncProperty(spoiled({ ...GREETING, streams: 2 }), async (greeting) => {
      const raw = await rawPeer(peer);
      assertAnswer(await raw.call('hello', greeting));
      raw.socket.destroy();
    });
    await fc.assert(greet, effort(60));
  });

  it('at worst end their own connection, whatever their bytes are', async () => {
    const envelope = { id: 1, call: 'list', args: {}, cancel: true, working: true, error: { code: 'IO', reason: '' } };
    const framed = fc.uint8Array().map((bytes) => Buffer.concat([u32(bytes.length), bytes]));
    const messages = spoiled(envelope).map((message) => frame(CONTROL_FRAMES, message));
    const send = fc.asyncProperty(fc.oneof(framed, messages), async (bytes) => {
      const raw = await greeted();
      raw.socket.end(bytes);
      await raw.closed;
    });
    await fc.assert(send, effort(40));
  });

  it('cannot make the heartbeat divide by zero', async () => {
    const impatient = await nodes.node();
    const { hello } = Peers.prototype;
    Peers.prototype.hello = function () {
      return { ...hello.call(this), peerTimeout: Number.MIN_VALUE };
    };
    await impatient.list(peer.url).finally(() => (Peers.prototype.hello = hello));
  });

  it('are refused in few words, and at the first bad item of a million', async () => {
    const raw = await rawPeer(peer);
    const { error } = await raw.call('hello', { ...GREETING, memories: Array(1_000_000).fill(0) });
    assert.deepEqual([error.code, error.reason.length < 5000], ['PROTOCOL', true]);
  });
});
