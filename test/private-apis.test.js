// Each private API of a dependency may be used in only one file. These tests also fail if such an API disappears.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { closeSync, fstatSync } from 'node:fs';
import Module from 'node:module';
import { connect } from 'node:net';
import { descriptorOf } from '../dist/core/peers/descriptors.js';
import { capture } from '../scripts/lib/commands.mjs';
import { useServers } from './support/servers.js';

const SOURCES = ['cli', 'conformance', 'core', 'plugins', 'python/src', 'services'];

describe('private APIs', () => {
  const serve = useServers();

  for (const [api, file] of Object.entries({
    'cosmiconfig/dist': 'core/config/rc-file.ts',
    "'_handle') as { fd": 'core/peers/descriptors.ts',
    setBlocking: 'cli/commands/serve.ts',
    _resolveFilename: 'core/modules.ts',
    'torch._C': 'python/src/farbuf/_streams.py',
  })) {
    it(`${api} is used only in ${file}`, () => assert.equal(capture('grep', ['-rlFI', api, ...SOURCES]).trim(), file));
  }

  it("cosmiconfig's Explorer can be imported", async () =>
    assert.equal(typeof (await import('cosmiconfig/dist/Explorer.js')).default.Explorer.prototype.load, 'function'));

  it("a socket's handle gives its descriptor", async () => {
    const { server } = await serve((socket) => socket.resume());
    const socket = connect(server.address().port, '127.0.0.1');
    await once(socket, 'connect');
    const fd = descriptorOf(socket);
    assert.ok(fstatSync(fd).isSocket());
    closeSync(fd);
  });

  it('Node has either the public hooks for require() or the private resolver', () =>
    assert.equal(typeof (Module.registerHooks ?? Reflect.get(Module, '_resolveFilename')), 'function'));
});
