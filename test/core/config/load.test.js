import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { explainSettings, loadSettings } from '../../../dist/core/config/load.js';
import { jsonSchema, VARIABLES } from '../../../dist/core/config/schema.js';
import { refuses, useSandbox } from './sandbox.js';

const KEY = 'c3'.repeat(32);
const read = (path) => readFileSync(new URL(`../../../${path}`, import.meta.url), 'utf8');
const usesOf = (plugins) => plugins.map(({ use }) => use);

describe('settings', () => {
  const box = useSandbox();

  it('has defaults', async () => {
    assert.deepEqual(JSON.parse(JSON.stringify(await loadSettings({}))), {
      targets: [],
      keyFile: join(box.home, '.config/farbuf/key'),
      memory: 'host',
      limits: {},
      encrypt: false,
      compress: 'auto',
      timeouts: { connect: 10000, stall: 30000, peer: 15000, fence: 2000, idle: 600000, drain: 30000 },
      logFormat: 'text',
      log: 'warn',
    });
    process.env.XDG_CONFIG_HOME = box.folder;
    assert.equal((await loadSettings({})).keyFile, join(box.folder, 'farbuf/key'));
  });

  it('ranks options, variables, the target and the top level, key by key, and says so', async () => {
    const file = box.write(
      '.farbufrc',
      `timeouts: { connect: 1, stall: 1, peer: 1, fence: 1 }
targets: { a: { timeouts: { connect: 2, stall: 2, peer: 2 } } }`,
    );
    Object.assign(process.env, {
      FARBUF_TIMEOUTS_CONNECT: '3',
      FARBUF_TIMEOUTS_STALL: '3s',
      FARBUF_TARGET: 'a',
      FARBUF_LOG: '',
    });
    const options = { timeouts: { connect: 4 }, memory: undefined };
    assert.deepEqual((await loadSettings(options)).timeouts, {
      connect: 4,
      stall: 3000,
      peer: 2,
      fence: 1,
      idle: 600000,
      drain: 30000,
    });
    const sources = Object.fromEntries((await explainSettings(options)).map(({ name, source }) => [name, source]));
    assert.deepEqual(
      ['timeouts.connect', 'timeouts.stall', 'timeouts.peer', 'timeouts.fence', 'log'].map((name) => sources[name]),
      ['option', 'FARBUF_TIMEOUTS_STALL', `${file}: targets.a`, file, 'default'],
    );
  });

  it('takes the target with the host name, or none, and lists the targets for an unknown one', async () => {
    const bare = hostname().replace(/\.local$/, '');
    const mine = `${bare.slice(0, 56).toUpperCase()}.local`;
    box.write('.farbufrc', `targets: { "${mine}": { memory: metal }, other-node: null }`);
    assert.equal((await loadSettings({})).memory, 'metal');
    box.write('.farbufrc', 'targets: { node-one: {}, node-two: {} }');
    assert.equal((await loadSettings({})).target, undefined);
    await refuses(loadSettings({ target: 'three' }), /no target "three".*node-one, node-two/);
    await refuses(loadSettings({ target: 'node-one', config: false }), /no rc file was read/);
  });

  it("gives listen the target's port", async () => {
    box.write('.farbufrc', 'targets: { a: { address: [a.local, "[::1]:9"], port: "7500" } }');
    const { target, listen } = await loadSettings({ target: 'A', listen: '0.0.0.0' });
    assert.deepEqual(target, {
      name: 'a',
      addresses: [
        { host: 'a.local', port: 7500 },
        { host: '::1', port: 9 },
      ],
    });
    assert.deepEqual(listen, { host: '0.0.0.0', port: 7500 });
    assert.equal((await loadSettings({ target: 'a' })).listen, undefined);
    process.env.FARBUF_LISTEN = 'false';
    assert.equal((await loadSettings({})).listen, false);
  });

  it("keeps the rc file's listen address for the process that serves", async () => {
    box.write('.farbufrc', 'listen: 127.0.0.1:7500');
    assert.equal((await loadSettings({}, { serve: true })).listen.port, 7500);
    assert.equal((await loadSettings({}, { serve: false })).listen, undefined);
    assert.equal((await loadSettings({ listen: '127.0.0.1:9' }, { serve: false })).listen.port, 9);
  });

  it('takes plugins as names, paths, entries and objects', async () => {
    const object = { name: 'mine', apiVersion: 1, setup() {} };
    const plugins = ['verbs', './a.js', '~/b', object, { use: object, options: { lanes: null }, optional: true }];
    const loaded = (await loadSettings({ plugins })).plugins;
    assert.deepEqual(usesOf(loaded), ['verbs', join(box.folder, 'a.js'), join(box.home, 'b'), object, object]);
    assert.equal(loaded[3].use, object);
    assert.deepEqual(loaded[4], { use: object, options: { lanes: null }, optional: true, base: box.folder });
    process.env.FARBUF_PLUGINS = 'verbs, @scope/name';
    assert.deepEqual(usesOf((await loadSettings({})).plugins), ['verbs', '@scope/name']);
  });

  it('never shows the key', async () => {
    process.env.FARBUF_KEY = KEY;
    assert.equal((await loadSettings({})).key.toString('hex'), KEY);
    assert.equal((await loadSettings({ keyFile: 'key' })).key, undefined);
    const explained = await explainSettings({});
    assert.deepEqual(
      explained.find(({ name }) => name === 'key'),
      { name: 'key', value: '(hidden)', source: 'FARBUF_KEY' },
    );
    assert.doesNotMatch(JSON.stringify(explained), /c3c3c3c3|195,195/);
    process.env.FARBUF_KEY = KEY.slice(1);
    await refuses(loadSettings({}), /^FARBUF_KEY: expected 64 hex digits$/);
  });

  it('names the option or variable at fault', async () => {
    await refuses(loadSettings({ streams: 65 }), /^option streams: expected a whole number from 1 to 64, not 65/);
    await refuses(loadSettings({ keyfile: 'a' }), /unknown key "keyfile". Did you mean "keyFile"\?/);
    process.env.FARBUF_LIMITS_MEMORY = '1,5GB';
    await refuses(loadSettings({}), /^FARBUF_LIMITS_MEMORY: "1,5GB" is not a size/);
  });

  it('has a current JSON Schema ("npm run schema" renews it)', () => {
    assert.deepEqual(JSON.parse(read('farbuf.schema.json')), JSON.parse(JSON.stringify(jsonSchema())));
  });

  it('is documented, with examples that load', async () => {
    const page = read('docs/configuration.md');
    for (const variable of VARIABLES.keys()) assert.ok(page.includes(`\`${variable}\``), variable);
    const examples = [...page.matchAll(/```(yaml|ts)\n(.*?)```/gs)];
    assert.equal(examples.length, 2);
    for (const [, extension, text] of examples) {
      const { target } = await loadSettings({ config: box.write(`example.${extension}`, text), target: 'spark' });
      assert.deepEqual(target.addresses, [{ host: '10.0.0.2', port: 7400 }]);
    }
  });
});
