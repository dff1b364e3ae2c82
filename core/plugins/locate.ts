import { readFileSync, statSync } from 'node:fs';
import { createRequire } from 'node:module';
import { isAbsolute, join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { FarbufError, messageOf } from '../errors.js';

const INDEXES = ['index.js', 'index.mjs', 'index.cjs', 'index.ts', 'index.mts'];

/** Returns the file to import for a plugin's path, or for a package name that is resolved from the folder `base`. */
export async function locate(use: string, base: string): Promise<string> {
  if (!isAbsolute(use)) return locatePackage(use, base);
  const status = statSync(use, { throwIfNoEntry: false });
  if (status?.isDirectory()) return locateInFolder(use);
  if (status) return use;
  throw new FarbufError('CONFIG', 'there is no such file or folder', {
    fix: "Check the path. In an rc file it starts from that file's folder",
  });
}

function isFile(path: string): boolean {
  return statSync(path, { throwIfNoEntry: false })?.isFile() ?? false;
}

/** Resolves a package as `import` would, then as `require` would, since its `exports` may cover only one of them. */
async function locatePackage(name: string, base: string): Promise<string> {
  const { resolve } = await import('import-meta-resolve');
  const from = pathToFileURL(join(base, 'package.json'));
  let failure: unknown;
  for (const find of [() => fileURLToPath(resolve(name, from.href)), () => createRequire(from).resolve(name)]) {
    try {
      const file = find();
      if (isFile(file)) return file;
    } catch (error) {
      failure ??= error;
    }
  }
  const { code = '' } = (failure ?? {}) as NodeJS.ErrnoException;
  if (/^ERR_(INVALID_)?PACKAGE_/.test(code)) throw new FarbufError('CONFIG', messageOf(failure), { cause: failure });
  throw new FarbufError('CONFIG', 'it is not a built-in plugin or an installed package', {
    fix: `Check the name, install it in ${base}, or begin a path with ./`,
    cause: failure,
  });
}

async function locateInFolder(folder: string): Promise<string> {
  const { name, exports, main } = readManifest(join(folder, 'package.json'));
  // Resolve the package's own name from inside its folder, so that its `exports` field picks the file.
  if (name && exports) return locatePackage(name, folder);
  const named = typeof exports === 'string' ? exports : main;
  const candidates = named ? [named, `${named}.js`, join(named, 'index.js')] : INDEXES;
  const found = candidates.map((file) => join(folder, file)).find(isFile);
  if (found) return found;
  const missing = named
    ? `its package.json names ${named}, which does not exist`
    : 'the folder has no index.js or index.ts';
  throw new FarbufError('CONFIG', missing, { fix: "Build the plugin, or give its file's path" });
}

function readManifest(file: string): { name?: string; main?: string; exports?: unknown } {
  try {
    return isFile(file) ? (JSON.parse(readFileSync(file, 'utf8').replace(/^\uFEFF/, '')) ?? {}) : {};
  } catch (error) {
    throw new FarbufError('CONFIG', `cannot read ${file} (${messageOf(error)})`, { cause: error });
  }
}
