// The entry point of the executable and of the wheel's `farbuf` command. It makes the bundled modules importable, and
// starts the command line. A module's URL is the program's path plus the module's name, such as farbuf/dist/index.js.
const { readFileSync } = require('node:fs');
const Module = require('node:module');
const { join } = require('node:path');
const sea = require('node:sea');
const { pathToFileURL } = require('node:url');

// The executable embeds its assets, and the wheel keeps them in a folder. core/native/addon.ts uses the global below.
const folder = sea.isSea() ? undefined : join(__dirname, 'assets');
const read = (name) => (folder ? readFileSync(join(folder, name)) : Buffer.from(sea.getRawAsset(name)));
globalThis[Symbol.for('farbuf.bundle')] = { folder, read };

// When the node is embedded in Python, `execPath` would be Python's, so point it at the wheel's `farbuf` command.
if (folder) process.execPath = join(__dirname, 'farbuf');
const inside = `${pathToFileURL(process.execPath).href}/`;
const PUBLIC = new Map([
  ['farbuf', 'dist/index.js'],
  ['farbuf/plugin', 'dist/plugin.js'],
]);

Module.registerHooks({
  resolve(specifier, context, next) {
    if (PUBLIC.has(specifier)) return { url: inside + PUBLIC.get(specifier), shortCircuit: true };
    if (specifier.startsWith(inside)) return { url: specifier, shortCircuit: true };
    if (!context.parentURL?.startsWith(inside) || !specifier.startsWith('.')) return next(specifier, context);
    return { url: new URL(specifier, context.parentURL).href, shortCircuit: true };
  },
  load(url, context, next) {
    // Treat a .ts file as an ES module even if package.json says "type": "commonjs", as `npm init` writes it.
    if (url.endsWith('.ts') && context.format === 'commonjs-typescript') {
      return next(url, { ...context, format: 'module-typescript' });
    }
    if (!url.startsWith(inside)) return next(url, context);
    const format = url.endsWith('.json') ? 'json' : 'module';
    return { format, source: read(url.slice(inside.length)).toString(), shortCircuit: true };
  },
});

// An executable's entry script may import only Node's built-in modules. So compile a tiny module that does the import.
function load(name) {
  const filename = `${process.execPath}/start.cjs`;
  return new Module(filename)._compile(`return import(${JSON.stringify(inside + name)});`, filename);
}

if (folder && require.main !== module) module.exports = { load };
else {
  // fork() would pass Node's flags to the child, and the farbuf command does not accept them.
  process.execArgv = [];
  load('dist/cli/main.js');
}
