import { randomBytes } from 'node:crypto';
import { copyFileSync, mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { outputOf } from '../../scripts/lib/children.mjs';
import { capture, root } from '../../scripts/lib/commands.mjs';
import { HOST, targetNamed } from '../../scripts/package/targets.mjs';
import { wheelName } from '../../scripts/package/wheel.mjs';
import { useCommandLine } from './command-line.js';
import { useFolder } from './folder.js';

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

/** Copies the executable for each test in the suite. The copy runs in an empty folder, with an empty PATH. */
export function useExecutable() {
  let options;
  const cli = useCommandLine({ program: () => [cli.path('farbuf')] });
  const farbuf = useFolder();
  before(() => void packagedExecutable());
  beforeEach(() => {
    copyFileSync(packagedExecutable(), cli.path('farbuf'));
    farbuf.temporary = mkdirSync(cli.path('tmp'), { recursive: true });
    const env = { HOME: cli.path('home'), TMPDIR: farbuf.temporary, FARBUF_KEY: randomBytes(32).toString('hex') };
    options = { cwd: farbuf.folder, env };
  });
  return Object.assign(farbuf, {
    /** Resolves with stdout; rejects with `code` and `stderr` unless the command exits with 0. */
    run: (...args) => cli.succeeds(args, options),
    json: (...args) => cli.json(args, options),

    /** Like `run`, with `command` in place of the executable. */
    runWith: (command, ...args) => outputOf(cli.spawn([...command, ...args], options)),

    /** Starts a node on loopback and resolves with its address. */
    serve: async (...args) => (await cli.serve(args, options)).address,
  });
}
