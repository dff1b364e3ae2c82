import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { bin, root, run } from '../scripts/lib/commands.mjs';
import { pythonTools } from './python/environment.js';
import { describeOnStandIns, underXnu } from './stand-ins/apple/index.js';

const LEFT_OUT = [
  // Tests of features that only Linux has.
  /^(plugins\/(linux-cuda-doca|verbs)\/|core\/numa)/,
  // These already use the stand-in for the macOS kernel in the normal test run.
  /^(plugins\/macos-metal|stand-ins\/apple)\//,
  // Tests that only read source files, and open no node.
  /^(boundaries|private-apis|compatibility\/api|package\/)/,
];

const LINUX_ONLY = [
  // These write to a read-only mapping, which faults on a Mac.
  'outlive the name there',
  'keeps stores to the mapping',
  // These read or write shared memory by its descriptor.
  'cannot hide the rest of an allocation',
  'the conformance suite (passes a one-sided transport|catches)',
].join('|');

describeOnStandIns("under XNU's rules, with the engine's macOS platform code", () => {
  it('the quick tests pass', () => {
    const files = readdirSync(join(root, 'test'), { recursive: true })
      .filter((file) => file.endsWith('.test.js') && !LEFT_OUT.some((pattern) => pattern.test(file)))
      .map((file) => `test/${file}`);
    const flags = ['--parallel', '--jobs', '2', '--reporter', 'dot', '--invert', '--grep', LINUX_ONLY];
    run(bin('mocha'), [...flags, ...files.toSorted()], { env: underXnu(), stdio: 'inherit' });
  });

  it("Python's tests of memory and of its node pass", () => {
    const files = ['api', 'node', 'tensors'].map((name) => `tests/test_${name}.py`);
    const cwd = join(root, 'python');
    const env = { ...underXnu(), PYTHONPATH: join(cwd, 'src'), FARBUF_EXECUTABLE: join(root, 'dist/cli/main.js') };
    // -k skips a test that writes to a read-only mapping, and the tests that need a GPU or a compiler.
    const flags = ['-q', '-p', 'no:cacheprovider', '-k', 'not cannot_change_its_owner and not gpu and not tinygrad'];
    run(join(pythonTools(), 'python'), ['-m', 'pytest', ...flags, ...files], { cwd, env, stdio: 'inherit' });
  });
});
