import { existsSync, readFileSync } from 'node:fs';
import { readFile, stat } from 'node:fs/promises';
import { basename, join } from 'node:path';
import type { Loader, PublicExplorer } from 'cosmiconfig';
import { errnoOf, FarbufError, messageOf, orUndefined } from '../errors.js';
import { importFile } from '../modules.js';
import { decodeText } from './files.js';
import { userFolder, workingFolder } from './folders.js';
import { requireTrusted } from './trust.js';

export interface RcFile {
  readonly path: string;
  readonly content: unknown;
}

const MAX_BYTES = 1 << 20;
const DATA = ['.json', '.jsonc', '.yaml', '.yml'];
const CODE = ['.js', '.mjs', '.cjs', '.ts', '.mts', '.cts'];
const named = (stem: string) => [...DATA, ...CODE].map((extension) => stem + extension);
const NAMES = ['.farbufrc', ...named('.farbufrc'), ...named('farbuf.config')];

/** Finds the first rc file in the current folder, or else in the user's configuration folder. */
export async function findRcFile(): Promise<RcFile | undefined> {
  const here = workingFolder();
  const places = [
    ...(here ? [...NAMES, 'package.json'].map((name) => join(here, name)) : []),
    ...[...NAMES, 'config', ...named('config')].map((name) => join(userFolder(), name)),
  ];
  for (const path of places.filter((place) => existsSync(place))) {
    if (basename(path) === 'package.json' && !mentionsFarbuf(path)) continue;
    const found = await load(path);
    if (found) return found;
  }
  return undefined;
}

export async function readRcFile(path: string): Promise<RcFile> {
  const found = await load(path);
  if (!found) throw new FarbufError('CONFIG', `${path}: it has no "farbuf" key`);
  return found;
}

/** Looks for a "farbuf" key without parsing, so that another project's malformed package.json is not an error. */
function mentionsFarbuf(path: string): boolean {
  return /"farbuf"\s*:\s*\{/.test(orUndefined(() => decodeText(readFileSync(path))) ?? '');
}

async function load(path: string): Promise<RcFile | undefined> {
  await inFile(path, () => checkedStatus(path));
  const result = await (await explorer()).load(path).catch((error: unknown) => {
    throw error instanceof FarbufError
      ? error
      : new FarbufError('CONFIG', `${path}: ${messageOf(error)}`, { cause: error });
  });
  return result || basename(path) !== 'package.json' ? { path, content: result?.config ?? {} } : undefined;
}

/**
 * Uses cosmiconfig's private Explorer class, because the public factory runs any .config/config.js in the current
 * folder, whoever owns that file. cosmiconfig's version is pinned because the class is private.
 */
async function explorer(): Promise<Pick<PublicExplorer, 'load'>> {
  const module = await import('cosmiconfig/dist/Explorer.js');
  const { Explorer } = module.default as unknown as { Explorer: new (options: object) => PublicExplorer };
  const [json, yaml] = [dataLoader('parseJson'), dataLoader('parseYaml')];
  return new Explorer({
    moduleName: 'farbuf',
    searchPlaces: [],
    mergeImportArrays: false,
    transform: (result: unknown) => result,
    loaders: {
      ...Object.fromEntries(CODE.map((extension) => [extension, loadCode])),
      '.json': json,
      '.jsonc': json,
      '.yaml': yaml,
      '.yml': yaml,
      default: dataLoader('parseJsonOrYaml'),
    },
  });
}

/** Makes a loader that reads the file itself, since cosmiconfig decodes every file as UTF-8. */
function dataLoader(parser: keyof typeof import('./syntax.js')): Loader {
  return (path) =>
    inFile(path, async () => {
      await requireTrusted(await checkedStatus(path));
      return (await import('./syntax.js'))[parser](decodeText(await readFile(path)));
    });
}

const loadCode: Loader = (path) =>
  inFile(path, async () => {
    await requireTrusted(await checkedStatus(path));
    if ((await readFile(path)).includes(0)) throw new FarbufError('CONFIG', 'code must be saved as UTF-8');
    const module = await importFile(path);
    if (module.default !== undefined) return module.default;
    throw new FarbufError('CONFIG', 'it exports no settings', { fix: 'Write "export default { ... }"' });
  });

async function checkedStatus(path: string) {
  const status = await stat(path).catch((error: unknown) => {
    throw errnoOf(error) === 'ENOENT' ? new FarbufError('CONFIG', 'there is no such file') : error;
  });
  if (!status.isFile()) throw new FarbufError('CONFIG', 'it is not a regular file');
  if (status.size > MAX_BYTES) throw new FarbufError('CONFIG', 'it is larger than 1 MiB, the limit for an rc file');
  return status;
}

async function inFile<T>(path: string, action: () => Promise<T>): Promise<T> {
  try {
    return await action();
  } catch (error) {
    const fix = error instanceof FarbufError ? error.fix : undefined;
    throw new FarbufError('CONFIG', `${path}: ${messageOf(error)}`, { fix, cause: error });
  }
}
