import assert from 'node:assert/strict';
import { definePlugin, FarbufError, MEMORY_PROVIDER, token, TRANSPORT, z } from 'farbuf/plugin';
import sinon from 'sinon';
import { useFolder } from '../../support/folder.js';
import { scriptedMemory } from '../../support/parts.js';
import { useNodes } from '../../support/peers.js';

const BODY = `definePlugin({ name: 'outside', apiVersion: 1, setup() {} })`;
const ESM = `import { definePlugin } from 'farbuf/plugin';\nexport default ${BODY};`;
const CJS = `const { definePlugin } = require('farbuf/plugin');\nmodule.exports = ${BODY};`;
const TYPED = `const unused: number = 1;\n${ESM}`;

const manifest = (fields) => ({ 'package.json': JSON.stringify({ name: 'pkg', ...fields }) });
const below = (path, files) =>
  Object.fromEntries(Object.entries(files).map(([name, text]) => [`${path}/${name}`, text]));

// Each of these returns a plugin's files, and the name by which an rc file lists the plugin.
const file = (name, text) => ({ use: `./${name}`, files: { [name]: text } });
const folder = (name, files) => ({ use: `./${name}`, files: below(name, files) });
const installed = (use, fields, files) => ({
  use,
  files: below(`node_modules/${fields.name ?? 'pkg'}`, { ...manifest(fields), ...files }),
});

const plugin = (name, setup = () => {}, rest = {}) => definePlugin({ name, apiVersion: 1, setup, ...rest });

