// Tests that a third party can add a service and a storage plugin with nothing but `farbuf/plugin`.
import assert from 'node:assert/strict';
import { defineCalls, definePlugin, fields, MEMORY_PROVIDER, SERVICE, STORAGE, z } from 'farbuf/plugin';
import { inBuffer } from '../support/parts.js';
import { load, store } from '../support/pattern.js';
import { useNodes } from '../support/peers.js';
import { rawClient } from '../support/raw-client.js';

const providing = (...parts) =>
  definePlugin({ name: 'outside', apiVersion: 1, setup: (ctx) => parts.forEach((part) => ctx.provide(...part)) });

describe('an outside service', () => {
  const nodes = useNodes();
  const { add } = defineCalls({
    add: { args: z.object({ amount: fields.count }), result: fields.count, startsWork: true },
  });
  const counter = {
    name: 'counter',
    setup(ctx) {
      const heard = [];
      let total = 0;
      ctx.handle(add, ({ amount }) => (total += amount));
      ctx.operation(add, ({ amount }) => (total += amount));
      ctx.on('notify', ({ data }) => heard.push(String(data)));
      return { heard, add: (peer, amount) => ctx.peers.ask(peer, add, { amount }), status: () => ({ total }) };
    },
  };
  const open = (...services) => nodes.node({ plugins: [providing(...services.map((it) => [SERVICE, it]))] });

  it('answers its own call from peers and local clients, hears events and adds to the status', async () => {
    const [a, b] = [await open(counter), await open(counter)];
    assert.equal(await a.service(counter).add(b.url, 2), 2);
    const client = rawClient(b);
    assert.equal((await client.ask({ op: 'add', id: 1, amount: 3 })).result, 5);
    assert.equal((await client.ask({ op: 'add', id: 2, amount: 'x' })).error.code, 'INVALID');
    await client.leave();
    await a.notify(b.url, 'hello');
    assert.deepEqual((await a.status(b.url)).services, { counter: { total: 5 } });
    assert.deepEqual(b.service(counter).heard, ['hello']);
  });

  it('has its arguments checked, and is refused by a peer that lacks it or is draining', async () => {
    const [a, b, bare] = [await open(counter), await open(counter), await open()];
    await assert.rejects(a.service(counter).add(b.url, -1), { code: 'PROTOCOL' });
    await assert.rejects(a.service(counter).add(bare.url, 1), { code: 'PROTOCOL' });
    assert.throws(() => bare.service(counter), { code: 'NOT_FOUND' });
    await b.drain();
    await assert.rejects(a.service(counter).add(b.url, 1), /shutting down/);
  });

  it('starts and drains in order, and stops in reverse', async () => {
    const steps = [];
    const step = (text) => () => steps.push(text) > 0;
    const named = (name) => ({
      name,
      setup: () => ({ start: step(`start ${name}`), drain: step(`drain ${name}`), stop: step(`stop ${name}`) }),
    });
    const node = await open(named('a'), named('b'));
    assert.equal(await node.drain(), true);
    await node.close();
    assert.deepEqual(steps, ['start a', 'start b', 'drain a', 'drain b', 'stop b', 'stop a']);
  });

  it("cannot take over one of the core's calls", async () => {
    const { lookup } = defineCalls({ lookup: add });
    const thief = { name: 'thief', setup: (ctx) => ctx.handle(lookup, () => 0) };
    await assert.rejects(open(thief), { code: 'CONFIG', message: /thief.*lookup/ });
  });
});

describe('an outside storage', () => {
  const nodes = useNodes();

  /** A storage plugin that imitates an object store, and keeps its objects in a Map. */
  function bucketPlugin(objects) {
    const allocationOf = (bytes) => ({ bytes, free() {} });
    const entryOf = (name) => ({ name, size: objects.get(name).size, fromPeer: true });
    const provider = {
      name: 'bucket',
      kinds: () => [{ name: 'bucket', capacity: 1 << 30, cpu: false, pcieLegs: null }],
      allocate: (_, size) => allocationOf(Buffer.alloc(size)),
      ...inBuffer,
    };
    const storage = {
      kind: 'bucket',
      list: (prefix) => [...objects.keys()].filter((name) => name.startsWith(prefix)).map(entryOf),
      open(name) {
        const object = objects.get(name);
        return object && { ...entryOf(name), meta: object.meta, allocation: allocationOf(object.bytes) };
      },
      isCurrent: (name, { bytes }) => objects.get(name)?.bytes === bytes,
      commit: (name, { bytes }, details) => void objects.set(name, { bytes, ...details }),
      remove: (name) => void objects.delete(name),
    };
    return providing([MEMORY_PROVIDER, provider], [STORAGE, storage]);
  }

  it('keeps what a peer commits for a later node, which lists, serves and removes it', async () => {
    const objects = new Map();
    const [client, first] = [await nodes.node(), await nodes.node({ plugins: [bucketPlugin(objects)] })];
    const draft = await client.create(`${first.url}/models/w`, 5, { memory: 'bucket', meta: { step: 7 } });
    await store(client, draft, Buffer.from('bytes'));
    assert.equal(objects.size, 0);
    await draft.commit();
    await first.close();

    const second = await nodes.node({ plugins: [bucketPlugin(objects)] });
    assert.deepEqual(
      (await client.list(second.url)).map(({ name, memory }) => [name, memory]),
      [['models/w', 'bucket']],
    );
    const remote = await client.lookup(`${second.url}/models/w`);
    assert.deepEqual([String(await load(client, remote)), remote.meta], ['bytes', { step: 7 }]);
    await client.remove(`${second.url}/models/w`);
    assert.equal(objects.size, 0);
  });
});
