import { execFile, spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { copyFileSync, mkdirSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { promisify } from 'node:util';
import { capture, root } from '../../scripts/lib/commands.mjs';
import { HOST, targetNamed } from '../../scripts/package/targets.mjs';
import { wheelName } from '../../scripts/package/wheel.mjs';

let packaged;

/** The executable's path. It is packaged once in each test run. */
export function packagedExecutable() {
  packaged ??= capture(process.execPath, ['scripts/package.mjs']);
  return join(root, `release/farbuf-${HOST}`);
}

export const embedsNode = Boolean(targetNamed(HOST).writeRuntime);

export function packagedWheel() {
  packagedExecutable();
  return join(root, 'release', wheelName(targetNamed(HOST).wheelPlatform));
}

/** Gives each test of the enclosing suite a copy of the executable, and an empty folder and PATH to run it with. */
export function useExecutable() {
  let top, file, options;
  const servers = [];
  const farbuf = {
    /** Resolves with stdout; rejects with `code` and `stderr` unless it exits 0. */
    run: (...args) => farbuf.runWith([file], ...args),

    /** The same, with another command in the executable's place. */
    runWith: async ([command, ...first], ...args) =>
      (await promisify(execFile)(command, [...first, ...args], options)).stdout,

    /** Starts a node on loopback and resolves with its address. */
    async serve(...args) {
      const flags = ['serve', '--listen', '127.0.0.1:0', '--json', ...args];
      const child = spawn(file, flags, { ...options, stdio: ['ignore', 'pipe', 'pipe'] });
      const closed = once(child, 'close');
      servers.push({ child, closed });
      let log = '';
      child.stderr.on('data', (text) => (log += text));
      const ready = once(createInterface(child.stdout), 'line');
      const [line] = await Promise.race([ready, closed.then(() => [])]);
      if (line === undefined) throw new Error(`serve ended before it was ready: ${log}`);
      return JSON.parse(line).address;
    },
  };

  before(() => void packagedExecutable());
  beforeEach(() => {
    top = mkdtempSync(join(tmpdir(), 'farbuf executable '));
    file = join(top, 'farbuf');
    copyFileSync(packagedExecutable(), file);
    [farbuf.folder, farbuf.temporary] = ['work', 'tmp'].map((name) => mkdirSync(join(top, name), { recursive: true }));
    const env = {
      PATH: '',
      HOME: join(top, 'home'),
      TMPDIR: farbuf.temporary,
      FARBUF_KEY: randomBytes(32).toString('hex'),
    };
    options = { cwd: farbuf.folder, env };
  });
  afterEach(async () => {
    for (const { child, closed } of servers.splice(0)) {
      child.kill('SIGKILL');
      await closed;
    }
    rmSync(top, { recursive: true, force: true });
  });
  return farbuf;
}
