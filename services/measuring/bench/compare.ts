import { UsageError } from '../../usage-error.js';
import type { Workload } from './measure.js';
import type { Saved } from './saved.js';
import { workloadOf } from './workloads.js';

type SavedRow = Saved['rows'][number];

export interface RowChange extends Workload {
  readonly before: { readonly bytesPerSecond: number; readonly transport: string };
  readonly now: { readonly bytesPerSecond: number; readonly transport: string };
  /** The rate now, as a multiple of the saved one. */
  readonly ratio: number;
  /** The noise margin: a ratio between 1 / (1 + noise) and 1 + noise counts as no change. */
  readonly noise: number;
  readonly verdict: 'slower' | 'faster' | 'same';
}

export interface Comparison {
  /** When the saved benchmark was run. */
  readonly date: string;
  readonly rows: readonly RowChange[];
  readonly changes: readonly { readonly name: string; readonly before: string | null; readonly now: string | null }[];
  /** How many workloads appear in the saved benchmark or the current one, but not in both. */
  readonly unmatched: number;
  readonly regressed: boolean;
}

/**
 * Finds the result with the same workload and requested transport. The transport actually used is ignored, so falling
 * back to a slower one shows as a regression.
 */
function twinOf<T extends Workload>(workload: Workload, others: readonly T[]): T | undefined {
  const key = (it: Workload) => JSON.stringify(workloadOf(it));
  return others.find((other) => key(other) === key(workload));
}

export function requireCommonRows(saved: Saved, workloads: readonly Workload[]): void {
  if (workloads.some((workload) => twinOf(workload, saved.rows))) return;
  throw new UsageError(
    'the saved benchmark has none of the rows that these flags ask for',
    'Leave out the flags that choose rows, and the saved ones are measured again',
  );
}

function circumstances({ version, settings, environment }: Saved): Map<string, string> {
  const peers = Object.entries(environment.remote ?? {}).map(([name, value]) => [`peer's ${name}`, value]);
  const all = [['farbuf', version], ...Object.entries(settings), ...Object.entries(environment.local), ...peers];
  return new Map(all.flatMap(([name, value]) => (value === undefined ? [] : [[String(name), String(value)]])));
}

/** Whether every rate measured for the first row is lower than every rate measured for the second. */
function isAllBelow({ windows: lower = [] }: SavedRow, { windows: upper = [] }: SavedRow): boolean {
  return Math.max(...lower) < Math.min(...upper);
}

export function compare(saved: Saved, current: Saved, tolerance: number): Comparison {
  const figures = ({ bytesPerSecond, path }: SavedRow) => ({ bytesPerSecond, transport: path.transport });
  const rows = current.rows.flatMap((row): RowChange[] => {
    const before = twinOf(row, saved.rows);
    if (!before) return [];
    const ratio = row.bytesPerSecond / before.bytesPerSecond;
    // The margin uses `spread`, the rates' relative standard deviation. A margin based on the standard error would be
    // too narrow, since rates vary more between two benchmarks than within one.
    const noise = Math.max(tolerance, 2 * Math.hypot(row.spread, before.spread));
    const isSlower = ratio < 1 / (1 + noise) && isAllBelow(row, before);
    const isFaster = ratio > 1 + noise && isAllBelow(before, row);
    const verdict = isSlower ? 'slower' : isFaster ? 'faster' : 'same';
    return [{ ...workloadOf(row), before: figures(before), now: figures(row), ratio, noise, verdict }];
  });
  const [then, now] = [circumstances(saved), circumstances(current)];
  const changes = [...new Set([...then.keys(), ...now.keys()])]
    .map((name) => ({ name, before: then.get(name) ?? null, now: now.get(name) ?? null }))
    .filter((change) => change.before !== change.now);
  const unmatched = current.rows.length - rows.length + saved.rows.filter((row) => !twinOf(row, current.rows)).length;
  return { date: saved.date, rows, changes, unmatched, regressed: rows.some(({ verdict }) => verdict === 'slower') };
}
