import { formatSize, measuring, printable, type GpuDevice } from '../index.js';

export interface Result {
  /** What was checked, such as `memory cuda:0`, `gpu cuda:0` or `tcp host to cuda:0`. */
  readonly group: string;
  readonly title: string;
  readonly status: 'passed' | 'failed' | 'skipped';
  readonly milliseconds: number;
  /** Why the check failed or was skipped. */
  readonly reason?: string;
  /** What the two processes printed during a check that failed. */
  readonly output?: string;
}

export interface Report {
  /** The version of the report format. */
  readonly version: 1;
  /** True if at least one check passed and none failed. */
  readonly ok: boolean;
  readonly farbuf: string;
  readonly machine: { readonly system: string; readonly cpu: string; readonly cores: number; readonly node: string };
  readonly gpus: readonly Pick<GpuDevice, 'kind' | 'model' | 'memoryBytes'>[];
  readonly light: boolean;
  readonly tested: readonly string[];
  readonly loaded: readonly string[];
  readonly unavailable: readonly { readonly name: string; readonly reason: string }[];
  readonly counts: Record<Result['status'], number>;
  readonly results: readonly Result[];
}

export function count(results: readonly Result[]): Report['counts'] {
  const counts = { passed: 0, failed: 0, skipped: 0 };
  for (const { status } of results) counts[status]++;
  return counts;
}

function formatCounts(results: readonly Result[]): string {
  const counts = Object.entries(count(results)).filter(([, number]) => number > 0);
  return counts.map(([status, number]) => `${number} ${status}`).join(', ') || 'no checks';
}

function indent(text = '', depth: number): string[] {
  return text ? text.split('\n').map((line) => ' '.repeat(depth) + line) : [];
}

/** Formats the report as plain text, to paste into a bug report. */
export function formatReport(report: Report): string {
  const { farbuf, machine, gpus, tested, loaded, unavailable, results } = report;
  const groups = [...measuring.groupBy(results, ({ group }) => group)];
  const width = Math.max(0, ...groups.map(([group]) => group.length));
  const lines = [
    `farbuf ${farbuf} conformance report: ${tested.join(', ')}${report.light ? ' (light run)' : ''}`,
    `Machine: ${machine.system}, ${machine.cores} cores of ${machine.cpu}, Node ${machine.node}`,
    ...gpus.map(({ kind, model, memoryBytes }) => `GPU ${kind}: ${model}, ${formatSize(memoryBytes)}`),
    `Loaded: ${loaded.join(', ')}`,
    ...unavailable.map(({ name, reason }) => `Unavailable: ${name}: ${reason}`),
    '',
    ...groups.flatMap(([group, own]) => {
      const details = own
        .filter(({ status }) => status !== 'passed')
        .flatMap(({ status, title, reason, output }) =>
          status === 'skipped'
            ? [`  skipped: ${title}: ${reason}`]
            : [`  FAILED: ${title}`, ...indent(reason, 4), ...indent(output, 6)],
        );
      return [`${group.padEnd(width)}  ${formatCounts(own)}`, ...details];
    }),
    '',
    `${report.ok ? 'PASS' : 'FAIL'}: ${formatCounts(results)}`,
  ];
  return lines.map((line) => printable(line)).join('\n');
}
