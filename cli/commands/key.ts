import type { Command } from 'commander';
import {
  changeKeys,
  clusterKey,
  FarbufError,
  loadSettings,
  measuring,
  storeKey,
  UsageError,
  type KeyChange,
} from '../../index.js';
import { configOf, defineCommand, type CommonFlags } from '../command.js';
import { printNote, printResult } from '../output.js';

const LONGEST_INPUT = 4096;

export function key(program: Command): void {
  const example = 'farbuf key show | ssh other farbuf key set -';
  const group = program
    .command('key')
    .description('show, set or change the cluster key')
    .addHelpText('after', `\nExample:\n  ${example}`);

  defineCommand(group, 'show', 'print the cluster key, making one if there is none', example).action(
    async (flags: CommonFlags) => {
      const held = await clusterKey(await loadSettings(configOf(flags)), { warn: printNote });
      printKey(held.toString('hex'), flags);
    },
  );

  defineCommand(group, 'set', 'store the cluster key', example)
    .argument('<key>', '64 hex digits, or - to read them from standard input')
    .option('--force', 'replace a different key, and keep the old file beside it')
    .action(async (given: string, flags: CommonFlags & { force?: boolean }) => {
      const settings = await loadSettings(configOf(flags));
      let backup: string | undefined;
      const onBackup = (file: string) => (backup = file);
      await storeKey(settings, await keyFrom(given), { force: flags.force, onBackup });
      printResult(flags, { keyFile: settings.keyFile, backup }, `The key is in ${settings.keyFile}`);
      if (backup) printNote(`The old one is kept in ${backup}. To go back, move that file into its place.`);
      if (settings.key) printNote('FARBUF_KEY is set, and takes the place of that file.');
    });

  defineCommand(
    group,
    'new',
    'print a fresh key, and store nothing',
    '(umask 077; set -C; farbuf key new > next.key)',
  ).action((flags: CommonFlags) => printKey(measuring.freshKey(), flags));

  for (const [step, description] of [
    ['add', 'step 1 of changing the key: accept another one too'],
    ['use', 'step 2: connect with a key that every node has added'],
  ] as const) {
    defineCommand(group, step, description, `farbuf key ${step} - < next.key`)
      .argument('<key>', '64 hex digits, or - to read them from standard input')
      .action(async (given: string, flags: CommonFlags) => {
        const text = await keyFrom(given);
        await change(step === 'add' ? { add: text } : { use: text }, flags);
      });
  }
  defineCommand(group, 'retire', 'step 3: forget every key but the one in use', 'farbuf key retire').action(
    (flags: CommonFlags) => change({ retire: true }, flags),
  );
}

async function change(step: KeyChange, flags: CommonFlags): Promise<void> {
  const keys = await changeKeys(await loadSettings(configOf(flags)), step);
  const [used, ...others] = keys;
  const accepted = others.length > 0 ? `, and also accepting ${others.join(', ')}` : '';
  printResult(flags, { keys }, `Connecting with ${used}${accepted}`);
}

const printKey = (hex: string, flags: CommonFlags) => printResult(flags, { key: hex }, hex);

async function keyFrom(argument: string): Promise<string> {
  if (argument !== '-') return argument;
  let text = '';
  for await (const chunk of process.stdin.setEncoding('utf8')) {
    text += chunk;
    if (text.length > LONGEST_INPUT)
      throw new UsageError('the input is far too long to be a key', 'A key is 64 hex digits');
  }
  if (!text.trim())
    throw new FarbufError('INVALID', 'standard input was empty, and a key is 64 hex digits', {
      fix: 'Check that the command before the pipe worked',
    });
  return text;
}
