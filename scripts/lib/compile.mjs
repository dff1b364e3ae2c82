import { chmodSync, existsSync, readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { bin, capture, root, run, SetupError, which } from './commands.mjs';
import { debianPackages, npmPackages } from './install.mjs';

/** False in an installed npm package, which has the native sources but no TypeScript sources and no tests. */
const isClone = existsSync(join(root, 'tsconfig.json'));

function compileTypeScript() {
  // An incremental build does not rewrite unchanged files, which running tests may be loading.
  run(bin('tsc'), ['--incremental', '--tsBuildInfoFile', 'dist/.tsbuildinfo']);
  const cli = join(root, 'dist/cli/main.js');
  if (existsSync(cli)) chmodSync(cli, 0o755);
}

function requireTools(compiler) {
  const missing = [
    !which('cmake') && 'cmake',
    !compiler && !which('c++', 'g++', 'clang++') && 'g++',
    !which('ninja', 'make') && 'make',
  ].filter(Boolean);
  if (missing.length === 0) return;
  const fix =
    process.platform === 'darwin'
      ? 'xcode-select --install && brew install cmake'
      : `sudo apt-get install ${missing.join(' ')}`;
  throw new SetupError(
    `the build needs ${missing.join(', ')}. On ${process.platform === 'darwin' ? 'macOS' : 'Debian or Ubuntu'}: ${fix}`,
  );
}

/** Runs CMake's configure step. Returns each optional part that was skipped, and the Debian package that it needs. */
function configure(folder, defines, env) {
  const cmakeJs = createRequire(import.meta.url).resolve('cmake-js/bin/cmake-js');
  const flags = Object.entries(defines).map(([name, value]) => `--CD${name}=${value}`);
  capture(process.execPath, [cmakeJs, 'configure', '--out', folder, '--config', 'Release', ...flags], { env });
  const lines = readFileSync(join(root, folder, 'left-out.txt'), 'utf8').split('\n');
  return lines.filter(Boolean).map((line) => {
    const [part, debianPackage] = line.split('\t');
    return { part, debianPackage };
  });
}

/** Builds the addons into FOLDER/Release. With `complete`, first installs the packages that optional parts need. */
export function compileNative({ folder = 'build', defines = {}, complete = false, env = process.env } = {}) {
  requireTools(env.CXX);
  let leftOut = configure(folder, defines, env);
  if (complete && leftOut.length > 0) {
    debianPackages(...leftOut.map(({ debianPackage }) => debianPackage));
    leftOut = configure(folder, defines, env);
  }
  // `cmake-js compile` is avoided because it rebuilds everything after a compiler error.
  const jobs = env.CMAKE_BUILD_PARALLEL_LEVEL || String(availableParallelism());
  run('cmake', ['--build', folder, '--config', 'Release', '--parallel', jobs], { env });
  for (const { part, debianPackage } of leftOut)
    console.error(`Left out ${part}: install ${debianPackage} to build it`);
}

export function build({ javascript = true, native = true, complete = false } = {}) {
  if (native) requireTools(process.env.CXX);
  if (isClone) npmPackages();
  if (isClone && javascript) compileTypeScript();
  if (!native) return;
  const defines = { FARBUF_TESTS: isClone ? 'ON' : 'OFF' };
  if (process.env.FARBUF_WERROR) defines.FARBUF_WERROR = process.env.FARBUF_WERROR;
  compileNative({ defines, complete });
}
