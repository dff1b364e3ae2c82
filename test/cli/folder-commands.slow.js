import assert from 'node:assert/strict';
import { rmSync } from 'node:fs';
import { useCommandLine } from '../support/command-line.js';
import { KEY, useNodes } from '../support/peers.js';
import { writeFiles } from '../support/safetensors.js';

describe('cp, ls, rm and hand-over on the folders of a cluster', () => {
  const cli = useCommandLine({ env: { FARBUF_KEY: KEY } });
  const nodes = useNodes();

  async function run(line, exitCode = 0) {
    const { code, stdout, stderr } = await cli.run(line.split(' '));
    assert.equal(code, exitCode, stderr);
    return stdout + stderr;
  }

  it("does what rsync's users expect", async () => {
    const store = writeFiles(cli.path('store'), { 'm/w': 'old', 'm/stale': 'old' });
    const a = await nodes.node({ serve: true, name: 'a', store });
    const b = await nodes.node({ serve: true, name: 'b' });
    cli.writeTargets([a, b]);
    writeFiles(cli.path('m'), { w: 'new', 'sub/x': '12345', 'a.log': '', 'b.tmp': '' });
    const push = 'cp -r m far://*/m --delete --exclude *.log --exclude *.tmp';

    assert.match(await run('hand-over store m'), /Handed over 2 files/);
    assert.match(await run(`${push} -n`), /^a +delete +stale$/m);
    const pushed = await run(push);
    assert.match(pushed, /^a .* 2 files, 0 unchanged, 1 deleted/m);
    assert.match(pushed, /^8 B to 2 of 2 nodes in (?!0\.00)/m);
    assert.match(await run('ls -s far://*'), /^a +m\/ +8 B +2 +disk, host\nb +m\/ +8 B +2 +host$/m);

    rmSync(cli.path('m/w'));
    assert.match(await run('cp -r m far://b/m --delete'), /^2 files.*skipped 1 file already there; deleted 1$/m);
    assert.match(await run('rm far://a/m far://a/m/w', 1), /far:\/\/a\/m: .*is a folder[^]*rm -r/);
    assert.equal(JSON.parse(await run('rm -r far://a,b/m --json')).files, 4);
    await b.close();
    assert.match(await run('ls far://a,b', 1), /^farbuf: b: cannot connect/);
  });
});
