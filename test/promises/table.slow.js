// Tests each guarantee in table/promises.js for every cell: a combination of caller, kind of memory and size.
import assert from 'node:assert/strict';
import { describeOnLinux } from '../support/linux.js';
import { CALLERS, useCallers } from './table/callers.js';
import { useCluster } from './table/cluster.js';
import { PROMISES } from './table/promises.js';

const MEMORIES = ['host', 'cuda:0', 'disk'];
// Pinned host memory is not tested separately, since it takes the same code paths as `host`.
const LIKE_HOST = ['cuda-host'];
// `large` exceeds both Python's staging buffer and the command line's chunk size, so copies are split.
const SIZES = { zero: 0, small: 1001, large: (9 << 20) + 1 };
const AXES = { caller: Object.keys(CALLERS), memory: MEMORIES, size: Object.keys(SIZES) };
const CELLS = AXES.caller.flatMap((caller) =>
  MEMORIES.flatMap((memory) => AXES.size.map((size) => ({ caller, memory, size }))),
);

const covers = (exception, cell) =>
  Object.keys(AXES).every((axis) => [exception[axis] ?? cell[axis]].flat().includes(cell[axis]));

describeOnLinux('the table of promises', () => {
  const cluster = useCluster();
  const callers = useCallers(cluster);

  it('has every kind of memory that a node offers', () =>
    assert.deepEqual(cluster.memories.toSorted(), [...MEMORIES, ...LIKE_HOST].toSorted()));

  for (const [promise, rows] of Object.entries(PROMISES)) {
    describe(promise, () => {
      it('is tested for every caller, kind of memory and size, or has a reason', () => {
        for (const { because, ...where } of rows.flatMap(({ except = [] }) => except)) {
          assert.ok(because, `${JSON.stringify(where)} is left out with no reason`);
          for (const [axis, values] of Object.entries(where))
            for (const value of [values].flat()) assert.ok(AXES[axis]?.includes(value), `no ${axis} is ${value}`);
        }
        const running = CELLS.filter((cell) => rows.some(({ except = [] }) => !except.some((it) => covers(it, cell))));
        for (const [axis, values] of Object.entries(AXES))
          assert.deepEqual([...new Set(running.map((cell) => cell[axis]))].toSorted(), values.toSorted());
      });

      for (const { claim, check, except = [] } of rows) {
        describe(claim, () => {
          for (const cell of CELLS) {
            const title = Object.values(cell).join(', ');
            const exception = except.find((it) => covers(it, cell));
            if (exception) it.skip(`${title} (${exception.because})`);
            else it(title, () => check(callers[cell.caller], cluster.newCell(cell.memory, SIZES[cell.size]), cluster));
          }
        });
      }
    });
  }
});
