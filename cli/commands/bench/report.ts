import { formatSize, measuring } from '../../../index.js';
import { printHeading, printLine, printTable } from '../../output.js';

const { formatCount, formatPercent, formatRate, formatTime, namedEnds, rateOf } = measuring;

const LIMITS: Record<measuring.Limit, string> = {
  link: 'The limit is the link',
  'issue-rate': "The limit is the NIC's issue rate: send larger messages",
  'gpu-occupancy': 'The limit is GPU occupancy: post from more GPU threads',
  pcie: 'The limit is PCIe',
  cpu: 'The limit is the CPU',
  concurrency: 'The limit is too little in flight: raise the depth or the streams',
  unknown: 'Cannot tell what the limit is',
};

export function workCells({ op, memory, remoteMemory, size, pageSize, layers }: measuring.Workload): string[] {
  return [
    op === 'write' ? `write ${memory} → ${remoteMemory}` : `read  ${memory} ← ${remoteMemory}`,
    pageSize
      ? `${layers ? `${layers} × ` : ''}${size / pageSize / (layers ?? 1)} × ${formatSize(pageSize)}`
      : formatSize(size),
  ];
}

export function spreadCell({ spread, unsteady }: Pick<measuring.Row, 'spread' | 'unsteady'>): string {
  return `±${formatPercent(spread)}${unsteady ? '!' : ' '}`;
}

export const FIGURES = ['rate', 'spread', 'msg/s', 'of baseline', 'p50', 'p99'];

export function figureCells(row: measuring.Row): string[] {
  const { bytesPerSecond, ceilingBytesPerSecond: ceiling } = row;
  const cells = [
    formatRate(bytesPerSecond),
    spreadCell(row),
    formatCount(row.messagesPerSecond),
    ceiling ? formatPercent(bytesPerSecond / ceiling) : '-',
    formatTime(row.p50Us),
    formatTime(row.p99Us),
  ];
  return row.copies > 0 ? cells : cells.map(() => '-');
}

/** Formats the PCIe distance between GPU and NIC at both ends, as local/peer: for example `PIX/SYS`. */
function pairingCell({ ports }: measuring.Row): string {
  const ends = namedEnds(ports).map(([, list]) => [...new Set(list.flatMap(({ distance }) => distance ?? []))].join());
  return ends.some(Boolean) ? ends.map((end) => end || '-').join('/') : '';
}

export function printRows(rows: readonly measuring.ExplainedRow[], tolerance: number): void {
  const pairing = (cell: string) => (rows.some(pairingCell) ? [cell] : []);
  const lines = rows.map((row) => [
    row.path.codec ? `${row.path.transport} ${row.compression.toFixed(2)}×` : row.path.transport,
    ...workCells(row),
    String(row.depth),
    ...figureCells(row),
    ...pairing(pairingCell(row)),
    row.verified ? 'yes' : 'NO',
  ]);
  printTable(
    [['path', 'work', 'size', 'depth', ...FIGURES, ...pairing('GPU-NIC'), 'verified'], ...lines],
    [2, 3, 4, 5, 6, 7, 8, 9],
  );
  if (rows.some(({ unsteady }) => unsteady)) printUnsteady(tolerance, 'Try a longer --duration');

  const [first] = rows;
  if (first?.path.rejected.length) {
    printHeading(`Faster than ${first.path.transport}, but not used:`);
    for (const { transport, reason, fix } of first.path.rejected) printLine(`  ${transport}: ${reason}. ${fix}`);
  }
  for (const row of rows) if (row.explanation) printExplanation(row, row.explanation);
}

export function printUnsteady(tolerance: number, advice: string): void {
  printHeading(`! Too unsteady to quote: the spread is over ${100 * tolerance}%. ${advice}.`);
}

function printExplanation(base: measuring.Row, { limit, evidence, probes }: measuring.Explanation): void {
  const lines = [{ change: 'as above', row: base }, ...probes].map(({ change, row }) => [
    `  ${change}`,
    formatRate(rateOf(row)),
    spreadCell(row),
    formatCount(row.messagesPerSecond),
  ]);
  printHeading(`${base.path.transport}, ${workCells(base).join(', ')}, depth ${base.depth}:`);
  printTable([['  probe', 'median rate', 'spread', 'msg/s'], ...lines], [1, 2, 3]);
  printLine(`${LIMITS[limit]}.`);
  for (const line of evidence) printLine(`  - ${line}`);
}

export function printComparison({ date, rows, changes, unmatched }: measuring.Comparison): void {
  const lines = rows.map(({ before, now, ratio, noise, verdict, ...workload }) => [
    before.transport === now.transport ? now.transport : `${before.transport} → ${now.transport}`,
    ...workCells(workload),
    formatRate(before.bytesPerSecond),
    formatRate(now.bytesPerSecond),
    `${ratio >= 1 ? '+' : ''}${formatPercent(ratio - 1)}`,
    formatPercent(noise),
    verdict === 'slower' ? 'SLOWER' : verdict,
  ]);
  printHeading(`Against the run of ${date}:`);
  printTable([['path', 'work', 'size', 'before', 'now', 'change', 'noise', 'verdict'], ...lines], [2, 3, 4, 5, 6]);
  if (unmatched > 0) printLine(`Rows that only one of the runs has: ${unmatched}`);
  printLine(changes.length > 0 ? 'What else changed:' : 'The environment and the settings are the same.');
  for (const { name, before, now } of changes) printLine(`  ${name}: ${before ?? 'none'} → ${now ?? 'none'}`);
}
