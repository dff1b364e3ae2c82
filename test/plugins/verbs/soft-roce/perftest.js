// Runs perftest and `farbuf bench --perftest` against each other in the VM: the client on rxe0, the server on rxe1.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { main } from '../../../../dist/cli/program.js';

const HOST = '127.0.0.1';
let lastPort = 18600;

/** The real perftest (`stock`) and farbuf's version. Each runs one test and resolves with its stdout. */
const PROGRAMS = {
  stock: async (test, args) => (await promisify(execFile)(`ib_${test}`, args, { timeout: 300_000 })).stdout,

  // Runs farbuf's CLI in this process, since starting Node takes ten seconds in the VM.
  async farbuf(test, args) {
    const { write } = process.stdout;
    let printed = '';
    process.stdout.write = (text) => Boolean((printed += text));
    await main(['bench', '--perftest', test, ...args]).finally(() => (process.stdout.write = write));
    const status = process.exitCode ?? 0;
    process.exitCode = 0;
    assert.equal(status, 0);
    return printed;
  },
};

/** Runs a program, and returns the headings of its result table and the numbers in the last row. */
async function tableOf(program, test, args) {
  const stdout = await PROGRAMS[program](test, args);
  const last = (line) => stdout.match(line).at(-1).trim().split(/\s+/);
  return { headings: last(/^ #bytes.*$/gm).join(' '), row: last(/^ \d+\s+\d+\s.*$/gm).map(Number) };
}

function isListening(port) {
  const sockets = readFileSync('/proc/net/tcp', 'utf8') + readFileSync('/proc/net/tcp6', 'utf8');
  return new RegExp(`:${port.toString(16).toUpperCase()} \\S+ 0A `).test(sockets);
}

/** `client` and `server` are each `stock` or `farbuf`, but not both `farbuf`. Resolves with both result tables. */
export async function runPerftest(test, flags, { client, server }) {
  const port = ++lastPort;
  const common = ['-F', '-p', String(port), ...flags.split(' ')];
  const listen = server === 'farbuf' ? ['--listen', HOST] : [];
  const serving = tableOf(server, test, [...common, '-d', 'rxe1', ...listen]);
  while (!isListening(port)) await Promise.race([sleep(200), serving]);
  return Promise.all([tableOf(client, test, [...common, '-d', 'rxe0', HOST]), serving]);
}
