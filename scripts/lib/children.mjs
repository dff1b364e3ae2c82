// Child processes that run in the background, for tests and benchmarks.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { SetupError } from './commands.mjs';

/** Spawns a command. The returned child has `result`, a promise of its exit `code`, `stdout` and `stderr`. */
export function startChild([command, ...args], { input, ...options } = {}) {
  const child = spawn(command, args, { stdio: [input === undefined ? 'ignore' : 'pipe', 'pipe', 'pipe'], ...options });
  child.stdin?.on('error', () => {}).end(input);
  const text = { stdout: '', stderr: '' };
  for (const name of Object.keys(text)) child[name].setEncoding('utf8').on('data', (part) => (text[name] += part));
  return Object.assign(child, { result: once(child, 'close').then(([code]) => ({ code, ...text })) });
}

/** Resolves with the child's stdout if it exits with 0. Otherwise rejects with an error that has `result`'s fields. */
export async function outputOf(child) {
  const result = await child.result;
  if (result.code === 0) return result.stdout;
  const message = `${child.spawnargs.join(' ')} failed:\n${result.stdout}${result.stderr}`;
  throw Object.assign(new SetupError(message), result);
}

/** Resolves with the JSON that `farbuf serve --json` prints once it listens. Rejects if the child exits first. */
export async function announcementOf(child) {
  const [line] = await Promise.race([once(createInterface(child.stdout), 'line'), child.result.then(() => [])]);
  if (line) return JSON.parse(line);
  throw new SetupError(`${child.spawnargs.join(' ')} ended before it was ready:\n${(await child.result).stderr}`);
}
