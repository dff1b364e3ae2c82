import assert from 'node:assert/strict';
import { asDarwin, describeOnStandIns, useMacs } from '../../stand-ins/apple/index.js';
import { shareOn } from '../../support/peers.js';
import { twoMacs } from './cabled.js';

describeOnStandIns('a node that knows that it is on a Mac', () => {
  const macs = useMacs();

  async function pathBetween(...machines) {
    const [a, b] = await twoMacs(macs, { env: machines, options: { loopedCable: false } });
    const read = async ({ node }, url) => (await node.copy(await node.lookup(url), await node.alloc(10))).path;
    return (await a.run(read, await shareOn(b, 'kv', 10))).transport;
  }

  it('takes thunderbolt to another Mac of the same name', async () => {
    assert.equal(await pathBetween(asDarwin('A', 'studio.local'), asDarwin('B', 'studio.local')), 'thunderbolt');
  });

  it('keeps shm after its Mac has changed its name', async () => {
    assert.equal(await pathBetween(asDarwin('A', 'studio.local'), asDarwin('A', 'studio.lan')), 'shm');
  });

  it('names the Local Network permission when a peer or etcd cannot be reached', async () => {
    const mac = await macs.mac({ env: { ...asDarwin('A'), FAKE_LOCAL_NETWORK: '127.0.1.' } });
    const fixes = await mac.run(async ({ node, farbuf }) => {
      const fixOf = (lookup) => lookup.catch(({ fix }) => fix);
      const listed = await farbuf.open({ config: false, key: 'ab'.repeat(32), directory: 'etcd://127.0.1.1:2379' });
      const found = [await fixOf(node.lookup('far://127.0.1.1:7400/kv')), await fixOf(listed.lookup('far://b/kv'))];
      await listed.close();
      return found;
    });
    for (const fix of fixes) assert.match(fix, /Privacy & Security, Local Network/);
  });
});
