// Runs the programs in examples/ with the commands that their header comments give.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { isSea } from 'node:sea';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { docaEnv } from '../../../stand-ins/doca/index.js';
import { KEY } from '../../../support/peers.js';

const fromRoot = (path) => fileURLToPath(new URL(`../../../../${path}`, import.meta.url));

export function farbuf(lab, args, settings) {
  const script = isSea() ? [] : [fromRoot('dist/cli/main.js')];
  const options = { env: docaEnv({ FARBUF_KEY: KEY, ...settings }, lab.base), cwd: lab.folder, timeout: 60_000 };
  return promisify(execFile)(process.execPath, [...script, ...args], options);
}

const example = (lab, script, kernel, ...args) =>
  farbuf(lab, ['run', fromRoot(`examples/${script}`), lab.ptxFile(kernel), ...args]);

export default {
  async 'paints a surface and sends the right pixels'(lab) {
    assert.match((await example(lab, 'surface/main.ts', 'paint')).stdout, /all 1917 x 1080 pixels arrived/);
  },

  async 'computes, puts and signals from a kernel'(lab) {
    const { stdout } = await example(lab, 'gpunetio/squares.ts', 'squares');
    assert.match(stdout, /16384 squares and 64 signals arrived by gpunetio/);
  },
};
