// Installs what builds and tests need. Each function returns quickly if its packages are already installed.
import { spawnSync } from 'node:child_process';
import { existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { capture, root, run, SetupError, which } from './commands.mjs';

export const cacheFolder = join(root, '.cache');

/** Runs `npm ci` in a folder, unless its node_modules already matches its package-lock.json. */
export function npmPackages(folder = root) {
  const lockedIn = (file) => (existsSync(file) ? JSON.parse(readFileSync(file, 'utf8')).packages : {});
  const installed = lockedIn(join(folder, 'node_modules/.package-lock.json'));
  const current = Object.entries(lockedIn(join(folder, 'package-lock.json'))).every(
    ([path, { version, optional }]) => !path || (installed[path] ? installed[path].version === version : optional),
  );
  if (!current) run('npm', ['ci', '--include=dev', '--ignore-scripts', '--no-audit', '--no-fund'], { cwd: folder });
}

/** Installs Debian packages, through sudo unless run by root. */
export function debianPackages(...packages) {
  if (packages.length === 0) return;
  if (!which('apt-get')) throw new SetupError(`install this system's equivalent of Debian's ${packages.join(', ')}`);
  const missing = packages.filter(
    (name) => !String(spawnSync('dpkg-query', ['-W', '-f=${Status}', name]).stdout).includes('ok installed'),
  );
  if (missing.length === 0) return;
  const asRoot = process.getuid() === 0;
  if (!asRoot && !which('sudo')) throw new SetupError(`run as root: apt-get install ${missing.join(' ')}`);
  // flock makes concurrent tests take turns, because `apt-get update` fails instead of waiting for apt's lock.
  const inTurn = ['DEBIAN_FRONTEND=noninteractive', 'flock', '/var/lib/apt'];
  const apt = [...inTurn, 'apt-get', '-qq', '-o', 'DPkg::Lock::Timeout=300'];
  const aptGet = (...args) => capture(asRoot ? 'env' : 'sudo', [...apt, ...args]);
  console.error(`Installing Debian packages: ${missing.join(' ')}`);
  aptGet('update');
  aptGet('install', '-y', '--no-install-recommends', ...missing);
}

/** The path of micromamba, mamba or conda, or undefined if none is installed. */
export function findConda() {
  const named = [process.env.MAMBA_EXE, process.env.CONDA_EXE].find((file) => file && existsSync(file));
  return named ?? which('micromamba', 'mamba', 'conda');
}

/** Makes .cache/NAME a conda-forge environment with these packages, and returns its path. */
export function condaEnvironment(name, packages) {
  return cached(name, packages, (prefix) => {
    const conda = findConda();
    if (!conda) {
      throw new SetupError(
        `conda-forge's ${packages.join(', ')} cannot be installed: put micromamba, mamba or conda on PATH, or set MAMBA_EXE`,
      );
    }
    capture(conda, ['create', '-y', '-q', '-p', prefix, '--override-channels', '-c', 'conda-forge', ...packages]);
  });
}

/** Makes .cache/NAME a Python virtual environment with these pip requirements, and returns its path. */
export function pythonEnvironment(name, requirements) {
  return cached(name, requirements, (prefix) => {
    if (spawnSync('python3', ['-c', 'import ensurepip']).status !== 0) debianPackages('python3', 'python3-venv');
    capture('python3', ['-m', 'venv', prefix]);
    capture(join(prefix, 'bin/python'), ['-m', 'pip', 'install', '-q', '--no-compile', ...requirements]);
  });
}

/**
 * Calls `install` unless a stamp file in .cache/NAME already lists these packages. The stamp file is written last, so
 * an interrupted install is redone.
 */
function cached(name, packages, install) {
  const prefix = join(cacheFolder, name);
  const stamp = join(prefix, '.farbuf-installed');
  const wanted = packages.join('\n');
  if (existsSync(stamp) && readFileSync(stamp, 'utf8') === wanted) return prefix;
  console.error(`Installing ${packages.join(' ')} in .cache/${name}`);
  rmSync(prefix, { recursive: true, force: true });
  install(prefix);
  writeFileSync(stamp, wanted);
  return prefix;
}
