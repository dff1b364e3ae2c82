import { printable } from '../index.js';

export function printJson(value: unknown): void {
  process.stdout.write(`${JSON.stringify(value)}\n`);
}

export function printLine(text = ''): void {
  process.stdout.write(`${printable(text)}\n`);
}

/** Prints a line with a blank line above it. */
export function printHeading(text: string): void {
  printLine();
  printLine(text);
}

/** Prints a command's result: `value` with `--json`, and otherwise `text`. */
export function printResult({ json }: { json?: boolean }, value: unknown, text: string): void {
  if (json) printJson(value);
  else printLine(text);
}

/** Prints progress or a remark to stderr, to keep it apart from the result. */
export function printNote(text: string): void {
  process.stderr.write(`${printable(text)}\n`);
}

export function printWarning(text: string): void {
  printNote(`warning: ${text}`);
}

/** Prints an error and its fix, and sets the exit code to 1. `subject` names the node or URL that failed. */
export function printFailure(subject: string | undefined, error: { code: string; reason: string; fix?: string }): void {
  printNote(`farbuf: ${subject ? `${subject}: ` : ''}${error.reason} [${error.code}]`);
  if (error.fix) printNote(`  ${error.fix}`);
  process.exitCode = 1;
}

export const plural = (count: number, noun: string) => `${count} ${noun}${count === 1 ? '' : 's'}`;

export function tableLines(rows: readonly (readonly string[])[], rightAligned: readonly number[] = []): string[] {
  const cells = rows.map((row) => row.map(printable));
  const widths = (cells[0] ?? []).map((_, column) =>
    cells.reduce((most, row) => Math.max(most, row[column]?.length ?? 0), 0),
  );
  return cells.map((row) => {
    const padded = row.map((cell, column) =>
      cell[rightAligned.includes(column) ? 'padStart' : 'padEnd'](widths[column] ?? 0),
    );
    return padded.join('  ').trimEnd();
  });
}

export function printTable(...table: Parameters<typeof tableLines>): void {
  for (const line of tableLines(...table)) printLine(line);
}
