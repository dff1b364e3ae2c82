// Module hooks that load TypeScript files, on Node versions that cannot strip types themselves.
import { readFile } from 'node:fs/promises';
import type { LoadHook } from 'node:module';
import { fileURLToPath } from 'node:url';
import { stripTypes } from './strip-types.js';

export const load: LoadHook = async (url, context, nextLoad) => {
  try {
    // Try the other loaders first, so that an application's own TypeScript loader still handles its files.
    return await nextLoad(url, context);
  } catch (error) {
    const file = url.startsWith('file:') ? fileURLToPath(url) : '';
    if ((error as NodeJS.ErrnoException).code !== 'ERR_UNKNOWN_FILE_EXTENSION' || !/\.[cm]?ts$/.test(file)) throw error;
    const source = stripTypes(await readFile(file, 'utf8'), file);
    return { format: file.endsWith('.cts') ? 'commonjs' : 'module', source, shortCircuit: true };
  }
};
