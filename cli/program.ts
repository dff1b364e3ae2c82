import { Command, CommanderError } from 'commander';
import { FarbufError, UsageError } from '../index.js';
import { bench } from './commands/bench/index.js';
import { routeModes } from './commands/bench/modes.js';
import { cluster } from './commands/cluster/index.js';
import { config } from './commands/config.js';
import { cp } from './commands/cp/index.js';
import { doctor } from './commands/doctor/index.js';
import { handOver } from './commands/hand-over.js';
import { key } from './commands/key.js';
import { ls } from './commands/ls.js';
import { plugin } from './commands/plugin/index.js';
import { privateNode } from './commands/private-node.js';
import { rm } from './commands/rm.js';
import { run } from './commands/run.js';
import { serve } from './commands/serve.js';
import { types } from './commands/types.js';
import { printFailure, printJson } from './output.js';
import { VERSION } from './version.js';

const COMMANDS = [serve, cp, ls, rm, handOver, bench, cluster, doctor, run, types, plugin, config, key, privateNode];

export async function main(args: string[]): Promise<void> {
  const program = new Command('farbuf')
    .description('Read and write GPU memory on any machine, by the fastest path.')
    .version(VERSION, '--version')
    .enablePositionalOptions()
    .showSuggestionAfterError()
    .exitOverride()
    .addHelpText('after', '\nExample:\n  farbuf bench');
  for (const register of COMMANDS) register(program);

  let reported = false;
  process.stderr.on('error', () => {});
  process.stdout.on('error', (error: NodeJS.ErrnoException) => {
    process.exitCode = 1;
    // Print no error when the reader has closed the pipe, as in `farbuf ls | head`.
    if (error.code === 'EPIPE') return;
    process.once('exit', (code) => {
      if (code !== 0 && !reported)
        report(new FarbufError('IO', `cannot write to standard output (${error.message})`), false);
      reported = true;
    });
  });
  try {
    await program.parseAsync(routeModes(args), { from: 'user' });
  } catch (error) {
    reported = true;
    process.exitCode = report(error, args.includes('--json'));
  }
}

function report(error: unknown, json: boolean): number {
  if (error instanceof CommanderError) return error.exitCode === 0 ? 0 : 2;
  if ((error as NodeJS.ErrnoException | undefined)?.syscall === 'uv_cwd')
    error = new FarbufError('IO', 'the working folder has been deleted', { fix: 'Change to a folder that exists' });
  if (!(error instanceof FarbufError)) throw error;
  const { code, reason, peer, fix } = error;
  if (json) printJson({ error: { code, message: reason, peer, fix } });
  printFailure(peer, error);
  return error instanceof UsageError || code === 'CONFIG' ? 2 : 1;
}
