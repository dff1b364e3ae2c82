import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { KEY } from '../support/peers.js';

/** Gives a suite one folder, which is also its home, and runs the command line of either build there. */
export function useBuilds() {
  const children = [];
  const start = (command, args, env) => {
    const child = spawn(command, args, { cwd: builds.folder, env: { ...builds.env, ...env } });
    const text = { stdout: '', stderr: '' };
    for (const name of Object.keys(text)) child[name].setEncoding('utf8').on('data', (part) => (text[name] += part));
    children.push(Object.assign(child, { result: once(child, 'close').then(([code]) => ({ code, ...text })) }));
    return child;
  };
  const builds = {
    path: (...parts) => join(builds.folder, ...parts),

    /** The standard output of a program that must succeed. */
    async output(command, args, env) {
      const { code, stdout, stderr } = await start(command, args, env).result;
      assert.equal(code, 0, stdout + stderr);
      return stdout;
    },

    json: async (build, args, env) =>
      JSON.parse(await builds.output(process.execPath, [build.main, ...args, '--json'], env)),

    /** What `farbuf serve` announces, with its `socket` and `stop()`. */
    async serve(build, flags = [], env) {
      const socket = builds.path(`${children.length}.sock`);
      const args = [build.main, 'serve', '--listen', '127.0.0.1:0', '--socket', socket, '--json', ...flags];
      const child = start(process.execPath, args, env);
      const ended = child.result.then(({ stdout, stderr }) => assert.fail(`serve ended: ${stdout}${stderr}`));
      const facts = JSON.parse((await Promise.race([once(child.stdout, 'data'), ended]))[0]);
      const stop = () => child.kill() && child.result;
      return { ...facts, url: `far://${facts.address}`, socket, stop };
    },
  };
  before(() => {
    builds.folder = realpathSync(mkdtempSync(join(tmpdir(), 'farbuf-')));
    builds.env = {
      PATH: dirname(process.execPath),
      HOME: builds.folder,
      FARBUF_KEY: KEY,
      FARBUF_PLUGINS: 'host',
      FARBUF_SOCKET: builds.path('none.sock'),
    };
  });
  after(async () => {
    for (const child of children) child.kill('SIGKILL');
    await Promise.all(children.map((child) => child.result));
    rmSync(builds.folder, { recursive: true, force: true });
  });
  return builds;
}
