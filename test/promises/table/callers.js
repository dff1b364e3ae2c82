// The ways to start a copy. Add a new one to CALLERS to test it against every guarantee in promises.js.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { MAIN } from '../../support/command-line.js';
import { KEY } from '../../support/peers.js';
import { TIMEOUTS } from './cluster.js';

const here = (name) => fileURLToPath(new URL(name, import.meta.url));

/**
 * Each entry starts a caller, which has the methods `ask(request)` and `interrupt()`. A request has an `op`:
 *
 *   lookup   looks up `url`, and caches the result for later copies
 *   write    sends the bytes of `file` to `url`: into a new draft if `create`, or else into the existing share
 *   read     fetches `url`
 *   save     copies the memory that the last `read` wrote into, if there is any, to `file`
 *
 * A write or read also has `memory`, and may have `transport`, `notify` and `timeout`. It returns `bytes` and `path`.
 */
export const CALLERS = {
  TypeScript: (cluster) => library(cluster, 'own'),
  Python: (cluster) => python(cluster, 'blocking'),
  asyncio: (cluster) => python(cluster, 'asyncio'),
  'command line': commandLine,
  'between peers': (cluster) => library(cluster, 'peers'),
  broadcast: (cluster) => ({ ...library(cluster, 'broadcast'), timesManyNodes: true }),
};

export function useCallers(cluster) {
  const callers = {};
  before(() => {
    for (const [name, start] of Object.entries(CALLERS))
      callers[name] = withBytes(start(cluster), cluster.path('bytes'));
  });
  after(() => Promise.all(Object.values(callers).map((caller) => caller.close?.())));
  return callers;
}

function withBytes({ ask, ...caller }, file) {
  return {
    ...caller,
    lookup: ({ url }) => ask({ op: 'lookup', url }),
    read: ({ url, memory }, options) => ask({ op: 'read', url, memory, ...options }),
    write({ url, memory, ours }, options) {
      writeFileSync(file, ours);
      return ask({ op: 'write', url, memory, file, ...options });
    },
    async landed() {
      rmSync(file, { force: true });
      await ask({ op: 'save', file });
      return existsSync(file) ? readFileSync(file) : undefined;
    },
  };
}

function environment(cluster, timeouts = TIMEOUTS) {
  const variables = Object.entries(timeouts).map(([name, ms]) => [`FARBUF_TIMEOUTS_${name.toUpperCase()}`, String(ms)]);
  return { ...cluster.env, ...Object.fromEntries(variables), FARBUF_KEY: KEY, FARBUF_CONFIG: 'false' };
}

function resultOf({ error, ...result }) {
  if (error) throw Object.assign(new Error(error.message), error);
  return result;
}

/** Spawns a caller that reads one JSON request per line of stdin, and writes one JSON answer per line of stdout. */
function program(command, args, env) {
  const child = spawn(command, args, { env, stdio: ['pipe', 'pipe', 'inherit'] });
  const exited = once(child, 'exit');
  const answers = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
  return {
    async ask(request) {
      child.stdin.write(`${JSON.stringify(request)}\n`);
      const { value, done } = await answers.next();
      if (done) throw new Error(`${args[0]} has ended`);
      return resultOf(JSON.parse(value));
    },
    interrupt: () => child.kill('SIGINT'),
    async close() {
      child.kill('SIGKILL');
      await exited;
    },
  };
}

function library(cluster, road) {
  const helpers = cluster.helpers.map(({ tapped }) => tapped);
  return program(
    process.execPath,
    [here('library-caller.js'), road, cluster.path(road), ...helpers],
    environment(cluster),
  );
}

function python(cluster, style) {
  const env = { ...environment(cluster), PYTHONPATH: here('../../../python/src'), FARBUF_EXECUTABLE: MAIN };
  return program('python3', [here('python_caller.py'), style], env);
}

function commandLine(cluster) {
  const download = cluster.path('download');
  let child;
  async function cp(args, { transport, timeout }) {
    const env = environment(cluster, timeout && { connect: timeout, stall: timeout });
    const flags = ['--json', ...(transport ? ['--transport', transport] : [])];
    child = spawn(process.execPath, [MAIN, 'cp', ...args, ...flags], { env, stdio: ['ignore', 'pipe', 'ignore'] });
    const [output, [code]] = await Promise.all([child.stdout.toArray(), once(child, 'exit')]);
    const result = resultOf(JSON.parse(Buffer.concat(output)));
    if (code !== 0) throw new Error(`cp reported no error, and exited with ${code}`);
    return result;
  }
  const ops = {
    lookup() {},
    write: (request) => cp([request.file, request.url, '--memory', request.memory], request),
    read(request) {
      rmSync(download, { force: true });
      return cp([request.url, download], request);
    },
    save: ({ file }) => existsSync(download) && writeFileSync(file, readFileSync(download)),
  };
  return {
    ask: async (request) => ops[request.op](request),
    interrupt: () => child.kill('SIGINT'),
    keepsNoShare: true,
  };
}
