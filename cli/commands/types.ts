import type { Command } from 'commander';
import { writeDeclarations } from '../../index.js';
import { defineCommand, type CommonFlags } from '../command.js';
import { printResult } from '../output.js';

export function types(program: Command): void {
  defineCommand(
    program,
    'types',
    "write the API's type declarations where editors find them",
    'farbuf types my-scripts',
  )
    .argument('[dir]', 'the folder of your scripts', '.')
    .action(async (folder: string, flags: CommonFlags) => {
      const path = await writeDeclarations(folder);
      printResult(flags, { path }, `The declarations are in ${path}`);
    });
}
