import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { root, SetupError } from '../lib/commands.mjs';
import { compileNative } from '../lib/compile.mjs';

/** Matches the Node-API symbols, which an addon leaves undefined for Node to supply. */
export const NODE_API = /^_?(napi|node_api)_/;

/**
 * Tries a unity build first, since most compile time goes to standard headers. If that fails, as when two files use the
 * same file-local name, compiles the files separately.
 */
function compile(folder, defines, env) {
  const attempt = (joined) =>
    compileNative({
      folder,
      defines: { FARBUF_TESTS: 'OFF', CMAKE_UNITY_BUILD: joined, CMAKE_UNITY_BUILD_BATCH_SIZE: 16, ...defines },
      env: { ...process.env, ...env },
    });
  try {
    attempt('ON');
  } catch (error) {
    if (!(error instanceof SetupError)) throw error;
    console.error('The sources did not compile when joined. Compiling them one by one, which is slower');
    attempt('OFF');
  }
}

/**
 * Builds the addons that CMake selects for a platform, and returns their paths by asset name.
 * `finish(built, finished)` turns the compiler's output into the file that ships, and checks that file.
 */
export function buildAddons({ folder, defines, env, finish }) {
  compile(folder, defines, env);
  const names = readdirSync(join(root, folder, 'Release')).filter((file) => file.endsWith('.node'));
  for (const name of names) finish(join(root, folder, 'Release', name), join(root, folder, name));
  return Object.fromEntries(names.map((name) => [name, join(root, folder, name)]));
}
