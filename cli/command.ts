// What all commands share: flags, argument parsers, and helpers that open and close a node.
import { InvalidArgumentError, Option, type Command } from 'commander';
import {
  asUsage,
  safetensors,
  FarbufError,
  open,
  parseUrl,
  type ConfigOptions,
  type FarbufNode,
  type OpenOptions,
} from '../index.js';

export interface CommonFlags {
  json?: boolean;
  config?: string;
  target?: string;
}

export function defineCommand(parent: Command, usage: string, description: string, example: string): Command {
  return parent
    .command(usage)
    .description(description)
    .option('--json', 'print the result as JSON')
    .option('--config <file>', 'the rc file to read')
    .option('--target <name>', "take this target's settings")
    .addHelpText('after', `\nExample:\n  ${example}`);
}

export function configOf({ config, target }: CommonFlags): ConfigOptions {
  return { config, target };
}

/** Wraps a parser so that its errors are reported as usage errors. */
export function parsedBy<T>(parse: (text: string) => T): (text: string) => T {
  return (text) => {
    try {
      return parse(text);
    } catch (error) {
      throw new InvalidArgumentError((error as Error).message);
    }
  };
}

export const wholeNumber = (most: number, least = 1) =>
  parsedBy((text) => {
    if (!/^\d+$/.test(text) || Number(text) < least || Number(text) > most)
      throw new Error(`Give a whole number from ${least} to ${most}.`);
    return Number(text);
  });

/** Makes a parser for a number above 0 and up to `most`. The text may end in `unit`, as in "5s". */
export const positiveNumber = (most: number, refusal: string, unit = '') =>
  parsedBy((text) => {
    const value = Number(text.replace(new RegExp(`${unit}$`), ''));
    if (!(value > 0 && value <= most)) throw new Error(refusal);
    return value;
  });

export const seconds = positiveNumber(3600, 'Give a number of seconds above 0, up to 3600.', 's');

/** Validates one `--tensors` glob and adds it to the earlier ones, since the flag may be repeated. */
export function collectGlob(glob: string, earlier: string[] | boolean | undefined): string[] {
  parsedBy((text) => new safetensors.TensorGlobs([text]))(glob);
  return [...(Array.isArray(earlier) ? earlier : []), glob];
}

export const parseUrlArgument = (text: string) => asUsage(() => parseUrl(text));

/** Checks a URL argument, and returns the URL of its node alone: `far://NODE`. */
export const nodeUrl = (text: string) => `far://${parseUrlArgument(text).node}`;

/**
 * Runs `work` with an AbortSignal. The first SIGINT or SIGTERM aborts it, so that `work` can clean up, and a second
 * ends the process. If `beforeTerminate` is given, the first SIGTERM waits for that function before aborting.
 */
export async function interruptible<T>(
  work: (signal: AbortSignal) => Promise<T>,
  beforeTerminate?: () => Promise<unknown>,
): Promise<T> {
  const aborter = new AbortController();
  const stopListening = () => process.off('SIGINT', interrupt).off('SIGTERM', terminate);
  const interrupt = () => {
    stopListening();
    aborter.abort(new FarbufError('ABORTED', 'interrupted'));
  };
  let terminating: Promise<void> | undefined;
  const terminate = () => {
    if (beforeTerminate && !terminating) terminating = beforeTerminate().then(interrupt);
    else interrupt();
  };
  process.on('SIGINT', interrupt).on('SIGTERM', terminate);
  try {
    return await work(aborter.signal);
  } catch (error) {
    throw aborter.signal.reason ?? error;
  } finally {
    stopListening();
  }
}

/**
 * Opens a node, which by default does not listen, runs `work` and closes the node. SIGINT or SIGTERM closes it early.
 * With `drains`, SIGTERM first lets running copies finish.
 */
export async function withNode<T>(
  flags: CommonFlags,
  work: (node: FarbufNode, signal: AbortSignal) => Promise<T>,
  { drains, ...options }: OpenOptions & { drains?: boolean } = {},
): Promise<T> {
  const node = await open({ ...configOf(flags), listen: false, ...options });
  const run = (signal: AbortSignal) => {
    signal.addEventListener('abort', () => void node.close());
    return work(node, signal).finally(() => node.close());
  };
  return interruptible(run, drains ? () => node.drain() : undefined);
}

const parseCompress = parsedBy((text) => {
  if (!['auto', 'true', 'false'].includes(text)) throw new Error('Give auto, true or false.');
  return text === 'auto' ? text : text === 'true';
});

export const compressOption = () =>
  new Option('--compress [when]', 'compress on the wire: auto, true or false (default: auto)').argParser(parseCompress);
