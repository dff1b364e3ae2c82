// Runs `farbuf doctor`: checks the settings, loads the plugins, runs their checks, and then tries real copies.
import {
  existingKey,
  FarbufError,
  loadSettings,
  VERSION,
  type ConfigOptions,
  type Finding,
} from '../../../core/index.js';
import type { Open } from '../../node.js';
import { freshKey } from '../processes.js';
import type { Started } from './examiner.js';
import { tryRoutes } from './matrix.js';
import { checkKey, checkMemory, checkPort, checkSettings, checkStore, COPY_KEY, failure } from './own-checks.js';
import { Probe, STEP_TIMEOUT_MS } from './probe.js';
import type { Check, PluginReport, Report } from './report.js';

type Copies = Pick<Report, 'peer' | 'matrix' | 'chosen'> & { checks: Check[] };

const noCopies = (name: string, why: Finding): Copies => ({ checks: [{ name, ...why }], matrix: [], chosen: [] });

export interface DoctorOptions extends ConfigOptions {
  /** The destination node for the test copies. The default is a second process on this machine. */
  peer?: string;
  /** The timeout in milliseconds for each plugin's set-up, each check and each copy. */
  timeout?: number;
}

export async function examine(
  open: Open,
  { peer: url, timeout: deadlineMs = STEP_TIMEOUT_MS, ...config }: DoctorOptions,
): Promise<Report> {
  const settings = await loadSettings(config);
  const checks: Check[] = [
    { name: 'Settings', ...checkSettings(settings) },
    { name: 'Cluster key', ...(await checkKey(settings)) },
    { name: 'Port', ...(await checkPort(open, config, settings)) },
  ];
  if (settings.store) checks.push({ name: 'Store', ...checkStore(settings.store) });
  const realKey = url && (await existingKey(settings).catch(() => undefined))?.toString('hex');
  // Make the node time out before doctor's own deadline does, because the node's error is more informative.
  const shortened = (usual: number) => Math.ceil(Math.min(usual, deadlineMs * 0.75));
  const timeouts = { connect: shortened(settings.timeouts.connect), stall: shortened(settings.timeouts.stall) };
  const options = { ...config, key: realKey || freshKey(), timeouts };

  const probe = new Probe({ ...options, listen: false }, deadlineMs);
  try {
    const started = await probe.start();
    const plugins = pluginsOf(started, probe);
    checks.push({ name: 'Default memory', ...checkMemory(settings, sideOf(started).memories) });
    for (const { name: plugin, checks: names } of started.plugins) {
      for (const [index, name] of names.entries())
        checks.push({ name, plugin, ...(await runCheck(probe, plugin, index, realKey ? url : undefined)) });
    }

    const farEnd = { ...options, listen: '127.0.0.1:0', limits: { memory: '64MiB' } };
    let copies: Copies;
    if (!url) copies = await copyHere(probe, new Probe(farEnd, deadlineMs, { after: probe }));
    else if (realKey) copies = await copyToPeer(probe, url);
    else copies = noCopies('Peer', failure(`without the cluster key, ${url} was not tried`, COPY_KEY));
    checks.push(...copies.checks);

    const { peer, matrix, chosen } = copies;
    const ok =
      plugins.every(({ status }) => status !== 'failed') &&
      checks.every(({ status }) => status !== 'failure') &&
      [...matrix, ...chosen].every(({ result }) => result !== 'failed');
    const platform = `${process.platform}-${process.arch}`;
    return { version: VERSION, platform, ok, plugins, checks, peer, matrix, chosen };
  } finally {
    await probe.stop();
  }
}

function pluginsOf({ plugins }: Started, { failedPlugins }: Probe): PluginReport[] {
  const failed = failedPlugins.map(({ index, name, reason }) => ({
    index,
    name,
    status: 'failed' as const,
    reason: `while it was being set up, ${reason}`,
    fix: 'Leave it out of "plugins" in the rc file until its device or driver is fixed',
    memories: [],
    transports: [],
    testedPaths: [],
    checks: [],
  }));
  return [...plugins, ...failed]
    .sort((a, b) => a.index - b.index)
    .map(({ index: _index, checks: _checks, ...report }) => report);
}

export async function runCheck(probe: Probe, plugin: string, index: number, url?: string): Promise<Finding> {
  try {
    return await probe.ask('check', plugin, index, url);
  } catch (error) {
    if (!(error instanceof FarbufError)) throw error;
    const fix =
      error.code === 'TIMEOUT'
        ? 'A stuck device or driver is the usual cause. To wait longer, use --timeout'
        : error.fix;
    return { status: 'unknown', evidence: `the check gave no answer: ${error.reason}`, fix };
  }
}

function sideOf({ plugins, exclusive }: Started) {
  return {
    exclusive,
    memories: plugins.flatMap((it) => it.memories),
    transports: plugins.flatMap((it) => it.transports),
  };
}

async function copyHere(probe: Probe, second: Probe): Promise<Copies> {
  try {
    const routes = await tryRoutes(probe, second, sideOf(await probe.start()), sideOf(await second.start()));
    return { checks: [], ...routes };
  } catch (error) {
    if (!(error instanceof FarbufError)) throw error;
    return noCopies('Second process', failure(error.reason, error.fix));
  } finally {
    await second.stop();
  }
}

async function copyToPeer(probe: Probe, url: string): Promise<Copies> {
  try {
    const peer = await probe.ask('describe', url);
    const evidence = [
      `${peer.name}, on ${peer.sameHost ? 'this' : 'another'} machine, has the same key and protocol`,
      `memory ${peer.memories.join(', ')}; transports ${peer.transports.join(', ')}`,
    ].join('\n');
    const routes = await tryRoutes(probe, url, sideOf(await probe.start()), peer);
    return { peer: peer.name, checks: [{ name: 'Peer', status: 'ok', evidence }], ...routes };
  } catch (error) {
    if (!(error instanceof FarbufError)) throw error;
    return noCopies('Peer', failure(`${url}: ${error.reason}`, error.fix));
  }
}
