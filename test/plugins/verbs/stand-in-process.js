// Runs one case at a time in a process that has the stand-in libraries.
import assert from 'node:assert/strict';
import gpuCases from './gpu-cases.js';
import keyCases from './key-cases.js';
import { Lab } from './lab.js';
import linkCases from './link-cases.js';
import routeCases from './route-cases.js';
import stagedCases from './staged-cases.js';
import toolCases from './tool-cases.js';

export const GROUPS = {
  links: linkCases,
  keys: keyCases,
  routes: routeCases,
  'GPU memory': gpuCases,
  staging: stagedCases,
  tools: toolCases,
};

export async function runCase(group, title) {
  const lab = new Lab({ user: { devices: ['fake0'] }, owner: { devices: ['fake2'] } });
  lab.forgetTrace();
  try {
    await GROUPS[group][title](lab);
  } finally {
    await lab.close();
  }
  assert.ok(lab.traced('register').length <= lab.traced('deregister').length, 'a registration was left behind');
  assert.ok(lab.traced('create').length <= lab.traced('destroy').length, 'a queue pair was left behind');
}
