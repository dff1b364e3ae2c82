import { constants } from 'node:os';
import type { Command } from 'commander';
import { doctor as examine, measuring, open, UsageError } from '../../../index.js';
import { configOf, defineCommand, nodeUrl, seconds, type CommonFlags } from '../../command.js';
import { printJson } from '../../output.js';
import { printMatches, printReport } from './print.js';

interface Flags extends CommonFlags {
  explain?: string;
  timeout: number;
}

export function doctor(program: Command): void {
  program
    .command(measuring.CHILD_COMMANDS.doctorProbe, { hidden: true })
    .action(() => measuring.serveDoctorProbe(open));
  defineCommand(
    program,
    'doctor',
    'show what this machine or a pair can do, what stops the rest, and the fix',
    'farbuf doctor far://spark',
  )
    .argument('[url]', 'far://NODE')
    .option('--explain <file>', 'match a log, or - for standard input, against known failures')
    .option('--timeout <seconds>', "the deadline for each plugin's set-up, check and copy", seconds, 20)
    .action(async (url: string | undefined, flags: Flags) => {
      // On a signal, call process.exit(), since its 'exit' handlers kill doctor's child processes, even stuck ones.
      for (const signal of ['SIGINT', 'SIGTERM'] as const)
        process.once(signal, () => process.exit(128 + constants.signals[signal]));
      const options = { ...configOf(flags), timeout: flags.timeout * 1000 };
      if (flags.explain !== undefined) {
        if (url !== undefined) throw new UsageError('--explain reads a log, and takes no node');
        const matches = await measuring.explainLog(flags.explain, options);
        return flags.json ? printJson({ matches }) : printMatches(matches);
      }
      const report = await examine({ ...options, peer: url && nodeUrl(url) });
      if (flags.json) printJson(report);
      else printReport(report);
      if (!report.ok) process.exitCode = 1;
    });
}
