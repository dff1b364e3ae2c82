import assert from 'node:assert/strict';
import { fileURLToPath } from 'node:url';
import { formatReport } from '../../dist/conformance/index.js';
import { conformance } from '../support/conformance.js';

export const ONE_SIDED = fileURLToPath(new URL('./plugins/one-sided.ts', import.meta.url));
export const SCRIPTED = fileURLToPath(new URL('./plugins/scripted.js', import.meta.url));

/**
 * Defines one test for each row. The test plants the row's `fault` in the plugin, and runs the conformance checks that
 * match `grep`. Every one of those checks must fail with `reason`.
 */
export function itCatches(plugin, rows) {
  for (const [what, fault, grep, reason, options] of rows) {
    it(`catches ${what}`, async function () {
      this.timeout(0);
      const report = await conformance(plugin, { options: { fault }, light: true, grep, ...options });
      assert.equal(report.ok, false);
      for (const result of report.results) {
        assert.equal(result.status, 'failed', formatReport(report));
        assert.match(`${result.reason}\n${result.output}`, reason);
      }
    });
  }
}
