import assert from 'node:assert/strict';
import { fileURLToPath } from 'node:url';
import { announcementOf, outputOf, startChild } from '../../scripts/lib/children.mjs';
import { useFolder } from './folder.js';

export const MAIN = fileURLToPath(new URL('../../dist/cli/main.js', import.meta.url));

/**
 * Gives each test of the enclosing suite an empty folder, and methods that run farbuf with that folder as its working
 * folder and HOME. Commands do not inherit this process's environment. `env` is their default environment, which a
 * command's own `env` option replaces. `program` returns the command that starts farbuf.
 */
export function useCommandLine({ program = () => [process.execPath, MAIN], env: suiteEnv } = {}) {
  const servers = [];
  afterEach(() => Promise.all(servers.splice(0).map((child) => (child.kill('SIGKILL'), child.result))));
  const cli = useFolder('farbuf cli ');
  return Object.assign(cli, {
    /** Starts any command, as `startChild` does. */
    spawn: (command, { cwd = cli.folder, env = suiteEnv, input = '' } = {}) =>
      startChild(command, { cwd, env: { PATH: '', HOME: cli.folder, ...env }, input }),

    start: (args, options) => cli.spawn([...program(), ...args], options),
    run: (args, options) => cli.start(args, options).result,
    succeeds: (args, options) => outputOf(cli.start(args, options)),
    json: async (args, options) => JSON.parse(await cli.succeeds([...args, '--json'], options)),

    /** Expects a failure, with exit code `code` if given. Stderr must match `messages` and have no stack trace. */
    async fails(args, messages, { code, ...options } = {}) {
      const result = await cli.run(args, options);
      for (const message of [messages].flat()) assert.match(result.stderr, message);
      assert.doesNotMatch(result.stderr, /\n\s+at /);
      if (code) assert.equal(result.code, code);
      else assert.notEqual(result.code, 0);
    },

    /** Waits until the server `child` listens, and returns it with the fields it printed. Kills it after the test. */
    async ready(child) {
      servers.push(child);
      return { child, ...(await announcementOf(child)) };
    },

    serve: (args, options) => cli.ready(cli.start(['serve', '--json', '--listen', '127.0.0.1:0', ...args], options)),

    /** Writes an rc file that lists these nodes as targets. */
    writeTargets(nodes) {
      const targets = Object.fromEntries(nodes.map(({ name, address }) => [name, { address }]));
      cli.write('.farbufrc', JSON.stringify({ targets }));
    },
  });
}
