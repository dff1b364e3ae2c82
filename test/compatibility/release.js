// A build of the released commit, made from this clone's history.
import { spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { capture, root } from '../../scripts/lib/commands.mjs';
import { cacheFolder, npmPackages } from '../support/install.js';

const COMMIT = 'b405be66e16cd3fa8bf9846846d4b4792b4c40fa';
const SHORT = COMMIT.slice(0, 7);

const treeAt = (name, folder) => ({
  name,
  path: (...parts) => join(folder, ...parts),
  main: join(folder, 'dist/cli/main.js'),
});

export const released = treeAt('released', join(cacheFolder, `release-${SHORT}`));
export const current = treeAt('current', root);

export const BOTH_WAYS = [
  [released, current],
  [current, released],
];

/** Like `describe`, for a suite that needs `released` built. */
export function describeWithRelease(title, body) {
  if (spawnSync('git', ['cat-file', '-e', `${COMMIT}^{commit}`], { cwd: root }).status !== 0) {
    describe.skip(`${title} (skipped: this clone's history lacks the released commit ${SHORT})`, body);
    return;
  }
  describe(title, () => {
    before(buildRelease);
    body();
  });
}

/** The stamp is written last, so an interrupted build starts again. */
function buildRelease() {
  const [cwd, stamp] = [released.path(), released.path('.farbuf-built')];
  if (existsSync(stamp)) return;
  console.error(`Building the release in .cache/release-${SHORT}`);
  rmSync(cwd, { recursive: true, force: true });
  mkdirSync(cwd, { recursive: true });
  capture('git', ['archive', '--output', released.path('source.tar'), COMMIT]);
  capture('tar', ['-xf', 'source.tar'], { cwd });
  npmPackages(cwd);
  capture(released.path('node_modules/.bin/tsc'), ['--noCheck'], { cwd });
  buildEngine(cwd);
  writeFileSync(stamp, '');
}

/** The tests use no vendor addon and time nothing, so only the engine is built, without optimisation. */
function buildEngine(cwd) {
  const defines = ['CMAKE_CXX_FLAGS_DEBUG=-O0', 'CMAKE_UNITY_BUILD=ON'].map((define) => `--CD${define}`);
  capture(released.path('node_modules/.bin/cmake-js'), ['configure', '--config', 'Debug', ...defines], { cwd });
  capture('cmake', ['--build', 'build', '--target', 'engine', '--parallel', String(availableParallelism())], { cwd });
  renameSync(released.path('build/Debug'), released.path('build/Release'));
}
