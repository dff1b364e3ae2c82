import type { Command } from 'commander';
import { files, UsageError } from '../../index.js';
import { defineCommand, parseUrlArgument, withNode, type CommonFlags } from '../command.js';
import { printFailure, printJson } from '../output.js';

export function rm(program: Command): void {
  defineCommand(
    program,
    'rm',
    'remove names that peers created, and free their memory',
    "farbuf rm far://spark/model.safetensors\n  farbuf rm -r 'far://*/llama'",
  )
    .argument('<url...>', 'far://NODE/NAME, far://A,B,C/NAME, or far://*/NAME for every node')
    .option('-r, --recursive', 'remove a folder')
    .action(async (urls: string[], flags: CommonFlags & { recursive?: boolean }) => {
      const nameless = urls.find((url) => !parseUrlArgument(url).name);
      if (nameless) throw new UsageError(`"${nameless}" names no share`, 'Write far://NODE/NAME');
      const isOne = urls.length === 1 && !urls.some(files.namesManyNodes);
      const answers: files.Answer<number>[] = [];
      await withNode(flags, async (node, signal) => {
        for (const url of urls)
          answers.push(...(await files.remove(node, url, { recursive: flags.recursive, signal })));
        signal.throwIfAborted();
      });
      const failed = answers.flatMap(({ url, error }) => (error ? { url, error } : []));
      if (isOne && failed[0]) throw failed[0].error;
      for (const { url, error } of failed) printFailure(url, error);
      if (!flags.json) return;
      const count = answers.reduce((sum, it) => sum + (it.error ? 0 : it.result), 0);
      if (isOne) return printJson({ removed: urls[0], files: flags.recursive ? count : undefined });
      printJson({
        removed: answers.filter(({ error }) => !error).map(({ url }) => url),
        files: count,
        failed: failed.map(({ url, error: { code, reason, fix } }) => ({ url, error: { code, message: reason, fix } })),
      });
    });
}
