// Runs one case at a time in a process that has the stand-in libraries.
import assert from 'node:assert/strict';
import firstDayCases from './first-day-cases.js';
import gpuCases from './gpu-cases.js';
import keyCases from './key-cases.js';
import { Lab } from './lab.js';
import leaseCases from './lease-cases.js';
import linkCases from './link-cases.js';
import modelCases from './model-cases.js';
import pinningCases from './pinning-cases.js';
import routeCases from './route-cases.js';
import stagedCases from './staged-cases.js';
import toolCases from './tool-cases.js';

export const GROUPS = {
  links: linkCases,
  keys: keyCases,
  leases: leaseCases,
  pinning: pinningCases,
  routes: routeCases,
  'GPU memory': gpuCases,
  staging: stagedCases,
  tools: toolCases,
};

/** These groups need the environment variables that `modelSettings` returns. */
export const MODEL_GROUPS = { placement: modelCases, 'the first-day check': firstDayCases };

export async function runCase(group, title) {
  const lab = new Lab({ user: { devices: ['fake0'] }, owner: { devices: ['fake2'] } });
  lab.forgetTrace();
  // Hide the machine's real IP addresses, since one could equal a stand-in NIC's and change which ports are used.
  lab.enterPod([]);
  try {
    await { ...GROUPS, ...MODEL_GROUPS }[group][title](lab);
  } finally {
    await lab.close();
  }
  assert.ok(lab.traced('register').length <= lab.traced('deregister').length, 'a registration was left behind');
  assert.ok(lab.traced('bind').length <= lab.traced('unbind').length, 'a window was left behind');
  assert.ok(lab.traced('create').length <= lab.traced('destroy').length, 'a queue pair was left behind');
}
