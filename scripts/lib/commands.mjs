import { spawnSync } from 'node:child_process';
import { accessSync, constants } from 'node:fs';
import { delimiter, join } from 'node:path';
import { fileURLToPath } from 'node:url';

export const root = fileURLToPath(new URL('../..', import.meta.url));

/** A failure that the user can act on, shown without a stack trace. */
export class SetupError extends Error {}

/** Runs a command in the project's root and throws unless it succeeds. Its output goes to stderr by default. */
export function run(command, args, options = {}) {
  const result = spawnSync(command, args, { cwd: root, stdio: ['ignore', 2, 2], encoding: 'utf8', ...options });
  if (result.status === 0) return result.stdout;
  const outcome = result.error?.message ?? result.signal ?? `exit code ${result.status}`;
  const line = [command, ...args].join(' ').replaceAll(root, '');
  throw new SetupError(`${result.stdout ?? ''}${result.stderr ?? ''}${line.slice(0, 200)} failed (${outcome})`);
}

/** Like `run`, but returns stdout and prints nothing. If the command fails, the error's message includes its output. */
export function capture(command, args, options = {}) {
  return run(command, args, { stdio: ['ignore', 'pipe', 'pipe'], maxBuffer: 1 << 28, ...options });
}

/** The path of the first of these programs that is on PATH. */
export function which(...names) {
  const folders = (process.env.PATH ?? '').split(delimiter).filter(Boolean);
  return names.flatMap((name) => folders.map((folder) => join(folder, name))).find(canExecute);
}

function canExecute(file) {
  try {
    accessSync(file, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}

/** The path of a program that one of the project's npm packages installs. */
export function bin(name) {
  return join(root, 'node_modules/.bin', name);
}

export async function main(action) {
  try {
    await action();
  } catch (error) {
    if (!(error instanceof SetupError)) throw error;
    console.error(`farbuf: ${error.message}`);
    process.exitCode = 1;
  }
}
