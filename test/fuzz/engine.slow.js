// FARBUF_FUZZ_SECONDS sets how long to fuzz. A failing input is saved in findings/: commit it with the fix.
import assert from 'node:assert/strict';
import { mkdirSync, readdirSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { buildFuzzer, runSanitized } from '../native/build.js';
import { useFolder } from '../support/folder.js';
import { describeOnLinux } from '../support/linux.js';
import { SEEDS } from './seeds.js';

const FINDINGS = fileURLToPath(new URL('./findings/', import.meta.url));
const SECONDS = Number(process.env.FARBUF_FUZZ_SECONDS ?? 5);

describeOnLinux('data frames, piece lists and compressed blocks, under libFuzzer', () => {
  const corpus = useFolder('farbuf-fuzz-');

  it('break nothing with any seed or earlier finding, nor with their mutations', async () => {
    mkdirSync(FINDINGS, { recursive: true });
    SEEDS.forEach((seed, index) => corpus.write(`seed-${index}`, seed));
    const flags = [`-max_total_time=${SECONDS}`, '-max_len=1024', '-timeout=100', `-artifact_prefix=${FINDINGS}`];
    const output = await runSanitized(await buildFuzzer(), [...flags, corpus.folder, FINDINGS]);
    assert.match(output, /^Done \d+ runs/m);
    const found = readdirSync(corpus.folder).length - SEEDS.length;
    assert.ok(found > 0, 'no mutation reached new code, so coverage is not counted');
    console.log(`      ${output.match(/^#\d+\s+DONE.*/m)}`);
  });
});
