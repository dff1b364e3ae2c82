import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { capture, root } from '../../scripts/lib/commands.mjs';
import { pinnedNode } from '../../scripts/package/bases.mjs';
import { signatureFault } from '../../scripts/package/signature.mjs';
import { HOST, targetNamed, TARGETS } from '../../scripts/package/targets.mjs';
import { wheelName } from '../../scripts/package/wheel.mjs';
import { useExecutable } from '../support/executable.js';
import { FLOAT_TYPES, floats } from '../support/floats.js';
import { condaEnvironment, debianPackages } from '../support/install.js';

const ADDONS = {
  linux: ['cuda', 'engine', 'gpunetio', 'tinygpu', 'verbs'],
  macos: ['engine', 'metal', 'thunderbolt', 'tinygpu'],
};

const executableOf = ({ name }) => join(root, `release/farbuf-${name}`);
const addonsOf = ({ folder }) => readdirSync(join(root, folder)).filter((file) => file.endsWith('.node'));

describe('a release of every target', () => {
  before(function () {
    if (HOST !== 'linux-x64') {
      console.log('      skipped: these tests cross-compile from linux-x64');
      this.skip();
    }
    capture(process.execPath, ['scripts/package.mjs', '--all']);
  });

  it('has a checksum for each executable and wheel', () => {
    const checked = capture('sha256sum', ['--check', '--strict', 'SHA256SUMS'], { cwd: join(root, 'release') });
    const files = TARGETS.flatMap(({ name, wheelPlatform }) => [`farbuf-${name}`, wheelName(wheelPlatform)]);
    assert.equal(checked, files.map((file) => `${file}: OK\n`).join(''));
  });

  for (const target of TARGETS) {
    const expected = ADDONS[target.platform];
    it(`carries ${expected.join(', ')} in ${target.name}`, () => {
      assert.deepEqual(
        addonsOf(target),
        expected.map((name) => `${name}.node`),
      );
      const executable = readFileSync(executableOf(target));
      for (const addon of addonsOf(target)) {
        assert.ok(executable.includes(readFileSync(join(root, target.folder, addon))), addon);
      }
    });
  }

  describe('macos-arm64, which is read and not run', () => {
    const target = targetNamed('macos-arm64');

    it("has addons that use only Node-API's and libSystem's symbols", () => {
      for (const file of addonsOf(target).map((addon) => join(root, target.folder, addon))) {
        const symbols = capture(target.tool('nm'), ['-m', '-u', file]).trim().split('\n');
        const others = symbols.filter((line) => !line.endsWith(' (from libSystem)'));
        assert.ok(others.length > 0 && others.length < symbols.length);
        // dyld resolves symbols by the bind tables, so each Node-API symbol must have a flat-namespace entry in them.
        const binds = capture(target.tool('objdump'), ['--macho', '--bind', '--lazy-bind', file]);
        for (const line of others) {
          const [, symbol] = / external (_(?:napi|node_api)_\w+)/.exec(line) ?? assert.fail(line);
          assert.match(binds, new RegExp(` flat-namespace +${symbol}$`, 'm'));
        }
        assert.match(capture(target.tool('nm'), ['-g', '-U', file]), /T _napi_register_module_v1$/m);
        assert.equal(signatureFault(readFileSync(file)), undefined);
      }
    });

    it('is signed, by the same check that passes the signature Node came with', () => {
      assert.equal(signatureFault(readFileSync(join(pinnedNode(target), 'bin/node'))), undefined);
      assert.equal(signatureFault(readFileSync(executableOf(target))), undefined);
    });

    it('fails that check once it is changed', () => {
      const bytes = readFileSync(executableOf(target));
      assert.match(signatureFault(bytes.subarray(0, -1)), /does not end with its signature/);
      bytes[bytes.indexOf('dist/cli/main.js')] ^= 1;
      assert.match(signatureFault(bytes), /page \d+ does not match/);
      assert.match(signatureFault(readFileSync(executableOf(targetNamed('linux-arm64')))), /not an arm64 Mach-O/);
    });
  });

  // A process under qemu-user cannot spawn its own peer, so bench is given the address of a running node.
  describe('linux-arm64, under qemu with glibc 2.28', () => {
    const target = targetNamed('linux-arm64');
    let emulated;
    before(() => {
      debianPackages('qemu-user');
      const { sysroot, runtime } = target.libraries();
      emulated = ['/usr/bin/qemu-aarch64', '-L', sysroot, '-E', `LD_LIBRARY_PATH=${runtime}`, executableOf(target)];
    });
    const farbuf = useExecutable();

    it('runs bench over shm and tcp against a linux-x64 node', async () => {
      const node = `far://${await farbuf.serve()}`;
      const flags = ['--size', '1MiB', '--pages', '64x4KiB', '--duration', '0.1', '--windows', '2', '--json'];
      const bench = async (transport) => {
        const { rows } = JSON.parse(await farbuf.runWith(emulated, 'bench', node, '--transport', transport, ...flags));
        assert.equal(rows.length, 4);
        for (const row of rows) assert.ok(row.verified && row.path.transport === transport, JSON.stringify(row));
      };
      await Promise.all(['shm', 'tcp'].map(bench));
    });

    it('decodes what a linux-x64 node encodes, and the reverse', async () => {
      const values = Object.values(FLOAT_TYPES).map((type) => floats(200_001, type));
      const data = farbuf.write('floats', Buffer.concat(values));
      const flags = ['--size', '1MiB', '--transport', 'tcp', '--compress', '--data', data, '--duration', '0.1'];
      const output = await farbuf.runWith(emulated, 'bench', `far://${await farbuf.serve()}`, ...flags, '--json');
      const outcomes = JSON.parse(output).rows.map(({ op, verified, path }) => `${op} ${verified} ${path.codec}`);
      assert.deepEqual(outcomes, ['write true float-1', 'read true float-1']);
    });
  });
});

describe('the GitHub workflow', () => {
  it('passes actionlint', () => {
    const actionlint = join(condaEnvironment('actionlint', ['actionlint']), 'bin/actionlint');
    assert.equal(capture(actionlint, ['.github/workflows/build.yml']), '');
  });
});
