import assert from 'node:assert/strict';
import { formatReport, runConformance } from '../../dist/conformance/index.js';
import { VERSION } from '../../dist/cli/version.js';

/**
 * Runs the conformance suite and returns its report. `plugin` is a built-in plugin's name or a path, and `beside`
 * lists the plugins to load before it. The other options are those of runConformance: env, options, light, grep...
 */
export function conformance(plugin, { beside = [], ...options } = {}) {
  return runConformance({ version: VERSION, plugin, config: { config: false, plugins: beside }, ...options });
}

/** Fails if the report has a failure, or if no check passed in one of `groups`, such as `tcp host to cuda:0`. */
export function assertConforms(report, groups = []) {
  assert.ok(report.ok, formatReport(report));
  const passed = new Set(report.results.filter(({ status }) => status === 'passed').map(({ group }) => group));
  for (const group of groups) assert.ok(passed.has(group), `nothing passed for ${group}\n${formatReport(report)}`);
}

/** Defines a test that runs the conformance suite on a plugin. `env` may be a function, called when the test runs. */
export function itConforms(plugin, { title = 'passes the conformance suite', groups, env, ...options } = {}) {
  it(title, async function () {
    this.timeout(0); // The conformance suite has its own timeout for each step.
    const report = await conformance(plugin, { ...options, env: typeof env === 'function' ? await env() : env });
    assertConforms(report, groups);
  });
}
