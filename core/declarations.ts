// Writes farbuf's type declarations as an `@types/farbuf` package, which editors find without configuration.
import { mkdir, readdir, readFile, rename, rm, writeFile } from 'node:fs/promises';
import { existsSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join, resolve } from 'node:path';
import { FarbufError, messageOf } from './errors.js';
import { isExecutable, packagePath, packageText } from './native/addon.js';

/** Each file's text, by its path in the package. */
type Files = Record<string, string>;

export const DECLARATIONS_ASSET = 'declarations.json';

/** The packages that the declarations import. In a pair, the first package is a dependency of the second. */
const IMPORTED = [['zod'], ['tsyringe'], ['@types/node'], ['undici-types', '@types/node']] as const;

async function read(folder: string, wanted: RegExp, prefix = ''): Promise<[string, string][]> {
  const paths = (await readdir(folder, { recursive: true })).filter((path) => wanted.test(path));
  const files: [string, string][] = [];
  for (const path of paths.sort()) files.push([prefix + path, await readFile(join(folder, path), 'utf8')]);
  return files;
}

/** Reads the declaration files from disk. The single-file executable must use its embedded copy of them instead. */
export async function collectDeclarations(): Promise<Files> {
  const manifest = packagePath('package.json');
  const locate = (name: string, from = manifest) => createRequire(from).resolve(`${name}/package.json`);
  const own = await read(packagePath('dist'), /^(index|plugin|(core|services|plugins)\/.*)\.d\.ts$/);
  const files: Files = Object.fromEntries(own);
  for (const entry of ['index.d.ts', 'plugin.d.ts']) files[entry] = `/// <reference types="node" />\n${files[entry]}`;
  for (const [name, user] of IMPORTED) {
    const folder = dirname(locate(name, user && locate(user)));
    const wanted = /^(?!src\/|node_modules\/)(.*\.d\.c?ts|(.*\/)?package\.json|LICENSE)$/;
    Object.assign(files, Object.fromEntries(await read(folder, wanted, `node_modules/${name}/`)));
  }
  const { version } = JSON.parse(await readFile(manifest, 'utf8')) as { version: string };
  const exports = { '.': { types: './index.d.ts' }, './plugin': { types: './plugin.d.ts' } };
  files['package.json'] = JSON.stringify(
    { name: '@types/farbuf', version, type: 'module', types: 'index.d.ts', exports },
    null,
    2,
  );
  return files;
}

/** Writes the declarations to `node_modules/@types/farbuf` in a folder, in place of earlier ones. Returns that path. */
export async function writeDeclarations(folder: string): Promise<string> {
  const files = isExecutable() ? (JSON.parse(packageText(DECLARATIONS_ASSET)) as Files) : await collectDeclarations();
  const destination = resolve(folder, 'node_modules/@types/farbuf');
  const draft = `${destination}.${process.pid}.tmp`;
  try {
    for (const [path, text] of Object.entries(files)) {
      await mkdir(dirname(join(draft, path)), { recursive: true });
      await writeFile(join(draft, path), text);
    }
    await rm(destination, { recursive: true, force: true });
    await rename(draft, destination);
  } catch (error) {
    if (existsSync(draft)) await rm(draft, { recursive: true, force: true });
    throw new FarbufError('IO', `cannot write ${destination} (${messageOf(error)})`, { cause: error });
  }
  return destination;
}
