// The conformance suite: tests that plugins keep their contracts, with real processes on this machine's hardware.
import { arch, cpus, release, type } from 'node:os';
import { FarbufError } from '../index.js';
import { faultOf } from './outcome.js';
import { Pair } from './pair.js';
import { plan, type Check } from './plan.js';
import { count, type Report, type Result } from './report.js';
import type { Wanted } from './selection.js';

export { formatReport, type Report, type Result } from './report.js';

export interface ConformanceOptions extends Wanted {
  readonly version: string;
  /** Smaller and fewer copies, and longer timeouts, for very slow machines. */
  readonly light?: boolean;
  /** Run only the checks whose "group: title" matches. */
  readonly grep?: RegExp;
  /** Milliseconds for any one step, after which the plugin counts as hung. */
  readonly timeout?: number;
  /** This machine's address to listen on, for transports that cannot work over loopback. */
  readonly host?: string;
  /** The environment of the two child processes. */
  readonly env?: NodeJS.ProcessEnv;
  onResult?(result: Result, total: number): void;
}

const CLOSING: Check = {
  group: 'node',
  title: 'closes, and lets its process exit',
  run: async ({ initiator, owner }) => void (await Promise.all([initiator.leave(), owner.leave()])),
};

export async function runConformance(options: ConformanceOptions): Promise<Report> {
  const { plugin, config, light = false, timeout = light ? 300_000 : 60_000, host = '127.0.0.1', env, grep } = options;
  const pair = new Pair({ light, timeout, env, listen: host.includes(':') ? `[${host}]:0` : `${host}:0` });
  try {
    await pair.start({ plugin, options: options.options, config }).catch((error) => notStarted(error, pair));
    const inventory = await pair.initiator.call('inventory');
    const { subject, unavailable } = pair.selection;
    const tested = subject === undefined ? inventory.plugins : [inventory.plugins[subject]!];
    const all = await plan(pair, inventory, tested);
    if (all.length === 0)
      throw new FarbufError('NOT_FOUND', `${tested.join(', ')} provides nothing that can be tested`);
    const checks = [...all, CLOSING].filter(({ group, title }) => grep?.test(`${group}: ${title}`) ?? true);
    if (checks.length === 0) throw new FarbufError('INVALID', `no check matches ${grep}`);

    const results: Result[] = [];
    for (const check of checks) {
      const result = await run(check, pair, results.at(-1)?.status === 'failed');
      results.push(result);
      options.onResult?.(result, checks.length);
    }
    const counts = count(results);
    return {
      version: 1,
      ok:
        counts.failed === 0 &&
        results.some(({ group, status }) => status === 'passed' && (grep || group !== CLOSING.group)),
      farbuf: options.version,
      machine: describeMachine(),
      gpus: inventory.gpus.map(({ kind, model, memoryBytes }) => ({ kind, model, memoryBytes })),
      light,
      tested,
      loaded: inventory.plugins,
      unavailable,
      counts,
      results,
    };
  } finally {
    await pair.stop();
  }
}

function notStarted(error: unknown, pair: Pair): never {
  const { code = 'UNAVAILABLE', message } = faultOf(error);
  throw new FarbufError(code, [message, pair.takeOutput()].filter(Boolean).join('\n'));
}

/** Runs one check. If `restart` is set, first replaces both child processes, which a failed check may have broken. */
async function run({ group, title, run: body }: Check, pair: Pair, restart: boolean): Promise<Result> {
  const began = performance.now();
  const elapsed = () => Math.round(performance.now() - began);
  const result = (status: Result['status']) => ({ group, title, status, milliseconds: elapsed() });
  try {
    if (restart) await pair.stop().then(() => pair.start());
    pair.takeOutput();
    await body(pair);
    return result('passed');
  } catch (error) {
    const { name, message: reason } = faultOf(error);
    if (name === 'Skip') return { ...result('skipped'), reason };
    return { ...result('failed'), reason, output: pair.takeOutput() || undefined };
  }
}

function describeMachine(): Report['machine'] {
  const cores = cpus();
  const system = `${type()} ${release()} ${arch()}`;
  return { system, cpu: cores[0]?.model.trim() ?? 'unknown', cores: cores.length, node: process.versions.node };
}
