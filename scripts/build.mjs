// Usage: node scripts/build.mjs [--js | --native] [--complete]
import { parseArgs } from 'node:util';
import { main } from './lib/commands.mjs';
import { build } from './lib/compile.mjs';

const flag = { type: 'boolean', default: false };
const { values } = parseArgs({ options: { js: flag, native: flag, complete: flag } });

// To install from git, npm first packs a temporary clone, with this variable set. The addons are not built then, but
// later, when npm installs the packed result.
const onlyPacking = Boolean(process.env['_PACOTE_NO_PREPARE_']);

await main(() => build({ javascript: !values.native, native: !values.js && !onlyPacking, complete: values.complete }));
