import { measuring } from '../../../index.js';
import { printLine, printTable } from '../../output.js';
import { NODE_HEAD, nodeRow, summaryOf, troublesOf } from './rows.js';

const { formatRate, formatTime, indexOf } = measuring;

const WIDEST_MATRIX = 12;

function printMatrix(
  title: string,
  links: readonly measuring.LinkReport[],
  cellOf: (link: measuring.LinkReport) => string,
): void {
  const names = [...new Set(links.map(({ from }) => from))];
  const between = indexOf(links);
  const cell = (link?: measuring.LinkReport) => (!link ? '' : link.verified ? cellOf(link) : 'failed');
  printLine();
  printTable([[title, ...names], ...names.map((from) => [from, ...names.map((to) => cell(between(from, to)))])]);
}

function printLinks(links: readonly measuring.LinkReport[]): void {
  if (links.length > WIDEST_MATRIX * (WIDEST_MATRIX - 1)) {
    printLine();
    return printLine('The matrix is too wide for a terminal: --html and --json have every link.');
  }
  printMatrix('path, from ↓ to →', links, ({ path }) => path?.transport ?? '');
  printMatrix('bandwidth', links, (link) => `${formatRate(link.bytesPerSecond ?? 0)}${link.marks.length ? ' !' : ''}`);
  printMatrix('latency', links, ({ p50Us = 0 }) => formatTime(p50Us));
}

export function printReport(report: measuring.ClusterReport): void {
  const { nodes, links = [] } = report;
  printTable([NODE_HEAD, ...nodes.map(nodeRow)]);
  if (links.length > 0) printLinks(links);
  const troubles = troublesOf(report);
  if (troubles.length > 0) printLine();
  for (const { kind, where, reason, fix } of troubles) {
    printLine(`! ${kind}: ${where}`);
    printLine(`    ${reason}${fix ? `. ${fix}` : ''}`);
  }
  printLine();
  printLine(summaryOf(report));
}
