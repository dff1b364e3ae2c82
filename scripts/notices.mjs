// Writes THIRD_PARTY_NOTICES.md from the licences of the packages that the executable bundles.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { main, root } from './lib/commands.mjs';
import { build } from './lib/compile.mjs';
import { bundle } from './package/bundle.mjs';
import { notices } from './package/notices.mjs';

await main(async () => {
  build({ native: false });
  const { packages } = await bundle(join(root, 'build-release/notices'));
  writeFileSync(join(root, 'THIRD_PARTY_NOTICES.md'), notices(packages));
});
