import { formatSize, measuring } from '../../../index.js';
import { printHeading, printLine, printTable } from '../../output.js';

const LEVELS: Record<string, string> = {
  hardware: 'hardware',
  'software-stack': 'real software stack',
  'stand-in': 'stand-in',
};

interface Entry {
  readonly status: string;
  readonly name: string;
  readonly text: string;
  readonly fix?: string;
}

const entryOf = ({ status, name, evidence, fix }: measuring.Check): Entry => ({ status, name, text: evidence, fix });

export function printReport(report: measuring.DoctorReport): void {
  const { version, platform, plugins, checks } = report;
  printLine(`farbuf ${version} on ${platform}`);
  const pluginEntries = plugins.map(({ name, status, reason, fix, memories, transports }) => {
    const provides = [
      memories.length > 0 && `memory ${memories.join(', ')}`,
      transports.length > 0 && `transports ${transports.join(', ')}`,
    ];
    return { status, name, text: reason ?? provides.filter(Boolean).join('; '), fix };
  });
  printEntries('Plugins', pluginEntries);
  // The plugin list above already says why a plugin is unavailable, so omit checks that only repeat that reason.
  const news = checks.filter(
    ({ plugin, evidence }) => !plugins.some(({ name, reason }) => name === plugin && reason === evidence),
  );
  printEntries('Checks', news.map(entryOf));
  printMatrix(report);
  printLevels(report);
  if (report.ok) return printHeading('Nothing failed.');
  const failures = [...pluginEntries, ...checks.map(entryOf), ...whyNot(report)].filter(({ status }) =>
    status.startsWith('fail'),
  );
  printEntries('What failed', failures);
}

function printEntries(title: string, entries: readonly Entry[]): void {
  if (entries.length === 0) return;
  printHeading(title);
  const rows = entries.flatMap(({ status, name, text, fix }) => {
    const lines = [text, ...(fix ? [`Fix: ${fix}`] : [])].flatMap((part) =>
      part.trimEnd().replaceAll('\t', '  ').split(/\r?\n/),
    );
    return lines.map((line, at) => (at === 0 ? ['', status, name, line] : ['', '', '', line]));
  });
  printTable(rows);
}

const pairOf = ({ memory, remoteMemory }: measuring.Trial) =>
  memory === remoteMemory ? memory : `${memory} to ${remoteMemory}`;
const unique = <T>(values: readonly T[]) => [...new Set(values)];

function printMatrix(report: measuring.DoctorReport): void {
  const { peer, matrix, chosen } = report;
  if (matrix.length === 0) return;
  const bytes = matrix.find((trial) => trial.verifiedBytes)?.verifiedBytes;
  const how = bytes ? `, by writing, reading and comparing ${formatSize(bytes)}` : '';
  printHeading(`Registration matrix with ${peer ?? 'a second process here'}${how}`);
  const transports = unique(matrix.map((trial) => trial.transport ?? ''));
  const rows = chosen.map((choice) => {
    const cells = transports.map((transport) =>
      cellOf(matrix.filter((it) => pairOf(it) === pairOf(choice) && it.transport === transport)),
    );
    return ['', pairOf(choice), ...cells, choice.verifiedBytes ? (choice.path?.transport ?? '') : choice.result];
  });
  printTable([['', 'memory', ...transports, 'chosen'], ...rows]);
  printEntries('Why not', whyNot(report));
}

/** Lists why test copies failed or were refused: one entry per reason, with the kinds of memory that it affects. */
function whyNot({ matrix, chosen }: measuring.DoctorReport): Entry[] {
  const troubled = [...matrix, ...chosen].filter(({ reason }) => reason);
  const groups = measuring.groupBy(troubled, (it) => JSON.stringify([it.result, it.transport, it.reason]));
  return [...groups.values()].map((trials) => {
    const { result, transport = 'chosen', reason, fix } = trials[0]!;
    return { status: result, name: transport, text: `${unique(trials.map(pairOf)).join(', ')}: ${reason}`, fix };
  });
}

function cellOf(trials: readonly measuring.Trial[]): string {
  const words = trials.map(({ result, path }) => (result === 'staged' ? `staged (${path?.hostCopies})` : result));
  return unique(words).length === 1 ? words[0]! : trials.map(({ op }, at) => `${op} ${words[at]}`).join(', ');
}

function printLevels({ plugins }: measuring.DoctorReport): void {
  printHeading('How far their authors have tested these paths');
  const rows = plugins.flatMap(({ name, status, testedPaths }) => {
    if (testedPaths.length === 0) return status === 'available' ? [['', name, '', 'not stated']] : [];
    const levelOf = ({ level, detail }: (typeof testedPaths)[number]) =>
      `${LEVELS[level] ?? level}${detail ? ` (${detail})` : ''}`;
    const levels = [...measuring.groupBy(testedPaths, levelOf)];
    return levels.map(([level, paths]) => ['', name, paths.map((path) => path.name).join(', '), level]);
  });
  printTable(rows);
}

export function printMatches(matches: readonly measuring.Match[]): void {
  if (matches.length === 0) printLine('No line matches a known failure.');
  for (const [at, { plugin, line, text, count, cause, fix }] of matches.entries()) {
    if (at > 0) printLine();
    printLine(`Line ${line}${count > 1 ? ` and ${count - 1} more` : ''}: ${text}`);
    printLine(`  Cause (${plugin}): ${cause}`);
    printLine(`  Fix: ${fix}`);
  }
}
