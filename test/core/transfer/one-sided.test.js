import assert from 'node:assert/strict';
import { FarbufError } from 'farbuf/plugin';
import sinon from 'sinon';
import { fastTransport, oneSidedLink } from '../../support/parts.js';
import { useNodes } from '../../support/peers.js';

describe('one-sided links', () => {
  const nodes = useNodes();

  /** Opens two nodes whose fastest transport makes one-sided links with these methods. */
  async function linkedBy(methods, options) {
    const nic = fastTransport('nic', async () => oneSidedLink(methods), { sort: 'direct' });
    const open = () => nodes.node({ plugins: [nic], log: 'silent', ...options });
    const [owner, node] = [await open(), await open()];
    const region = await owner.alloc(100);
    const share = await owner.share(region.slice(10, 50), { access: 'write' });
    return { node, region, share, local: await node.alloc(50), remote: await node.lookup(share.url) };
  }

  it('grants once, for no more than the share, and revokes with it', async () => {
    const revoke = sinon.spy();
    const grant = sinon.stub().returns({ key: 1, revoke });
    const { node, share, local, remote } = await linkedBy({ grant });
    await Promise.all([node.copy(local, remote), node.copy(remote, local)]);
    sinon.assert.calledOnceWithMatch(grant, [sinon.match({ offset: 10, length: 50 })], 'write');
    sinon.assert.notCalled(revoke);
    await share.revoke();
    sinon.assert.calledOnce(revoke);
  });

  it('takes the next path when a grant fails, says why, and asks again when it is named', async () => {
    const grant = sinon.stub().returns({ key: 1, revoke() {} });
    grant.onFirstCall().throws(new FarbufError('NO_PATH', 'too much memory is locked'));
    const { node, region, local, remote } = await linkedBy({ grant });
    local.bytes().fill(7);
    const { path } = await node.copy(local, remote);
    assert.deepEqual([path.transport, region.bytes()[59]], ['shm', 7]);
    assert.match(path.rejected[0].reason, /too much memory is locked/);
    assert.equal((await node.copy(local, remote, { transport: 'nic' })).path.transport, 'nic');
  });

  it('never frees memory that a move which cannot be stopped may still touch', async () => {
    const aborter = new AbortController();
    const move = () => new Promise(() => aborter.abort());
    const { node, local, remote } = await linkedBy({ move }, { timeouts: { fence: 200 } });
    await assert.rejects(node.copy(remote, local, { signal: aborter.signal }), { code: 'FENCE_FAILED', fenced: false });
    await assert.rejects(local.free(), { code: 'FENCE_FAILED' });
  });
});
