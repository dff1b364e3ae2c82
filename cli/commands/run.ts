import { stat } from 'node:fs/promises';
import { resolve } from 'node:path';
import type { Command } from 'commander';
import { importFile, isExecutable, UsageError } from '../../index.js';
import { defineCommand, type CommonFlags } from '../command.js';

/** The exit code that Node.js uses for a top-level await that never settles. */
const UNSETTLED_AWAIT = 13;

export function run(program: Command): void {
  defineCommand(
    program,
    'run',
    'run a TypeScript or JavaScript file that imports farbuf',
    'farbuf run --target spark send.ts 1GiB',
  )
    .argument('<script>', 'a .ts or .js file')
    .argument('[args...]', "the script's own arguments and flags")
    .passThroughOptions()
    .action(async (script: string, args: string[], { config, target }: CommonFlags) => {
      const file = resolve(script);
      const found = await stat(file).catch(() => undefined);
      if (!found?.isFile()) throw new UsageError(`${script} ${found ? 'is not a file' : 'does not exist'}`);

      // Pass the flags as environment variables, so that they reach every open() in the script and its children.
      if (config !== undefined) process.env.FARBUF_CONFIG = resolve(config);
      if (target !== undefined) process.env.FARBUF_TARGET = target;
      // fork() puts execArgv before the file, so this makes the script's child processes use `farbuf run` too.
      process.execArgv = isExecutable() ? ['run'] : [...process.execArgv, process.argv[1]!, 'run'];
      process.argv = [process.execPath, file, ...args];
      process.setSourceMapsEnabled(true);
      start(file);
    });
}

/** Imports the script without awaiting it, so that Node.js prints its errors as uncaught, with their stack. */
function start(file: string): void {
  let settled = false;
  let idle = false;
  process.on('beforeExit', () => (idle = true));
  process.on('exit', () => {
    if (settled || !idle || process.exitCode !== undefined) return;
    process.stderr.write(`farbuf: ${file} ended while a top-level await was still waiting\n`);
    process.exitCode = UNSETTLED_AWAIT;
  });
  void importFile(file).finally(() => (settled = true));
}
