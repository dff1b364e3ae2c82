#!/usr/bin/env node
import { VERSION } from './version.js';

// Answer `--version` before loading the rest of the program, since loading takes most of the start-up time.
if (process.argv.length === 3 && process.argv[2] === '--version') console.log(VERSION);
else void import('./program.js').then(({ main }) => main(process.argv.slice(2)));
