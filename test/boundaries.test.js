// Enforces which folders may import which. It parses the code, so it sees type imports and skips strings and comments.
import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { isBuiltin } from 'node:module';
import { join, posix } from 'node:path';
import { parsers } from 'prettier/plugins/typescript';
import { root } from '../scripts/lib/commands.mjs';

/** The public entry points, as package.json exports them. */
const PUBLIC = ['index.js', 'plugin.js'];

/** The only npm package that each built-in plugin may import. A plugin that is not listed may import none. */
const PLUGIN_LIBRARIES = { etcd: 'etcd3' };

/** The only file that may import a computed name, because it loads users' plugins and scripts. */
const LOADS_USER_FILES = 'core/modules.ts';

/** Yields each import's specifier in a syntax tree, or null where the specifier is not a string literal. */
function* specifiersIn(node) {
  if (typeof node !== 'object' || node === null) return;
  const isRequire =
    node.type === 'CallExpression' && (node.callee.name === 'require' || node.callee.callee?.name === 'createRequire');
  const source = isRequire
    ? node.arguments[0]
    : node.type === 'TSExternalModuleReference'
      ? node.expression
      : /^(TS)?(Import|Export)/.test(node.type) && node.source;
  if (source) yield typeof source.value === 'string' ? source.value : null;
  for (const child of Object.values(node)) yield* specifiersIn(child);
}

function allows(file, specifier) {
  if (specifier === null) return file === LOADS_USER_FILES;
  const [layer, name] = file.split('/');
  if (isBuiltin(specifier)) return true;
  const isLibrary = !/^[./#]|^file:|^farbuf(\/|$)/.test(specifier);
  if (isLibrary) return layer !== 'plugins' || PLUGIN_LIBRARIES[name] === specifier;
  if (!specifier.startsWith('.')) return false;
  const target = posix.join(posix.dirname(file), specifier);
  if (layer === 'core') return target.startsWith('core/');
  if (layer === 'services') return target === 'core/index.js' || target.startsWith('services/');
  if (file === 'index.ts') return target === 'plugins/index.js' || !target.startsWith('plugins/');
  // cli/ and conformance/ may use only the public API, except that cli/ may also import conformance/.
  if (layer === 'cli' || layer === 'conformance')
    return PUBLIC.includes(target) || [layer, 'conformance'].includes(target.split('/')[0]);
  if (file === 'plugin.ts') return target.startsWith('core/');
  if (file === 'plugins/index.ts') return target === 'plugin.js' || /^plugins\/[^/]+\/index\.js$/.test(target);
  return target === 'plugin.js' || target.startsWith(`plugins/${name}/`);
}

async function violations(file, text) {
  const tree = await parsers.typescript.parse(text, { filepath: file });
  const refused = [...specifiersIn(tree)].filter((specifier) => !allows(file, specifier));
  return refused.map((specifier) => `${file} imports ${specifier ?? 'a computed name'}`);
}

describe('import boundaries', () => {
  const read = (file) => readFileSync(join(root, file), 'utf8');

  for (const [layer, rule] of [
    ['core', 'imports no service and no plugin'],
    ['services', "import only the core's public face, libraries and each other"],
    ['plugins', "import only farbuf/plugin, Node's modules and their own files"],
    ['cli', 'imports only the public API, the conformance suite, libraries and its own files'],
    ['conformance', 'imports only the public API, libraries and its own files'],
  ]) {
    it(`${layer}/ ${rule}`, async () => {
      const files = readdirSync(join(root, layer), { recursive: true })
        .filter((path) => /\.[cm]?[jt]s$/.test(path))
        .map((path) => `${layer}/${path}`);
      assert.ok(files.length > 0);
      if (layer === 'core') files.push('plugin.ts');
      if (layer === 'services') files.push('index.ts');
      assert.deepEqual((await Promise.all(files.map((file) => violations(file, read(file))))).flat(), []);
    });
  }

  for (const [file, line] of [
    ['core/open.ts', `import host from '../plugins/host/index.js';`],
    ['core/open.ts', `import '../index.js';`],
    ['core/open.ts', `await import('farbuf');`],
    ['core/open.ts', `import type { FarbufNode } from '../services/node.js';`],
    ['services/node.ts', `import { Peers } from '../core/peers/peers.js';`],
    ['services/node.ts', `import host from '../plugins/host/index.js';`],
    ['index.ts', `export { perftest } from './plugins/verbs/perftest/index.js';`],
    ['cli/program.ts', `import { openNode } from '../services/node.js';`],
    ['plugin.ts', `export * from './plugins/index.js';`],
    ['plugins/host/index.ts', `export { checks } from '../linux-cuda-doca/doctor.js';`],
    ['plugins/host/index.ts', `import './../host-two/index.js';`],
    ['plugins/host/index.ts', `import type { Engine } from '../../core/native/engine.js';`],
    ['plugins/host/index.ts', `type Open = typeof import('../../index.js');`],
    ['plugins/host/index.ts', `import { container } from 'tsyringe';`],
    ['conformance/index.ts', `import { Engine } from '../core/native/engine.js';`],
    ['cli/program.ts', `import { native } from '../core/native/bindings.js';`],
    ['cli/program.ts', `createRequire(import.meta.url)('../plugins/host/index.js');`],
    ['cli/program.ts', 'await import(`../${name}.js`);'],
  ]) {
    it(`would fail if ${file} gained: ${line}`, async () => {
      assert.equal((await violations(file, `${read(file)}\n${line}`)).length, 1);
    });
  }
});
