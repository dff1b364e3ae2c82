import type { Settings } from './config/settings.js';
import type { LogFields, Logger, LogLevel } from './contracts/plugin.js';
import { printable } from './text.js';
import { ignore } from './waiting.js';

const LEVELS = ['debug', 'info', 'warn', 'error', 'silent'] as const;
const MOST_UNREAD_BYTES = 1 << 20;

/** Escapes the control characters that JSON leaves unescaped, since a terminal would act on them. */
const escaped = (json: string) =>
  json.replace(
    /[\u007f-\u009f\u2028-\u202e\u2066-\u2069]/g,
    (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );

/** Writes a log line, or drops it if stderr is broken or backed up: logging must never stop a node. */
function write(line: string): void {
  const { stderr } = process;
  if (stderr.writableLength > MOST_UNREAD_BYTES) return;
  stderr.write(`${line}\n`, (error) => {
    // stderr is about to emit this error as an event. Swallow only that event, not the program's own errors.
    if (error && stderr.listenerCount('error') === 0) stderr.once('error', ignore);
  });
}

export function createLogger({ log, logFormat }: Pick<Settings, 'log' | 'logFormat'>, node: string): Logger {
  const at = (level: LogLevel) => (message: string, fields?: LogFields) => {
    if (LEVELS.indexOf(level) < LEVELS.indexOf(log)) return;
    const line =
      logFormat === 'json'
        ? escaped(JSON.stringify({ ...fields, v: 1, time: new Date().toISOString(), level, node, message }))
        : `farbuf ${level}: ${printable(message)}`;
    write(line);
  };
  return { debug: at('debug'), info: at('info'), warn: at('warn'), error: at('error') };
}
