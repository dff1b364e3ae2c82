// Usage: node scripts/lint.mjs [--write] [FILE...]
// Checks formatting, lint and types. With --write, formats instead. Given FILEs, checks only those, except that oxlint
// and tsc always check everything.
import { lstatSync } from 'node:fs';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { bin, capture, main, root, run, SetupError } from './lib/commands.mjs';
import { npmPackages, pythonEnvironment } from './lib/install.mjs';

// Pinned, because different releases of the formatters lay out code differently.
const PYPI_TOOLS = ['clang-format==23.1.5', 'ruff==0.17.8', 'mypy==2.5.0'];

const { values, positionals } = parseArgs({ options: { write: { type: 'boolean' } }, allowPositionals: true });
const paths = positionals.length > 0 ? positionals : ['.'];

// Symbolic links are skipped, because a formatter would replace one with a copy of its target.
const isPlainFile = (file) => lstatSync(join(root, file), { throwIfNoEntry: false })?.isFile();

/** Returns a function that runs a tool from PyPI on the matching files. */
function over(pattern, tool) {
  return (...flags) => {
    const files = capture('git', ['ls-files', '-z', '--cached', '--others', '--exclude-standard', '--', ...paths])
      .split('\0')
      .filter((file) => pattern.test(file) && isPlainFile(file));
    if (files.length > 0) run(join(pythonEnvironment('lint', PYPI_TOOLS), 'bin', tool), [...flags, ...files]);
  };
}

const clangFormat = over(/\.(c|cc|h|cu|cuh|mm)$/, 'clang-format');
const ruff = over(/\.py$/, 'ruff');
// python/ is left out: its own tests type-check it, after installing the frameworks whose types it uses.
const mypy = over(/^(scripts|plugins)\/.*\.py$/, 'mypy');

const prettier = (flag) => run(bin('prettier'), [flag, '--log-level', 'warn', '--ignore-unknown', ...paths]);

const checks = {
  prettier: () => prettier('--check'),
  'clang-format': () => clangFormat('--dry-run', '--Werror'),
  'ruff format': () => ruff('format', '--quiet', '--check'),
  ruff: () => ruff('check', '--quiet'),
  mypy: () => mypy('--strict', '--ignore-missing-imports', '--allow-subclassing-any', '--no-error-summary'),
  oxlint: () => run(bin('oxlint'), ['--deny-warnings']),
  tsc: () => ['.', 'scripts/benchmark'].forEach((project) => run(bin('tsc'), ['--noEmit', '-p', project])),
};

function passes(check) {
  try {
    check();
    return true;
  } catch (error) {
    console.error(error.message);
    return false;
  }
}

await main(() => {
  npmPackages();
  if (values.write) {
    prettier('--write');
    clangFormat('-i');
    ruff('format', '--quiet');
    return;
  }
  const failed = Object.keys(checks).filter((name) => !passes(checks[name]));
  if (failed.length > 0) throw new SetupError(`${failed.join(', ')} found faults. "npm run format" fixes formatting`);
});
