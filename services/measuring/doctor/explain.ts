// `doctor --explain`: searches a log for the error messages that plugins list as their known failures.
import { createReadStream } from 'node:fs';
import { stripVTControlCharacters } from 'node:util';
import { getOrAdd, loadSettings, type ConfigOptions } from '../../../core/index.js';
import { UsageError } from '../../usage-error.js';
import { freshKey } from '../processes.js';
import type { DoctorOptions } from './examine.js';
import type { Started } from './examiner.js';
import { Probe, STEP_TIMEOUT_MS } from './probe.js';

/** Lines longer than this are matched in parts, so that no pattern runs on unbounded text. */
const LONGEST_LINE = 4096;
const OVERLAP = 256;
const QUOTED = 200;

export interface Match {
  readonly plugin: string;
  /** The first line that matched, counted from 1. */
  readonly line: number;
  readonly text: string;
  /** How many lines matched. */
  count: number;
  readonly cause: string;
  readonly fix: string;
}

export async function explainLog(
  file: string,
  { timeout: deadlineMs = STEP_TIMEOUT_MS, ...config }: Omit<DoctorOptions, 'peer'> = {},
): Promise<Match[]> {
  const known = (await knownFailures(config, deadlineMs)).map(({ source, flags, ...rest }) => ({
    ...rest,
    // Drop the g and y flags, which would make each test begin where the last one ended.
    pattern: new RegExp(source, flags.replace(/[gy]/g, '')),
    lastLine: 0,
  }));
  const matches = new Map<object, Match>();
  await readLines(file, (raw, line) => {
    const text = stripVTControlCharacters(raw);
    for (const failure of known) {
      const { plugin, cause, fix, pattern } = failure;
      if (failure.lastLine === line || !pattern.test(text)) continue;
      failure.lastLine = line;
      getOrAdd(matches, failure, () => ({ plugin, line, text: quote(text, pattern), count: 0, cause, fix })).count++;
    }
  });
  return [...matches.values()];
}

/** Returns the part of the line around the match, with any hex string that could be a cluster key hidden. */
function quote(line: string, pattern: RegExp): string {
  const text = line.replace(/[0-9a-f]{64,}/gi, '(hidden)').trim();
  const start = text.length > QUOTED ? Math.max(0, text.search(pattern) - QUOTED / 4) : 0;
  return text.slice(start, start + QUOTED);
}

/**
 * Collects plugins' error patterns. Built-in plugins are included even if the rc file omits them, since the log being
 * searched may come from another machine.
 */
async function knownFailures(config: ConfigOptions, deadlineMs: number): Promise<Started['knownFailures']> {
  const options = { key: freshKey(), listen: false } as const;
  const probes = [new Probe({ ...config, ...options }, deadlineMs)];
  if ((await loadSettings(config)).plugins) {
    const env = { ...process.env, FARBUF_PLUGINS: '', FARBUF_TARGET: '' };
    probes.push(new Probe({ config: false, ...options }, deadlineMs, { env }));
  }
  const lists = await Promise.all(probes.map((probe) => probe.start().finally(() => probe.stop())));
  const all = lists.flatMap((started) => started.knownFailures);
  return [...new Map(all.map((failure) => [JSON.stringify(failure), failure])).values()];
}

async function readLines(file: string, onLine: (text: string, line: number) => void): Promise<void> {
  let decoder: InstanceType<typeof TextDecoder> | undefined;
  let [rest, line] = ['', 1];
  const takeLong = (text: string) => {
    for (; text.length > LONGEST_LINE; text = text.slice(LONGEST_LINE - OVERLAP))
      onLine(text.slice(0, LONGEST_LINE), line);
    return text;
  };
  try {
    for await (const chunk of file === '-' ? process.stdin : createReadStream(file)) {
      decoder ??= new TextDecoder(encodingOf(chunk));
      const lines = (rest + decoder.decode(chunk, { stream: true })).split('\n');
      const last = lines.pop() ?? '';
      for (const text of lines) onLine(takeLong(text).replace(/\r$/, ''), line++);
      rest = takeLong(last);
    }
  } catch (error) {
    if (!(error as NodeJS.ErrnoException).syscall) throw error;
    throw new UsageError(`cannot read ${file} (${(error as Error).message})`);
  }
  onLine(rest, line);
}

/** Detects a log's encoding from its first two bytes, since PowerShell saves redirected output as UTF-16. */
function encodingOf([first, second]: Buffer): string {
  if ((first === 0xff && second === 0xfe) || (first !== 0 && second === 0)) return 'utf-16le';
  return (first === 0xfe && second === 0xff) || (first === 0 && second !== 0) ? 'utf-16be' : 'utf-8';
}
