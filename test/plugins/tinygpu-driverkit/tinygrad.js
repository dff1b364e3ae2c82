// Installs the real tinygrad from PyPI. Wraps Python to block downloads, and to log start-up and shutdown.
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { cacheFolder, debianPackages, pythonEnvironment } from '../../support/install.js';

const WATCH = fileURLToPath(new URL('./watch', import.meta.url));

export function installTinygrad(version) {
  if (process.platform === 'linux') debianPackages('clang');
  return join(pythonEnvironment(`tinygrad-${version}`, [`tinygrad==${version}`]), 'bin/python');
}

/** Writes a script for the plugin's `python` option. The script runs Python with `env` and watch/sitecustomize.py. */
export function watchedPython(python, { folder }, env = {}) {
  const all = {
    PYTHONPATH: WATCH,
    XDG_CACHE_HOME: cacheFolder,
    TMPDIR: folder,
    WATCH_LOG: join(folder, 'watch'),
    ...env,
  };
  const words = Object.entries(all).map(([name, value]) => `${name}='${value}'`);
  writeFileSync(join(folder, 'python'), `#!/bin/sh\n${words.join(' ')} exec '${python}' "$@"\n`, { mode: 0o700 });
  return join(folder, 'python');
}

/** Returns the ids of the processes that logged `event`, which is `started` or `finalized` (a device was shut down). */
export function watched({ folder }, event) {
  const text = existsSync(join(folder, 'watch')) ? readFileSync(join(folder, 'watch'), 'utf8') : '';
  return [...new Set([...text.matchAll(new RegExp(`^${event} (\\d+)$`, 'gm'))].map((match) => Number(match[1])))];
}
