// Helpers for running nodes in child processes.
import { fork, type ChildProcess, type ForkOptions } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { isExecutable } from '../../core/index.js';

/** The hidden commands that the children run. */
export const CHILD_COMMANDS = { benchPeer: 'bench-peer', doctorProbe: 'doctor-probe' } as const;

/** Runs a farbuf command in a child process with an IPC channel. */
export function forkCommand(command: string, options: ForkOptions): ChildProcess {
  const forkOptions = { execArgv: [], ...options };
  // Inside the executable there is no script: the first argument is the command.
  if (isExecutable()) return fork(command, [], forkOptions);
  return fork(new URL('../../cli/main.js', import.meta.url), [command], forkOptions);
}

/** Returns a new random key, for nodes that need not join a cluster. */
export function freshKey(): string {
  return randomBytes(32).toString('hex');
}
