// Runs doctor's checks inside `farbuf serve` when a peer asks. `farbuf cluster` asks the nodes that have poor links.
import type { ConfigOptions } from '../../../core/index.js';
import type { Diagnosis } from '../../operating/status.js';
import { freshKey } from '../processes.js';
import { runCheck } from './examine.js';
import { Probe, STEP_TIMEOUT_MS } from './probe.js';

const FRESH_MS = 60_000;
const LONGEST_TEXT = 4096;

/** Returns a function that runs the plugins' checks in a child process. It caches the result for a minute. */
export function diagnoser(config: ConfigOptions): () => Promise<Diagnosis[]> {
  let latest: Promise<Diagnosis[]> | undefined;
  return () => (latest ??= check(config).finally(() => setTimeout(() => (latest = undefined), FRESH_MS).unref()));
}

async function check(config: ConfigOptions): Promise<Diagnosis[]> {
  const probe = new Probe({ ...config, key: freshKey(), listen: false }, STEP_TIMEOUT_MS);
  try {
    const findings: Diagnosis[] = [];
    for (const { name: plugin, checks, status: state } of (await probe.start()).plugins) {
      for (const [index, name] of state === 'available' ? checks.entries() : []) {
        const { status, evidence, fix } = await runCheck(probe, plugin, index);
        findings.push({ name, status, evidence: evidence.slice(0, LONGEST_TEXT), fix: fix?.slice(0, LONGEST_TEXT) });
      }
    }
    return findings;
  } finally {
    await probe.stop();
  }
}
