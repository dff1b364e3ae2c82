// Tests `bench --explain` on made-up figures, for cases that explain.slow.js cannot produce reliably on real links.
import assert from 'node:assert/strict';
import { judge } from '../../../dist/services/measuring/bench/limits.js';
import { summarize } from '../../../dist/services/measuring/bench/windows.js';

const IDLE = { cores: 8, busy: 0.2, busiestThread: 0.1, eventLoop: 0.1 };
const SPINNING = { ...IDLE, busy: 1.1, busiestThread: 1 };
const NIC = { ports: { local: [{ name: 'nic', bytesPerSecond: 1000 }], remote: [] } };
const FLAT = { smaller: 1, larger: 1, depth: 1, nothing: 1 };
const BY_SIZE = { ...FLAT, smaller: 0.25, larger: 4 };

/** Returns the bottleneck that `judge` finds at 100 B/s. `gains` maps each varied setting to the speed-up it gave. */
function limitOf(gains, changes = {}, onDevice = false) {
  const at = (rate) => ({
    windows: [rate, rate, rate],
    verified: true,
    path: { hostCopies: 0, pcieCrossings: 0 },
    ports: { local: [], remote: [] },
    load: { local: IDLE, remote: IDLE },
  });
  const probes = Object.entries(gains).map(([varied, gain]) => ({ varied, change: varied, row: at(100 * gain) }));
  return judge({ row: { ...at(100), ...changes }, probes, sameHost: false, onDevice }).limit;
}

describe("bench's reasoning", () => {
  it("tells the peer's CPU from the link, and does not guess without the peer's word", () => {
    assert.equal(limitOf(FLAT), 'link');
    assert.equal(limitOf(FLAT, { load: { local: IDLE, remote: SPINNING } }), 'cpu');
    assert.equal(limitOf(FLAT, { load: { local: IDLE, remote: null } }), 'unknown');
  });

  it('does not take a thread that may be polling for a CPU limit', () => {
    const polling = { ...NIC, load: { local: SPINNING, remote: IDLE } };
    assert.equal(limitOf(FLAT, polling), 'unknown');
    assert.equal(limitOf(BY_SIZE, polling), 'unknown');
    assert.equal(limitOf({ ...BY_SIZE, threads: 1 }, polling), 'issue-rate');
    assert.equal(limitOf({ ...BY_SIZE, threads: 2 }, polling), 'cpu');
  });

  it("holds a row to the slower end's ports, unless it beats them", () => {
    const far = (bytesPerSecond) => ({ ports: { ...NIC.ports, remote: [{ name: 'nic', bytesPerSecond }] } });
    assert.equal(limitOf(BY_SIZE, far(110)), 'link');
    assert.equal(limitOf(BY_SIZE, far(10)), 'issue-rate');
  });

  it('blames PCIe only if host memory does better', () => {
    assert.equal(limitOf({ ...FLAT, host: 3 }, {}, true), 'pcie');
    assert.equal(limitOf({ ...FLAT, host: 1 }, {}, true), 'link');
  });

  it('cannot tell from drifting, erratic, ambiguous or wrong runs', () => {
    assert.equal(limitOf({ ...FLAT, nothing: 0.6 }), 'unknown');
    assert.equal(limitOf(FLAT, { windows: [40, 100, 160] }), 'unknown');
    assert.equal(limitOf({ ...FLAT, depth: 1.3 }), 'unknown');
    assert.equal(limitOf(FLAT, { verified: false }), 'unknown');
  });

  it('takes percentiles from single copies, and the spread from windows', () => {
    const windows = [
      [1, 1],
      [2, 2, 2, 2],
      [1, 1, 1, 1, 1, 9],
    ].map((times) => ({ times, seconds: 2 }));
    const figures = { copies: 12, seconds: 6, bytesPerSecond: 20, p50Us: 1000, p99Us: 9000 };
    assert.deepEqual(summarize(windows, 10), { ...figures, windows: [10, 20, 30], spread: 0.5 });
  });
});
