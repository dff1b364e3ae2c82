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

// A process that is killed while it holds an RDMA device is reported to leave a Mac's ports dead until a power cycle.
// So a child is always asked to close its node first.
const CLOSING_MS = 5000;
const CLOSING_AT_EXIT_MS = 1000;

export const hasExited = (child: ChildProcess) =>
  child.pid === undefined || child.exitCode !== null || child.signalCode !== null;

function askToClose(child: ChildProcess): void {
  child.kill('SIGTERM');
  child.kill('SIGCONT');
}

/** @internal Asks a child to close its node, and kills it if it does not. It does not wait for a killed one to die. */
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
 * @internal In a child: closes and exits when it is asked to, on Ctrl-C, or when its parent has gone. Returns a function
 * that lets it outlive its IPC channel.
 */
export function closeWhenEnded(close: () => Promise<void> | undefined): () => void {
  // SIGKILL, since exit() would wait for threads that a plugin may have hung.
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
