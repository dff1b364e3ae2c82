import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { useCommandLine } from '../support/command-line.js';

describe('farbuf config', () => {
  const cli = useCommandLine();
  const key = 'c4'.repeat(32);

  it('shows each value with its source, and never the key', async () => {
    cli.write('.farbufrc', 'streams: 2\nlog: info\ntargets: { a: { streams: 3 } }');
    const env = { FARBUF_KEY: key, FARBUF_ENCRYPT: 'true' };
    const [text, json] = await Promise.all(
      [[], ['--json']].map((flags) => cli.run(['config', '--target', 'a', ...flags], { env })),
    );
    for (const row of [
      /^target +a +--target$/m,
      /^streams +3 +.*\.farbufrc: targets\.a$/m,
      /^log +info +.*\.farbufrc$/m,
      /^encrypt +true +FARBUF_ENCRYPT$/m,
      /^memory +host +default$/m,
    ]) {
      assert.match(text.stdout, row);
    }
    assert.deepEqual(
      JSON.parse(json.stdout).find(({ name }) => name === 'key'),
      { name: 'key', value: '(hidden)', source: 'FARBUF_KEY' },
    );
    assert.ok(!JSON.stringify([text, json]).includes(key));
    assert.deepEqual(readdirSync(cli.folder), ['.farbufrc']);
  });

  it('exits with 2 and names the fault in a file', async () => {
    cli.write('.farbufrc', 'strems: 2');
    await cli.fails(['config'], /\.farbufrc.*Did you mean "streams"/, { code: 2 });
  });
});
