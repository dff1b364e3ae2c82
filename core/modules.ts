import { realpath } from 'node:fs/promises';
import Module, { register } from 'node:module';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { isExecutable } from './native/addon.js';
import { stripTypes } from './strip-types.js';

type Resolve = (specifier: string, ...rest: unknown[]) => unknown;
type Loaded = { format?: string; source?: string | Buffer };
type Load = (url: string, context: unknown) => Loaded;
const loader = Module as unknown as {
  registerHooks?(hooks: {
    resolve(specifier: string, context: unknown, next: Resolve): unknown;
    load?: typeof loadTypeScript;
  }): void;
  _resolveFilename: Resolve;
};

let readsTypeScript = Boolean((process.features as { typescript?: unknown }).typescript);
let unserved: ReadonlyMap<string, string> | undefined;

/** Makes users' imports of `farbuf` resolve to the running farbuf, even if another copy or no copy is installed. */
export function offerModules(urls: Readonly<Record<string, string>>): void {
  // The bundled executable has its own loader, which already resolves these modules.
  if (!isExecutable()) unserved = new Map(Object.entries(urls));
}

/** Loads a .ts file as an ES module. It uses farbuf's type stripper, since Node's would refuse enums. */
function loadTypeScript(url: string, context: Loaded, next: Load): Loaded {
  // A format other than TypeScript means that an application's own loader has claimed the file.
  if (!/^file:.*\.m?ts$/.test(url) || (context.format && !context.format.endsWith('typescript')))
    return next(url, context);
  const loaded = next(url, { ...context, format: 'module-typescript' });
  if (loaded.format !== 'module-typescript') return loaded;
  return { format: 'module', source: stripTypes(String(loaded.source), fileURLToPath(url)) };
}

/** Installs the module hooks. This is put off until a user's file is imported, since hooks cost a thread on Node 20. */
function serve(urls: ReadonlyMap<string, string>): void {
  if (loader.registerHooks) {
    loader.registerHooks({
      resolve: (specifier, context, next) =>
        urls.has(specifier) ? { url: urls.get(specifier), shortCircuit: true } : next(specifier, context),
      load: readsTypeScript ? loadTypeScript : undefined,
    });
    return;
  }
  register('./module-hooks.js', import.meta.url, { data: urls });
  // Hooks from register() do not apply to require(), so patch a private method. Node before 22.15 has no other way.
  const resolveFilename = loader['_resolveFilename'];
  loader['_resolveFilename'] = function (specifier, ...rest) {
    const url = urls.get(specifier);
    return url ? fileURLToPath(url) : resolveFilename.call(this, specifier, ...rest);
  };
}

/**
 * Imports a JavaScript (ESM or CommonJS) or TypeScript file and returns its namespace. Its imports of `farbuf` and
 * `farbuf/plugin` resolve to the running farbuf. Types are stripped, not checked. The module's errors are not wrapped.
 */
export async function importFile(path: string): Promise<Record<string, unknown>> {
  const file = await realpath(path);
  if (unserved) serve(unserved);
  unserved = undefined;
  if (!readsTypeScript) {
    register('./typescript-hooks.js', import.meta.url);
    readsTypeScript = true;
  }
  return import(pathToFileURL(file).href);
}
