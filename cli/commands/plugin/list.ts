import type { Command } from 'commander';
import { measuring, type PluginStatus } from '../../../index.js';
import { defineCommand, withNode, type CommonFlags } from '../../command.js';
import { printJson, printTable } from '../../output.js';

export function list(group: Command): void {
  defineCommand(group, 'list', 'show what each plugin provides, or why it is unavailable', 'farbuf plugin list').action(
    async (flags: CommonFlags) => {
      const statuses = await survey(flags);
      if (flags.json) return printJson(statuses.map(summary));
      printTable(statuses.flatMap((status) => lines(status).map((line, index) => [index ? '' : status.name, ...line])));
    },
  );
}

/** Loads every plugin as optional, so that a broken plugin is listed instead of making this command fail. */
function survey(flags: CommonFlags): Promise<readonly PluginStatus[]> {
  return withNode(flags, async (node) => node.plugins, {
    interceptPlugin: (request) => ({ ...request, optional: true }),
    key: measuring.freshKey(),
    memory: 'host',
    log: 'silent',
  });
}

function summary({ name, available, memories, transports, gpus, reason, fix }: PluginStatus) {
  return { name, available, memories, transports, gpus, reason, fix };
}

function lines({ available, memories, transports, gpus, reason = '', fix }: PluginStatus): string[][] {
  if (!available) return [['unavailable', reason], ...(fix ? [['fix', fix]] : [])];
  const provided = Object.entries({ memory: memories, transports, GPUs: gpus }).filter(([, names]) => names.length > 0);
  return provided.length > 0 ? provided.map(([sort, names]) => [sort, names.join(', ')]) : [['available', '']];
}
