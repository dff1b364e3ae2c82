import assert from 'node:assert/strict';
import { conformance, itConforms } from '../support/conformance.js';
import { itCatches, ONE_SIDED, SCRIPTED } from './faults.js';

describe('the conformance suite', () => {
  itConforms(ONE_SIDED, { title: 'passes a one-sided transport at every size', grep: /^soft-nic .*: carries/ });
  itConforms(SCRIPTED, { title: 'passes scripted memory at every size', grep: /^(memory|shm|tcp scripted:0 to scr)/ });

  itCatches(ONE_SIDED, [
    ['a read after revoke', 'no-revoke', /no read after revoke/, /succeeded, and should fail with STALE/],
    ['a key that ignores its access', 'any-access', /key for reading/, /in a read-only share/],
    ['bytes that land after a cancelled copy', 'no-fence', /cancelled copy/, /after the copy was cancelled/],
    ['a notification before its bytes', 'early', /notifies once/, /bytes are wrong/],
    ['a link that does not open', 'no-link', /carries sizes/, /the cable is unplugged/],
  ]);

  itCatches(SCRIPTED, [
    ['a provider that completes early', 'early', /copies sizes/, /bytes are wrong/],
    ['a provider that loses a byte', 'lost-byte', /copies sizes/, /4097 bytes .*: 1 of \d+ bytes are wrong/],
    ['a provider that writes past a piece', 'overrun', /copies unaligned/, /is zero and should be .*filler/],
    ['memory that is not zeroed', 'dirty', /is zeroed/, /after a free: .* should be zero/],
    ['an event that settles early', 'early-event', /until its event/, /after the copy/],
    ['a crash', 'crash', /keeps allocations/, /died with SIGKILL/],
    ['a hang', 'hang', /keeps allocations/, /no progress|could not be stopped|did not finish/, { timeout: 10_000 }],
    ['a plugin that keeps its process alive', 'leak', /^node/, /did not exit/, { timeout: 10_000 }],
  ]);

  it('goes on with new processes after a crash', async () => {
    const { results } = await conformance(SCRIPTED, {
      options: { fault: 'crash' },
      grep: /keeps allocations|its device/,
    });
    assert.deepEqual(
      results.map(({ status }) => status),
      ['failed', 'passed'],
    );
  });
});
