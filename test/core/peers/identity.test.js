import assert from 'node:assert/strict';
import { once } from 'node:events';
import fs from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import sinon from 'sinon';
import { useCommandLine } from '../../support/command-line.js';
import { describeOnLinux } from '../../support/linux.js';
import { load } from '../../support/pattern.js';
import { useNodes } from '../../support/peers.js';
import { useProxies } from '../../support/proxy.js';
import { GREETING, PATIENT, rawPeer } from '../../support/raw-peer.js';

describe('a URL or a reply', () => {
  const nodes = useNodes();
  const proxyTo = useProxies();
  const cli = useCommandLine();
  const named = (name, options) => nodes.node({ serve: true, name, ...options });
  const knowing = (targets) => nodes.node({ config: cli.write('rc.json', JSON.stringify({ targets })) });
  const offer = (node, text) => node.share(node.wrap(Buffer.from(text)), { name: 'kv' });
  const read = async (node, url) => String(await load(node, await node.lookup(url)));

  it('tells apart two processes with one host name and one PID', async () => {
    const asPid1 = { execArgv: ['--import', 'data:text/javascript,Object.defineProperty(process,"pid",{value:1})'] };
    const [node, ...twins] = await Promise.all([nodes.node(), nodes.peer({}, asPid1), nodes.peer({}, asPid1)]);
    for (const twin of twins) {
      const notified = once(node, 'notify');
      await twin.run((scope, url) => scope.node.notify(url, 'question'), node.url);
      await notified;
    }
    for (const [index, twin] of twins.entries()) await node.notify(twin.name, `answer ${index}`);
    const answers = twins.map((twin) =>
      twin.run(async ({ notifications }) => {
        await new Promise(setImmediate);
        return notifications.map(({ data }) => Buffer.from(data).toString());
      }),
    );
    assert.deepEqual(await Promise.all(answers), [['answer 0'], ['answer 1']]);
  });

  it('reaches each of two nodes of one name by its address', async () => {
    const [node, a, b] = await Promise.all([nodes.node(), named('twin'), named('twin')]);
    await Promise.all([offer(a, 'a'), offer(b, 'b')]);
    const seen = [];
    for (const { address } of [a, b, a]) seen.push(await read(node, `far://twin@${address}/kv`));
    assert.deepEqual(seen, ['a', 'b', 'a']);
  });

  it('fails for a name that two connected nodes have, until one has gone', async () => {
    const [node, a, b] = await Promise.all([nodes.node(), named('twin'), named('twin')]);
    for (const twin of [a, b]) await twin.describe(node.url);
    await assert.rejects(node.notify('twin', 'reply'), { code: 'INVALID', message: /2 connected nodes are called/ });
    await Promise.all([once(node, 'peerLost'), b.close()]);
    await Promise.all([once(a, 'notify'), node.notify('twin', 'reply')]);
  });

  it('fails when another node has taken over the port', async () => {
    const [node, successor] = await Promise.all([nodes.node(), nodes.node()]);
    await offer(successor, 'x');
    await assert.rejects(read(node, `far://gone@${successor.address}/kv`), {
      code: 'PEER_LOST',
      message: new RegExp(`${successor.name} answers at its address`),
    });
    const { url } = await proxyTo(successor.address);
    assert.equal(await read(node, `${url.replace('//', `//${successor.name}@`)}/kv`), 'x');
  });

  it("fails for a target that was given another target's port, and lets an alias be", async () => {
    const [b, plain] = await Promise.all([named('b'), named('elsewhere')]);
    const node = await knowing({
      b: { address: b.address },
      c: { address: b.address },
      alias: { address: plain.address },
    });
    const { delivered, failed } = await node.broadcast(await node.alloc(10), 'far://b,c,alias/w');
    assert.deepEqual(
      delivered.map((it) => it.node),
      ['b', 'alias'],
    );
    assert.match(failed[0].error.message, /^c: the target b answers at its address\. Correct the address of c in /);
  });

  describeOnLinux('where /proc is hidden', () => {
    async function withoutProc(open) {
      const stub = sinon.stub(fs, 'readFileSync').callThrough();
      stub.withArgs('/proc/sys/kernel/random/boot_id').throws(Object.assign(new Error('hidden'), { code: 'ENOENT' }));
      syncBuiltinESMExports();
      return open().finally(() => {
        stub.restore();
        syncBuiltinESMExports();
      });
    }

    it('says that it cannot tell where the peer is', async () => {
      const [sighted, blind] = [await nodes.node(), await withoutProc(() => nodes.node())];
      for (const [node, owner, who] of [
        [sighted, blind, blind.name],
        [blind, sighted, 'this node'],
      ]) {
        const remote = await node.lookup((await owner.share(await owner.alloc(1))).url);
        const [{ transport, reason }] = (await node.copy(remote, await node.alloc(1))).path.rejected;
        assert.equal(transport, 'shm');
        assert.match(reason, new RegExp(`cannot tell .* because ${who} cannot read /proc`));
      }
    });
  });

  it('goes to neither of two older nodes that took one name', async () => {
    const node = await nodes.node(PATIENT);
    const twins = [await rawPeer(node), await rawPeer(node)];
    for (const [index, twin] of twins.entries()) await twin.call('hello', { ...GREETING, instance: `run ${index}` });
    await assert.rejects(node.describe('raw'), { code: 'INVALID' });
    for (const { socket } of twins) socket.destroy();
  });
});
