import { measuring, printable } from '../../../index.js';
import { printLine, tableLines } from '../../output.js';
import { NODE_HEAD, nodeRow, summaryOf, troublesOf } from './rows.js';

const { formatRate, formatTime, indexOf } = measuring;

const WIDEST_MATRIX = 12;

function matrixLines(
  title: string,
  links: readonly measuring.LinkReport[],
  cellOf: (link: measuring.LinkReport) => string,
): string[] {
  const [rows, columns] = [new Set(links.map(({ from }) => from)), new Set(links.map(({ to }) => to))];
  // If the senders and the receivers are the same set, give the columns the same order as the rows.
  const names = [...([...columns].every((it) => rows.has(it)) && columns.size === rows.size ? rows : columns)];
  const between = indexOf(links);
  const cell = (link?: measuring.LinkReport) => (!link ? '' : link.verified ? cellOf(link) : 'failed');
  const body = [...rows].map((from) => [from, ...names.map((to) => cell(between(from, to)))]);
  return ['', ...tableLines([[title, ...names], ...body])];
}

const rateCell = (link: measuring.LinkReport) =>
  `${formatRate(link.bytesPerSecond ?? 0)}${link.marks.length ? ' !' : ''}`;

function linkLines(links: readonly measuring.LinkReport[]): string[] {
  if (links.length === 0) return [];
  if (links.length > WIDEST_MATRIX * (WIDEST_MATRIX - 1))
    return ['', 'The matrix is too wide for a terminal: --html and --json have every link.'];
  return [
    ...matrixLines('path, from ↓ to →', links, ({ path }) => path?.transport ?? ''),
    ...matrixLines('bandwidth', links, rateCell),
    ...matrixLines('latency', links, ({ p50Us = 0 }) => formatTime(p50Us)),
  ];
}

function portsCell({ path }: measuring.LinkReport): string {
  const [first, ...others] = path?.placement?.ports ?? [];
  if (!first) return path?.transport ?? '';
  return others.length > 0 ? `${others.length + 1} rails` : `${first.source}>${first.destination}`.replace(/:1\b/g, '');
}

function pairLines(pairs: NonNullable<measuring.ClusterReport['pairs']>): string[] {
  return [...new Set(pairs.map(({ from }) => from))].flatMap((sender) => {
    const sent = pairs.filter(({ from }) => from === sender);
    const cells = sent.map((pair) => ({ ...pair, from: pair.fromMemory, to: pair.toMemory }));
    return [
      ...matrixLines(`${sender} ↓ to ${sent[0]?.to} →`, cells, rateCell),
      ...matrixLines('through', cells, portsCell),
    ];
  });
}

function reportLines(report: measuring.ClusterReport, nodeColumns = NODE_HEAD.length): string[] {
  const { nodes, links = [], pairs = [] } = report;
  const troubles = troublesOf(report).flatMap(({ kind, where, reason, fix }) => [
    `! ${kind}: ${where}`,
    `    ${reason}${fix ? `. ${fix}` : ''}`,
  ]);
  return [
    ...tableLines([NODE_HEAD, ...nodes.map(nodeRow)].map((row) => row.slice(0, nodeColumns))),
    ...linkLines(links),
    ...pairLines(pairs),
    ...(troubles.length > 0 ? ['', ...troubles] : []),
    '',
    summaryOf(report),
  ];
}

export function printReport(report: measuring.ClusterReport): void {
  for (const line of reportLines(report)) printLine(line);
}

/** Formats the report for a bug tracker, as a Markdown code block. Adds doctor's checks and omits key fingerprints. */
export function bugReport(report: measuring.ClusterReport): string {
  const checksOf = ({ name, status, checks }: measuring.NodeReport) => [
    '',
    `doctor on ${name} (${status?.platform ?? 'no answer'})`,
    ...(checks?.flatMap((check) => [
      `${check.status}: ${check.name}`,
      ...check.evidence.split(/\r?\n/).map((line) => `    ${line}`),
    ]) ?? ['It ran no checks for this peer. Add what "farbuf doctor" prints there.']),
  ];
  const lines = [
    `farbuf cluster --pairs, ${report.date}`,
    '',
    ...reportLines(report, NODE_HEAD.indexOf('keys')),
    ...report.nodes.flatMap(checksOf),
  ];
  return lines.map((line) => `${`    ${printable(line)}`.trimEnd()}\n`).join('');
}
