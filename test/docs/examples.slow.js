import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { transformSync } from 'esbuild';
import { helpPages } from '../../scripts/lib/cli-reference.mjs';
import { MAIN } from '../support/command-line.js';
import { useServers } from '../support/servers.js';
import { examplesIn, examplesOf, pages } from './examples.js';
import { useStage } from './stage.js';

const helpOfMode = (mode) => execFileSync(process.execPath, [MAIN, 'bench', mode, '--help'], { encoding: 'utf8' });

/** Checks an example that cannot run here: its syntax, and that each farbuf command and flag in it exists. */
async function inspect({ language, code }) {
  if (language === 'ts' || language === 'js') transformSync(code, { loader: language, format: 'esm' });
  if (language === 'python')
    execFileSync('python3', ['-c', 'import ast, sys; ast.parse(sys.stdin.read())'], { input: code });
  if (language !== 'sh') return;
  execFileSync('bash', ['-n'], { input: code });
  const help = await helpPages();
  for (const [line] of code.replace(/\\\n|(^|\s)#.*/g, ' ').matchAll(/(?<=^|[\s/])farbuf [a-z][^|&;\n]*/gm)) {
    const command = [...help.keys()].findLast((name) => `${line} `.startsWith(`${name} `));
    assert.ok(command !== 'farbuf', `there is no such command: ${line}`);
    if (command === 'farbuf run') continue;
    const [mode = ''] = /--perftest|--ping-pong/.exec(line) ?? [];
    const page = mode ? helpOfMode(mode) : help.get(command);
    for (const [flag] of line.replace(mode, '').matchAll(/(?<= )--[a-z-]+/g))
      assert.match(page, new RegExp(` ${flag}\\s`), `${command} has no ${flag}`);
  }
}

for (const page of pages().filter((name) => examplesOf(name).length > 0)) {
  describe(`the examples in ${page}`, () => {
    const run = useStage();
    for (const example of examplesOf(page)) {
      const title = `line ${example.line}: ${example.code.split('\n')[0]}`;
      if (example.needs) it(`${title} (only inspected: it needs ${example.needs})`, () => inspect(example));
      else if (example.language !== 'python') it(title, () => run(example)); // test_docs.py runs Python examples
    }
  });
}

describe('the runner of examples', () => {
  const serve = useServers();
  const run = useStage();

  it('finds blocks in lists, with their marks', () => {
    const markdown =
      '```text\na\n```\n\n1. b\n\n   <!-- example: after pair; continues -->\n\n   ```typescript\n   c\n   ```\n';
    assert.deepEqual(examplesIn(markdown), [{ line: 7, language: 'ts', code: 'c\n', after: 'pair', continues: true }]);
  });

  it('fails an example that is wrong', async () => {
    await assert.rejects(run({ language: 'sh', code: 'farbuf ls --long | cat\nfarbuf config' }), /unknown option/);
    await assert.rejects(run({ language: 'ts', code: `import { opens } from 'farbuf';` }), /opens/);
    await assert.rejects(run({ language: 'yaml', code: 'strems: 1' }), /streams/);
    await assert.rejects(run({ language: '', code: '' }), /nothing runs/);
    await assert.rejects(inspect({ language: 'sh', code: 'farbuf ls far://a --long' }), /no --long/);
    await assert.rejects(inspect({ language: 'sh', code: './farbuf list' }), /no such command/);
  });

  it('keeps an example from a server that it did not start', async () => {
    let connections = 0;
    const { url } = await serve((socket) => socket.destroy(void connections++));
    await assert.rejects(run({ language: 'sh', code: `farbuf ls ${url}` }), /no example has started/);
    assert.equal(connections, 0);
  });
});
