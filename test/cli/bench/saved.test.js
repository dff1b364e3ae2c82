import assert from 'node:assert/strict';
import { join } from 'node:path';
import { compare } from '../../../dist/services/measuring/bench/compare.js';
import { saverTo } from '../../../dist/cli/output-file.js';
import { readSaved } from '../../../dist/services/measuring/bench/saved.js';
import { useCommandLine } from '../../support/command-line.js';

const ROW = { op: 'write', size: 4096, depth: 4, memory: 'host', remoteMemory: 'host', path: { transport: 'verbs' } };

/** Saved benchmark results in format version 1, which must stay readable. */
const run = (row, others) => ({
  format: 'farbuf-bench',
  formatVersion: 1,
  version: '0.1.0',
  date: '2026-01-01T00:00:00.000Z',
  settings: { duration: 0.7, windows: 5 },
  environment: { local: {}, remote: null },
  rows: [{ ...ROW, bytesPerSecond: 100, spread: 0.01, ...row }],
  ...others,
});

describe('a saved benchmark', () => {
  const cli = useCommandLine();

  it('is slower only beyond the tolerance and the spread of both runs', () => {
    const verdict = (before, now) => compare(run(before), run(now), 0.05).rows[0].verdict;
    assert.equal(verdict({}, { bytesPerSecond: 96 }), 'same');
    assert.equal(verdict({}, { bytesPerSecond: 90 }), 'slower');
    assert.equal(verdict({}, { bytesPerSecond: 110 }), 'faster');
    assert.equal(verdict({ spread: 0.1 }, { bytesPerSecond: 90 }), 'same');
    assert.equal(verdict({}, { bytesPerSecond: 90, spread: 0.1 }), 'same');
    assert.equal(verdict({ spread: 0.6 }, { bytesPerSecond: 10 }), 'slower');
  });

  it('matches a row that fell back to another transport, and counts those it cannot match', () => {
    assert.ok(compare(run(), run({ bytesPerSecond: 20, path: { transport: 'tcp' } }), 0.05).regressed);
    const { rows, unmatched } = compare(run(), run({ depth: 8 }), 0.05);
    assert.deepEqual([rows, unmatched], [[], 2]);
  });

  it('is read with fields that a later farbuf added', async () => {
    const { rows } = await readSaved(cli.write('run.json', JSON.stringify(run({ added: 1 }, { added: 2 }))));
    assert.equal(rows[0].bytesPerSecond, 100);
  });

  for (const [content, reason] of [
    ['{', /not JSON/],
    [null, /not a saved benchmark/],
    [run({}, { formatVersion: 2 }), /version 2, and this farbuf reads 1/],
    [run({ bytesPerSecond: 'fast' }), /rows\.0\.bytesPerSecond/],
    [run({ pageSize: 1000 }), /whole number of pages/],
  ]) {
    it(`is refused with ${reason}`, async () => {
      const file = cli.write('run.json', typeof content === 'string' ? content : JSON.stringify(content));
      await assert.rejects(readSaved(file), reason);
    });
  }

  it('has its place checked before anything is measured', async () => {
    for (const place of [cli.folder, join(cli.folder, 'absent/run.json'), join(cli.write('file', ''), 'run.json')])
      await assert.rejects(saverTo(place), /cannot save to/);
  });
});
