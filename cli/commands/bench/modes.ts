// `--perftest` and `--ping-pong` have their own flags, so each is routed to a hidden command.
import { Command } from 'commander';
import { defineCommand } from '../../command.js';

const MODES = ['--perftest', '--ping-pong'] as const;

export function defineMode(
  program: Command,
  mode: (typeof MODES)[number],
  description: string,
  example: string,
): Command {
  const command = defineCommand(new Command(), 'mode', description, example)
    .name(`bench ${mode}`)
    .copyInheritedSettings(program);
  program.addCommand(command, { hidden: true });
  return command;
}

export function routeModes(args: string[]): string[] {
  const mode = args[0] === 'bench' && MODES.find((flag) => args.includes(flag));
  return mode ? [`bench ${mode}`, ...args.slice(1).filter((arg) => arg !== mode)] : args;
}
