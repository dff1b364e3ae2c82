// Schemas for settings' values. Each also accepts a string, since environment variables are strings.
import { distance } from 'fastest-levenshtein';
import * as z from 'zod';
import { messageOf } from '../errors.js';
import { parseAddress } from './address.js';
import { parseDirectoryUrl } from './directory-url.js';
import { parseSize } from './size.js';

const MAX_TIMER_MS = 2 ** 31 - 1;
const MS_PER_UNIT: Record<string, number> = { ms: 1, s: 1000, m: 60_000, min: 60_000 };
const BOOLEANS = new Map([
  ...['true', 'yes', 'on', '1'].map((word) => [word, true] as const),
  ...['false', 'no', 'off', '0'].map((word) => [word, false] as const),
]);

/** Formats a user's value for a message. Long runs of hex digits are hidden, in case they are a misplaced key. */
export function shown(value: unknown): string {
  if (typeof value === 'string') return JSON.stringify(withoutKeys(value).slice(0, 80));
  if (typeof value === 'function') return 'a function';
  return Array.isArray(value) ? 'a list' : typeof value === 'object' && value ? 'a map' : String(value);
}

export function withoutKeys(text: string): string {
  return text.replace(/[0-9a-f]{32,}/gi, '...');
}

/** Returns `Did you mean "x"?` if a known word is close to `word`, and otherwise a list of all the known words. */
export function suggestion(word: string, known: readonly string[]): string {
  const plain = (text: string) =>
    text
      .slice(0, 100)
      .toLowerCase()
      .replace(/[\s_-]/g, '');
  const gap = (other: string) => distance(plain(word), plain(other));
  const nearest = known.toSorted((a, b) => gap(a) - gap(b))[0];
  const close = nearest !== undefined && gap(nearest) <= Math.min(2, nearest.length / 2);
  return close ? `Did you mean "${nearest}"?` : `Choose from: ${known.join(', ')}`;
}

const expected = (what: string) => ({
  error: ({ input }: { input?: unknown }) => `expected ${what}${input === undefined ? '' : `, not ${shown(input)}`}`,
});

/**
 * Builds the schema for a setting. `what` describes a valid value, for error messages. `read` parses the input, and
 * returns undefined or throws if the input is invalid.
 */
function value<Input extends z.ZodType, Output>(
  inputs: readonly Input[],
  what: string,
  read: (input: z.output<Input>) => Output | undefined,
) {
  return z.union(inputs, expected(what)).transform((input, context): Output => {
    let message = expected(what).error({ input });
    try {
      const output = read(input as z.output<Input>);
      if (output !== undefined) return output;
    } catch (error) {
      message = error instanceof Error ? error.message : messageOf(error);
    }
    context.addIssue({ code: 'custom', message, params: { value: true } });
    return z.NEVER;
  });
}

/** An object schema in which every key is optional, and an unknown key is an error. */
export function section<Shape extends z.ZodRawShape>(shape: Shape) {
  const known = Object.keys(shape).filter((key) => key !== '$schema');
  return z
    .strictObject(shape, {
      error: (issue) => {
        if (issue.code !== 'unrecognized_keys') return expected('keys with values').error(issue);
        const key = issue.keys[0]!;
        const help =
          key === 'key' ? 'Put the key in the file that keyFile names, or in FARBUF_KEY' : suggestion(key, known);
        return `unknown key ${shown(key)}. ${help}`;
      },
    })
    .partial();
}

export function oneOrMany<Item extends z.ZodType>(item: Item, what: string) {
  return z
    .union([z.array(item), item], expected(what))
    .transform((items) => (Array.isArray(items) ? items : [items]) as z.output<Item>[]);
}

export function text(what: string, pattern = /./) {
  return value([z.string()], what, (input) => {
    if (input.includes('\uFFFD')) throw new Error('it has a character that is not valid UTF-8. Save the file as UTF-8');
    if (/^\s*[\u2018\u201C]/.test(input)) throw new Error('it is in curly quotes. Use straight ones');
    return pattern.test(input.trim()) && !/\p{Cc}/u.test(input.trim()) ? input.trim() : undefined;
  });
}

export function choice<const Word extends string>(words: readonly Word[]) {
  return value([z.string()], `one of ${words.join(', ')}`, (input) => {
    const word = words.find((known) => known === input.trim().toLowerCase());
    if (!word) throw new Error(`unknown value ${shown(input)}. ${suggestion(input, words)}`);
    return word;
  }).meta({ examples: [...words] });
}

export function integer(least: number, most: number) {
  const what = least === most ? String(least) : `a whole number from ${least} to ${most}`;
  return value([z.number(), z.string()], what, (input) => {
    const number = /^\s*\d+\s*$/.test(String(input)) ? Number(input) : NaN;
    return number >= least && number <= most ? number : undefined;
  });
}

const booleanIn = (input: unknown) => BOOLEANS.get(String(input).trim().toLowerCase());

export const isOff = (input: unknown) => booleanIn(input) === false;

export const boolean = () => value([z.boolean(), z.number(), z.string()], 'true or false', booleanIn);

export const autoOrBoolean = () =>
  value([z.boolean(), z.number(), z.string()], 'auto, true or false', (input) =>
    input === 'auto' ? ('auto' as const) : booleanIn(input),
  );

export const size = () => value([z.number(), z.string()], 'a size such as 64GiB', parseSize);

export const duration = () =>
  value([z.number(), z.string()], 'a time from 1 ms to 24 days, such as 500 (milliseconds) or 30s', (input) => {
    const [, count, unit = 'ms'] = /^(\d+(?:\.\d+)?)\s*(ms|s|m|min)?$/.exec(String(input).trim().toLowerCase()) ?? [];
    const ms = Math.round(Number(count) * MS_PER_UNIT[unit]!);
    return ms >= 1 && ms <= MAX_TIMER_MS ? ms : undefined;
  });

/** Validates an address but keeps it as text, since its default port comes from another setting. */
function checkedAddress(input: string | number): string {
  parseAddress(String(input));
  return String(input);
}

export const address = () => value([z.string(), z.number()], 'HOST or HOST:PORT', checkedAddress);

export const directoryOrFalse = () =>
  value([z.string(), z.literal(false)], 'an etcd URL or false', (input) =>
    input === false || isOff(input) ? false : parseDirectoryUrl(input) && input.trim(),
  );

const METRICS_PORT = 9474;

/** The schema for the `metrics` setting. The address is on loopback unless the value names a host. */
export const metricsAddress = () =>
  value([z.boolean(), z.number(), z.string()], 'true, false, PORT or HOST:PORT', (input) => {
    const word = String(input).trim();
    const on = booleanIn(word);
    if (on === false) return false;
    return parseAddress(on ? '127.0.0.1' : /^\d+$/.test(word) ? `127.0.0.1:${word}` : word, METRICS_PORT);
  });

export const addressOrFalse = () =>
  value([z.string(), z.number(), z.literal(false)], 'HOST, HOST:PORT or false', (input) =>
    input === false || (input !== '0' && input !== 0 && isOff(input)) ? false : checkedAddress(input),
  );
