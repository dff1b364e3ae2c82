import assert from 'node:assert/strict';
import { pairPorts } from '../../../dist/plugins/verbs/pairing.js';
import { ownGids } from '../../../dist/plugins/verbs/ports.js';

const ipv4 = (address) => `00000000000000000000ffff${Buffer.from(address.split('.').map(Number)).toString('hex')}`;
const LINK_LOCAL = 'fe80'.padEnd(32, '0');

const port = (name, ...addresses) => ({
  name,
  gids: [LINK_LOCAL, ...addresses.map(ipv4)].map((hex, index) => ({ index, type: 'RoCE v2', hex })),
});
const paired = (...lists) =>
  pairPorts(...lists).map((ends) => ends.map((end) => `${end.port.name}/${end.gid.index}`).join(' '));

describe('pairing RDMA ports', () => {
  it('pairs by network, whatever the order', () => {
    const [ours, theirs] = [
      [port('a', '10.0.0.1'), port('b', '10.0.1.1')],
      [port('x', '10.0.1.2'), port('y', '10.0.0.2')],
    ];
    assert.deepEqual(paired(ours, theirs), ['a/1 y/1', 'b/1 x/1']);
  });

  it("uses a pod's own address, however many of other pods the NIC lists first", () => {
    const listed = port('a', ...Array.from({ length: 21 }, (_, index) => `10.0.0.${index + 1}`)).gids;
    const gids = listed.map((gid) => ({ ...gid, bytes: Buffer.from(gid.hex, 'hex') }));
    const ours = { name: 'a', gids: ownGids(gids, ['127.0.0.1', '10.0.0.21']) };
    assert.deepEqual(paired([ours], [port('x', '10.0.0.99')]), ['a/21 x/1']);
    assert.deepEqual(ownGids(gids, ['127.0.0.1']), gids);
  });

  it('pairs ports of one network in their order, and each once', () => {
    const ours = [port('a', '10.0.0.1'), port('b', '10.0.0.200'), port('c', '10.0.0.3')];
    assert.deepEqual(paired(ours, [port('x', '10.0.0.201'), port('y', '10.0.0.2')]), ['a/1 x/1', 'b/1 y/1']);
  });

  it("picks the one of a port's addresses that is on the peer's network", () => {
    assert.deepEqual(paired([port('a', '172.17.0.1', '10.0.0.1')], [port('x', '10.0.0.2')]), ['a/2 x/1']);
  });

  it('uses link-local addresses only when one end has no other', () => {
    assert.deepEqual(paired([port('a', '10.0.0.1')], [port('x')]), ['a/0 x/0']);
  });

  it('does not pair InfiniBand with RoCE', () => {
    assert.deepEqual(paired([port('a')], [{ name: 'x', gids: [{ index: 0, type: 'IB', hex: LINK_LOCAL }] }]), []);
  });
});
