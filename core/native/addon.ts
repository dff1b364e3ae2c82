import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { temporaryFolders } from '../config/folders.js';
import { FarbufError, messageOf, orUndefined, type ErrorCode } from '../errors.js';
import { getOrAdd } from '../maps.js';

/** The files bundled with the single executable or the Python wheel. Their names are package-relative paths. */
interface Bundle {
  /** The folder that contains the files. Unset if they are embedded in the executable. */
  readonly folder?: string;
  read(name: string): Buffer;
}

/** Set by scripts/package/boot.cjs. Undefined when farbuf runs from its npm package. */
const bundle = (globalThis as Record<symbol, Bundle | undefined>)[Symbol.for('farbuf.bundle')];

const loaded = new Map<string, unknown>();

/** Whether farbuf runs bundled, from the executable or the Python wheel, rather than from its npm package. */
export function isExecutable(): boolean {
  return bundle !== undefined;
}

/** Converts a path relative to the package's root into an absolute path. Do not use it if `isExecutable()`. */
export function packagePath(path: string): string {
  return fileURLToPath(new URL(`../../../${path}`, import.meta.url));
}

/**
 * Reads a plugin's text file. Pass its URL or, for a built-in plugin, a package-relative path, which also works when
 * farbuf is bundled.
 */
export function packageText(path: string | URL): string {
  if (path instanceof URL) return readFileSync(path, 'utf8');
  return bundle ? bundle.read(path).toString() : readFileSync(packagePath(path), 'utf8');
}

/**
 * Loads and caches a plugin's addon. Pass its URL, or its name if it is built in. The addon can make FarbufErrors by
 * calling `exports.createError`.
 */
export function loadAddon<T>(name: string | URL): T {
  const load = () => (name instanceof URL ? loadFile(name) : bundle ? loadBundled(bundle, name) : loadBuilt(name));
  return getOrAdd(loaded, String(name), load) as T;
}

function loadFile(url: URL): unknown {
  const file = fileURLToPath(url);
  if (existsSync(file)) return openLibrary(file);
  throw new FarbufError('UNAVAILABLE', `the addon ${file} has not been built`, { fix: 'Build the plugin' });
}

function openLibrary(file: string): unknown {
  const module = { exports: { createError: (code: ErrorCode, reason: string) => new FarbufError(code, reason) } };
  process.dlopen(module, file);
  return module.exports;
}

function loadBuilt(name: string): unknown {
  const file = packagePath(`build/Release/${name}.node`);
  if (existsSync(file)) return openLibrary(file);
  throw new FarbufError('UNAVAILABLE', `farbuf's native part "${name}" has not been built`, {
    fix: 'Run "npm run build" in a clone, or "npm install-scripts approve farbuf && npm rebuild farbuf" in a project',
  });
}

/** dlopen needs a file, so the executable writes the addon to a private folder, loads it and deletes it. */
function loadBundled(assets: Bundle, name: string): unknown {
  const code = orUndefined(() => assets.read(`${name}.node`));
  if (!code) throw new FarbufError('UNAVAILABLE', `this executable was built without its native part "${name}"`);
  if (assets.folder) return openLibrary(join(assets.folder, `${name}.node`));
  const failures: string[] = [];
  for (const base of new Set([process.env.XDG_RUNTIME_DIR, ...temporaryFolders(), dirname(process.execPath)])) {
    if (!base) continue;
    let folder: string | undefined;
    try {
      folder = mkdtempSync(join(base, 'farbuf-'));
      const file = join(folder, `${name}.node`);
      writeFileSync(file, code, { mode: 0o500, flag: 'wx' });
      return openLibrary(file);
    } catch (error) {
      failures.push(messageOf(error));
    } finally {
      if (folder) rmSync(folder, { recursive: true, force: true });
    }
  }
  throw new FarbufError('UNAVAILABLE', `cannot load the native part "${name}" (${failures.join('; ')})`, {
    fix: 'Set TMPDIR to a folder that is writable and not mounted noexec',
  });
}
