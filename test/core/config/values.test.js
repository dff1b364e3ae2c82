import assert from 'node:assert/strict';
import * as fc from 'fast-check';
import { formatAddress, isLoopback, parseAddress } from '../../../dist/core/config/address.js';
import { formatSize, parseSize } from '../../../dist/core/config/size.js';

describe('sizes', () => {
  it('reads binary and decimal units', () => {
    for (const text of ['4G', '4g', '4Gi', '4 GiB', ' 4gib ', '4096M', '4294967296', '4294967296 B', 2 ** 32]) {
      assert.equal(parseSize(text), 2 ** 32, text);
    }
    assert.deepEqual(
      ['4gb', '1.5GB', '4.35MB', '.5K', '1.1KiB', '0'].map(parseSize),
      [4e9, 1.5e9, 4_350_000, 512, 1126, 0],
    );
  });

  it('refuses what is ambiguous, negative, fractional or too large', () => {
    const malformed = ['', '.', 'G', '.G', '1,5GB', '1,000', '4 X', '4GiBs', NaN, null];
    const impossible = ['-1', -1, '1.5', 0.5, '8192P', 2 ** 53];
    for (const bad of [...malformed, ...impossible])
      assert.throws(() => parseSize(bad), { code: 'INVALID' }, String(bad));
  });

  it('prints sizes that read back to within a percent', () => {
    assert.deepEqual([0, 1023, 1536, 2 ** 30 - 1].map(formatSize), ['0 B', '1023 B', '1.5 KiB', '1 GiB']);
    const near = (bytes) => Math.abs(parseSize(formatSize(bytes)) - bytes) <= bytes / 100;
    fc.assert(fc.property(fc.integer({ min: 0, max: 2 ** 52 }), near), { seed: 1 });
  });
});

describe('addresses', () => {
  it('reads names, IPv4 and IPv6, with and without a port', () => {
    const cases = {
      'a.local': 'a.local:7400',
      ' a:1 ': 'a:1',
      '127.0.0.1:0': '127.0.0.1:0',
      '::1': '[::1]:7400',
      '[::]': '[::]:7400',
      '[fe80::1%eth0]:65535': '[fe80::1%eth0]:65535',
    };
    for (const [text, full] of Object.entries(cases)) assert.equal(formatAddress(parseAddress(text)), full);
    assert.deepEqual(parseAddress('[::1]', 9), { host: '::1', port: 9 });
  });

  it('refuses the rest', () => {
    const badHosts = ['', '7400', ':7400', 'a b', '[a]:1', '10.0.2', 'far://a', 'a/b', '-a'];
    const badPorts = ['a:', 'a:65536', 'a:1:2'];
    for (const bad of [...badHosts, ...badPorts]) assert.throws(() => parseAddress(bad), { code: 'INVALID' }, bad);
  });

  it('knows loopback in each spelling', () => {
    for (const host of ['localhost', '127.9.0.1', '::1', '0:0:0:0:0:0:0:1', '::ffff:127.0.0.1'])
      assert.ok(isLoopback(host), host);
    for (const host of ['0.0.0.0', '::', '128.0.0.1', '127.0.0.1.example', 'a']) assert.ok(!isLoopback(host), host);
  });
});
