import assert from 'node:assert/strict';
import { knownFailures } from '../../../dist/plugins/macos-metal/known-failures.js';
import { describeOnStandIns, useMacs } from '../../stand-ins/apple/index.js';

const CABLED = 'rdma_en2 127.0.1.1 127.0.1.2,rdma_en3 - -';

describeOnStandIns("macos-metal's checks, on stand-ins", () => {
  const macs = useMacs();
  const check = (mac, name) =>
    mac.run(({ node }, wanted) => node.plugins[1].checks.find((it) => it.name === wanted).run(), name);

  const ports = (FAKE_RDMA_PORTS, more) => ({ FAKE_RDMA_PORTS, ...more });
  const casesByCheck = {
    'Thunderbolt RDMA': [
      ['an older macOS', {}, 'warning', /26\.2/],
      ['RDMA turned off', ports('', { FAKE_RDMA_CTL: 'disabled' }), 'warning', /turned off.*rdma_ctl enable/],
      ['Thunderbolt 4', ports(''), 'warning', /no device that supports it.*Thunderbolt 5/],
    ],
    'Thunderbolt ports': [
      ['no IPv4 address', ports('rdma_en2 - 127.0.1.2'), 'failure', /ifconfig en2 inet/],
      ['no cable', ports('rdma_en2 - -'), 'warning', /is down/],
      ['domains used up', ports(CABLED, { FAKE_RDMA_DOMAINS: 0 }), 'failure', /restart/],
    ],
    'Thunderbolt Bridge': [['the bridge', ports(CABLED, { FAKE_BRIDGE_MEMBERS: 'en1 en2' }), 'warning', /holds en2,/]],
    'Zero-copy proof': [
      ['memory that does not register', ports(CABLED, { FAKE_RDMA_REGIONS: 12 }), 'failure', /refused/],
    ],
  };
  for (const [name, cases] of Object.entries(casesByCheck)) {
    for (const [what, env, status, words] of cases) {
      it(`diagnoses ${what}`, async () => {
        const finding = await check(await macs.mac({ env }), name);
        assert.equal(finding.status, status);
        assert.match(`${finding.evidence} ${finding.fix}`, words);
      });
    }
  }
});

describe("macos-metal's known failures", () => {
  const lines = {
    '[jaccl] Changing queue pair to RTR failed with errno 22': /IPv4 GID/,
    'RTR errno 16 (EBUSY)': /queue pairs/,
    '[jaccl] Changing queue pair to RTR failed with errno 60': /other end of this cable/,
    "[jaccl] Couldn't allocate protection domain": /protection domains/,
    'dyld: Library not loaded: /usr/lib/librdma.dylib': /linked against/,
    '[jaccl] Recv failed with errno=2': /side channel/,
  };
  it('give one cause for each reported line', () => {
    for (const [line, cause] of Object.entries(lines)) {
      const found = knownFailures.filter(({ pattern }) => pattern.test(line));
      assert.equal(found.length, 1, line);
      assert.match(found[0].cause, cause);
    }
  });
});
