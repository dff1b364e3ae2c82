// Starts and ends the child processes in which `bench` and `doctor` run nodes.
import { fork, type ChildProcess, type ForkOptions } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { isExecutable } from '../../core/index.js';

/** The hidden `farbuf` subcommands that the child processes run. */
export const CHILD_COMMANDS = { benchPeer: 'bench-peer', doctorProbe: 'doctor-probe' } as const;

/** Runs a farbuf command in a child process with an IPC channel. */
export function forkCommand(command: string, options: ForkOptions): ChildProcess {
  const forkOptions = { execArgv: [], ...options };
  // The single-file executable needs no script path, so pass the subcommand as `fork`'s first argument.
  if (isExecutable()) return fork(command, [], forkOptions);
  return fork(new URL('../../cli/main.js', import.meta.url), [command], forkOptions);
}

// A child gets this long to close its node before it is killed. On a Mac, killing a process that has an RDMA device
// open is reported to leave the ports dead until a power cycle.
const CLOSING_MS = 5000;
const CLOSING_AT_EXIT_MS = 1000;

export const hasExited = (child: ChildProcess) =>
  child.pid === undefined || child.exitCode !== null || child.signalCode !== null;

function askToClose(child: ChildProcess): void {
  child.kill('SIGTERM');
  child.kill('SIGCONT');
}

/** @internal Asks a child to close its node and exit. After CLOSING_MS, kills the child and resolves at once. */
export function endChild(child: ChildProcess): Promise<void> {
  if (hasExited(child)) return Promise.resolve();
  askToClose(child);
  return new Promise((resolve) => {
    const timer = setTimeout(() => (child.kill('SIGKILL'), resolve()), CLOSING_MS);
    child.once('exit', () => (clearTimeout(timer), resolve()));
  });
}

/** Ends the child when this process exits, even if the child is stuck. */
export function endWithThisProcess(child: ChildProcess): void {
  const end = () => {
    if (hasExited(child)) return;
    askToClose(child);
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, CLOSING_AT_EXIT_MS);
    child.kill('SIGKILL');
  };
  process.on('exit', end);
  child.once('exit', () => process.off('exit', end));
}

/**
 * @internal Makes this child process run `close` and exit on SIGTERM, on SIGINT, or when its IPC channel closes. Call
 * the returned function to keep the process running when the channel closes.
 */
export function closeWhenEnded(close: () => Promise<void> | undefined): () => void {
  // Use SIGKILL, since process.exit() would wait for any thread that is stuck in a plugin.
  const die = () => process.kill(process.pid, 'SIGKILL');
  const end = () => {
    setTimeout(die, CLOSING_MS);
    Promise.resolve(close()).then(() => process.exit(), die);
  };
  for (const event of ['disconnect', 'SIGINT', 'SIGTERM']) process.on(event, end);
  return () => void process.off('disconnect', end);
}

/** Returns a new random key, for nodes that need not join a cluster. */
export function freshKey(): string {
  return randomBytes(32).toString('hex');
}