describe('outside plugins', () => {
  const nodes = useNodes();
  const { write } = useFolder('farbuf #plugins ');

  /** Writes `files` and an rc file to an empty folder, and opens a node. The rc file's plugin list is `[use]`. */
  function openWith({ use, files = {} }) {
    for (const [name, text] of Object.entries(files)) write(name, text);
    return nodes.node({ config: write('.farbufrc.json', JSON.stringify({ plugins: [use] })), plugins: undefined });
  }

  for (const [what, layout] of Object.entries({
    'an ES module': file('p.mjs', ESM),
    'a CommonJS file': file('p.cjs', CJS),
    'compiled CommonJS': file(
      'p.cjs',
      `exports.__esModule = true;\n${CJS.replace('module.exports', 'exports.default')}`,
    ),
    'a TypeScript file': { ...file('p.ts', TYPED), use: 'p.ts' },
    'a file with a BOM and CRLF': file('p.mts', `\uFEFF${TYPED.replaceAll('\n', '\r\n')}`),
    'a folder with an index': folder('p', { 'index.ts': TYPED }),
    'a folder with a main': folder('p/', { ...manifest({ main: 'lib/p' }), 'lib/p.js': CJS }),
    'a folder with exports': folder('p', { ...manifest({ exports: { import: './p.mjs' } }), 'p.mjs': ESM }),
    'a CommonJS package': installed('pkg', {}, { 'index.js': CJS }),
    'a package that exports only to import': installed('pkg', { exports: { import: './p.mjs' } }, { 'p.mjs': ESM }),
    'a package that exports only to require': installed('pkg', { exports: { require: './p.cjs' } }, { 'p.cjs': CJS }),
    "a scoped package's subpath": installed(
      '@a/b/x',
      { name: '@a/b', exports: { './x': './p.mjs' } },
      { 'p.mjs': ESM },
    ),
  })) {
    it(`loads ${what}`, async () => {
      const statuses = (await openWith(layout)).plugins.map(({ name, available }) => `${name} ${available}`);
      assert.deepEqual(statuses, ['host true', 'outside true']);
    });
  }

  const unexported = installed('pkg/x', { exports: './p.mjs' });
  const unbuilt = folder('p', manifest({ main: 'dist/p.js' }));
  const newer = file('p.mjs', ESM.replace('Version: 1', 'Version: 2'));
  const withOptions = { ...file('p.mjs', ESM), use: { use: './p.mjs', options: { a: 1 } } };
  for (const [what, layout, message] of [
    ['a missing file', { use: './p.js' }, /p\.js" cannot be used: there is no such file/],
    ['a missing package', { use: 'pkg' }, /"pkg" cannot be used: it is not a built-in plugin or an installed package/],
    ['a module of Node', { use: 'fs' }, /"fs" cannot be used: it is not a built-in plugin/],
    ['a subpath that is not exported', unexported, /"pkg\/x" .* not defined by "exports"/],
    ['a folder with no entry', folder('p', { README: '' }), /p" cannot be used: the folder has no index/],
    ['a folder that is not built', unbuilt, /names dist\/p\.js, which does not/],
    ['a broken package.json', folder('p', { 'package.json': '{' }), /cannot read .*package\.json/],
    ['a file with no plugin', file('p.mjs', 'export const a = 1;'), /p\.mjs" cannot be used: it is not a plugin/],
    ['a syntax error', file('p.mjs', 'export default {'), /p\.mjs" cannot be used: Unexpected end/],
    ['a throw on import', file('p.mjs', 'throw new Error("no device")'), /p\.mjs" cannot be used: no device/],
    ['another API version', newer, /p\.mjs" .* API version 2, and this farbuf has version 1/],
    ['options that it does not take', withOptions, /"outside" cannot be used: it takes no options/],
  ]) {
    it(`names the plugin and the cause for ${what}`, () =>
      assert.rejects(openWith(layout), { code: 'CONFIG', message }));
  }

  it('gives setup its options once they are checked, with their defaults', async () => {
    const setup = sinon.spy();
    const use = plugin('lanes', setup, { options: z.strictObject({ lanes: z.int(), depth: z.int().default(4) }) });
    await nodes.node({ plugins: [{ use, options: { lanes: 2 } }] });
    assert.deepEqual(setup.firstCall.args[0].options, { lanes: 2, depth: 4 });
    await assert.rejects(
      nodes.node({ plugins: [{ use, options: { lanes: 'two' } }] }),
      /"lanes" cannot be used: options\.lanes: .*number/,
    );
    assert.equal(setup.callCount, 1);
  });

  it('refuses a name that is taken, of a plugin, a transport or a kind of memory', async () => {
    const providing = (where, ...parts) => plugin('second', (ctx) => parts.forEach((part) => ctx.provide(where, part)));
    const refused = (plugins, message) => assert.rejects(nodes.node({ plugins }), { code: 'CONFIG', message });
    const tcp = providing(TRANSPORT, { name: 'tcp' });
    const host = providing(MEMORY_PROVIDER, scriptedMemory('host'));
    const twice = providing(MEMORY_PROVIDER, scriptedMemory('a'), scriptedMemory('a'));
    await refused([plugin('twin'), plugin('twin')], /"twin" cannot be used: another plugin has the same name/);
    await refused([tcp], /"second" cannot be used: plugin "host" already provides the transport "tcp"/);
    await refused([host], /"second" cannot be used: plugin "host" already provides the memory "host"/);
    await refused([twice], /"second" cannot be used: it provides the memory "a" twice/);
  });

  it('fails for a plugin that throws, unless it is optional, and closes what it had provided', async () => {
    const close = sinon.spy();
    const use = plugin('fragile', async (ctx) => {
      ctx.provide(MEMORY_PROVIDER, scriptedMemory('half', { close }));
      throw new FarbufError('UNAVAILABLE', 'there is no card', { fix: 'Plug one in' });
    });
    await assert.rejects(nodes.node({ plugins: [use] }), {
      code: 'CONFIG',
      message: /"fragile" .* no card\. Plug one in/,
    });
    const node = await nodes.node({ plugins: [{ use, optional: true }] });
    const { available, reason, fix } = node.plugins[1];
    assert.deepEqual({ available, reason, fix }, { available: false, reason: 'there is no card', fix: 'Plug one in' });
    assert.deepEqual(
      node.memories.map(({ name }) => name),
      ['host'],
    );
    assert.equal(close.callCount, 2);
  });

  it('lets a plugin resolve what an earlier one provided, by a token of the same name', async () => {
    const seen = [];
    const giver = plugin('giver', (ctx) => ctx.provide(token('bus'), 7));
    const taker = plugin('taker', (ctx) => void seen.push(ctx.resolve(token('bus'))));
    await nodes.node({ plugins: [giver, taker] });
    assert.deepEqual(seen, [7]);
    await assert.rejects(nodes.node({ plugins: [taker, giver] }), /"taker" cannot be used: nothing provides "bus"/);
  });
});
