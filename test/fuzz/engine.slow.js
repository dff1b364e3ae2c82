// FARBUF_FUZZ_SECONDS lengthens the search. An input that fails is left in findings/: commit it with the fix.
import assert from 'node:assert/strict';
import { mkdirSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { buildFuzzer, runSanitized } from '../native/build.js';
import { describeOnLinux } from '../support/linux.js';
import { SEEDS } from './seeds.js';

const FINDINGS = fileURLToPath(new URL('./findings/', import.meta.url));
const SECONDS = Number(process.env.FARBUF_FUZZ_SECONDS ?? 5);

describeOnLinux('data frames, piece lists and compressed blocks, under libFuzzer', () => {
  let fuzzer;
  let corpus;
  before(async () => {
    fuzzer = await buildFuzzer();
    corpus = mkdtempSync(join(tmpdir(), 'farbuf-fuzz-'));
    mkdirSync(FINDINGS, { recursive: true });
  });
  after(() => corpus && rmSync(corpus, { recursive: true }));

  it('break nothing with any seed or earlier finding, nor with their mutations', async () => {
    SEEDS.forEach((seed, index) => writeFileSync(join(corpus, `seed-${index}`), seed));
    const flags = [`-max_total_time=${SECONDS}`, '-max_len=1024', '-timeout=100', `-artifact_prefix=${FINDINGS}`];
    const output = await runSanitized(fuzzer, [...flags, corpus, FINDINGS]);
    assert.match(output, /^Done \d+ runs/m);
    assert.ok(readdirSync(corpus).length > SEEDS.length, 'no mutation reached new code, so coverage is not counted');
    console.log(`      ${output.match(/^#\d+\s+DONE.*/m)}`);
  });
});
