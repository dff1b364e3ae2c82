import type { Command } from 'commander';
import { handOver as handOverFiles } from '../../index.js';
import { plural, printResult } from '../output.js';

export function handOver(program: Command): void {
  program
    .command('hand-over')
    .description("let peers replace and remove files that you put in this machine's store")
    .argument('<store>', "the store's folder")
    .argument('<name...>', 'a file or folder in it, or . for all')
    .option('--json', 'print the result as JSON')
    .addHelpText('after', '\nExample:\n  farbuf hand-over /srv/models llama')
    .action(async (store: string, names: string[], flags: { json?: boolean }) => {
      const files = await handOverFiles(store, names);
      printResult(flags, { files }, `Handed over ${plural(files.length, 'file')}`);
    });
}
