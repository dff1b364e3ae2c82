import { mkdir, readdir, writeFile } from 'node:fs/promises';
import { basename, isAbsolute, join, resolve } from 'node:path';
import type { Command } from 'commander';
import { FarbufError, packageText, UsageError, writeDeclarations } from '../../../index.js';
import { defineCommand, type CommonFlags } from '../../command.js';
import { printJson, printLine } from '../../output.js';
import { TEMPLATES } from './templates.js';

export function create(group: Command): void {
  defineCommand(group, 'new', 'write a small plugin to start from', 'farbuf plugin new my-memory')
    .argument('<dir>', 'a new or empty folder, which names the plugin')
    .option('--native', 'move the bytes in C, on the fast path')
    .action(async (folder: string, flags: CommonFlags & { native?: boolean }) => {
      const name = nameFor(folder);
      const files = Object.fromEntries(
        TEMPLATES[flags.native ? 'native' : 'typescript'].map((path) => [
          basename(path),
          packageText(path).replace(/(?<=['"])example(?=['":])/g, name),
        ]),
      );
      await writeAll(folder, { ...files, '.gitignore': 'build/\nnode_modules/\n' });
      await writeDeclarations(folder);
      if (flags.json) return printJson({ name, path: resolve(folder), files: Object.keys(files) });

      const path = isAbsolute(folder) || /^\.\.?(\/|$)/.test(folder) ? folder : `./${folder}`;
      const [source, build] = [quoted(path), quoted(`${path.replace(/\/+$/, '')}/build`)];
      printLine(`Wrote the plugin "${name}": ${Object.keys(files).join(', ')}. Next:`);
      if (flags.native) printLine(`  cmake -S ${source} -B ${build} && cmake --build ${build}`);
      printLine(`  farbuf plugin test ${source}`);
    });
}

function nameFor(folder: string): string {
  const words = basename(resolve(folder))
    .toLowerCase()
    .match(/[a-z0-9]+/g);
  if (!folder || !words)
    throw new UsageError(`"${folder}" cannot name a plugin`, 'Use a folder with letters or digits in its name');
  return words.join('-');
}

function quoted(path: string): string {
  return /^[\w./-]+$/.test(path) ? path : `'${path.replaceAll("'", `'\\''`)}'`;
}

async function writeAll(folder: string, files: Record<string, string>): Promise<void> {
  try {
    await mkdir(folder, { recursive: true });
    if ((await readdir(folder)).some((entry) => entry !== '.git')) {
      throw new FarbufError('EXISTS', `${folder} is not empty`, { fix: 'Choose a new or empty folder' });
    }
    for (const [file, text] of Object.entries(files)) await writeFile(join(folder, file), text, { flag: 'wx' });
  } catch (error) {
    if (error instanceof FarbufError) throw error;
    throw new FarbufError('IO', `cannot write in ${folder} (${(error as Error).message})`, { cause: error });
  }
}
