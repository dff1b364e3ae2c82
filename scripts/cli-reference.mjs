// Regenerates the `--help` text in docs/cli.md.
import { readFileSync, writeFileSync } from 'node:fs';
import { REFERENCE, renewed } from './lib/cli-reference.mjs';
import { main } from './lib/commands.mjs';
import { build } from './lib/compile.mjs';

await main(async () => {
  build({ native: false });
  writeFileSync(REFERENCE, await renewed(readFileSync(REFERENCE, 'utf8')));
});
