import { itConforms } from '../support/conformance.js';
import { itCatches, ONE_SIDED, SCRIPTED } from './faults.js';

describe('the conformance suite', () => {
  itConforms(ONE_SIDED, {
    title: 'passes a one-sided transport in TypeScript',
    light: true,
    groups: ['soft-nic host to host'],
  });
  itConforms(SCRIPTED, {
    title: 'passes a provider and a driver in JavaScript',
    light: true,
    grep: /^(memory|gpu|node|tcp scripted:0 to scripted:0)/,
    groups: ['memory scripted:0', 'gpu scripted:0', 'tcp scripted:0 to scripted:0'],
  });

  itCatches(ONE_SIDED, [
    ['a transport that completes early', 'early', /carries sizes/, /the copy resolved: .* should be .*payload/],
    ['a transport that loses a byte', 'lost-byte', /carries sizes/, /write: 65537 bytes .*: 1 of \d+ bytes are wrong/],
    [
      'a write after revoke',
      'no-revoke',
      /lands no byte after revoke/,
      /after revoke\(\) resolved: .* bytes are wrong/,
    ],
  ]);
});
