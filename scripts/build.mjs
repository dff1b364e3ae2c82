// Usage: node scripts/build.mjs [--js | --native] [--complete]
import { parseArgs } from 'node:util';
import { main } from './lib/commands.mjs';
import { build } from './lib/compile.mjs';

const flag = { type: 'boolean', default: false };
const { values } = parseArgs({ options: { js: flag, native: flag, complete: flag } });

// npm sets this in the temporary clone in which it packs a git dependency. Addons are built later, at the real install.
const onlyPacking = Boolean(process.env['_PACOTE_NO_PREPARE_']);

await main(() => build({ javascript: !values.native, native: !values.js && !onlyPacking, complete: values.complete }));
