// Doctor's own checks, which cover the settings and belong to no plugin.
import { accessSync, constants, existsSync, statSync } from 'node:fs';
import {
  clusterKey,
  existingKey,
  FarbufError,
  formatAddress,
  STORE_MEMORY,
  type ConfigOptions,
  type Finding,
  type Settings,
} from '../../../core/index.js';
import type { Open } from '../../node.js';
import { freshKey } from '../processes.js';

export const COPY_KEY = 'To join a cluster: ssh OTHER farbuf key show | farbuf key set -';

const ok = (evidence: string): Finding => ({ status: 'ok', evidence });
const warning = (evidence: string, fix?: string): Finding => ({ status: 'warning', evidence, fix });
export const failure = (evidence: string, fix?: string): Finding => ({ status: 'failure', evidence, fix });

const BARE = { plugins: [], store: false, memory: 'host', log: 'silent' } as const;
const LISTENER_TIMEOUT_MS = 5000;

export function checkSettings({ file, target }: Settings): Finding {
  return ok(file ? `${file}${target ? `, as the target ${target.name}` : ''}` : 'no rc file');
}

export function checkMemory({ memory, store }: Settings, provided: readonly string[]): Finding {
  const kinds = store ? [...provided, STORE_MEMORY] : provided;
  // The setting may omit the device's number: `cuda` means `cuda:0`.
  if (kinds.includes(memory) || kinds.includes(`${memory}:0`)) return ok(memory);
  const evidence = `no plugin provides ${memory} here, so an allocation that names no kind fails`;
  return failure(evidence, `Set "memory" to one of ${kinds.join(', ')}, or fix its plugin`);
}

/** Inspects the folder without opening the store, which would create it and delete abandoned files. */
export function checkStore(folder: string): Finding {
  if (!existsSync(folder))
    return warning(`${folder} does not exist; "farbuf serve" will try to make it`, 'Check the path');
  if (!statSync(folder).isDirectory()) return failure(`${folder} is not a folder`, 'Set "store" to a folder');
  try {
    accessSync(folder, constants.R_OK | constants.W_OK);
    return ok(folder);
  } catch {
    return warning(`this user cannot both read and write ${folder}`, 'Change its owner or mode');
  }
}

export async function checkKey(settings: Settings): Promise<Finding> {
  try {
    if (!(await existingKey(settings)))
      return warning(`there is none yet; the first node that listens will make ${settings.keyFile}`, COPY_KEY);
    let exposure: string | undefined;
    await clusterKey(settings, { warn: (text) => (exposure = text) });
    return exposure ? warning(exposure) : ok(`in ${settings.key ? 'FARBUF_KEY' : settings.keyFile}`);
  } catch (error) {
    if (!(error instanceof FarbufError)) throw error;
    return failure(error.reason, error.fix);
  }
}

/** Checks that `serve` could listen, by briefly opening a node with only the `host` plugin and a throwaway key. */
export async function checkPort(open: Open, config: ConfigOptions, settings: Settings): Promise<Finding> {
  const tryListening = async (more: ConfigOptions) => {
    const node = await open({ ...config, ...BARE, serve: true, key: freshKey(), ...more });
    await node.close();
    return node.address;
  };
  let address: string | undefined;
  try {
    // Try without metrics first. A running node occupies the metrics port too, but the conflict to report is the one on
    // the node's main port.
    address = await tryListening({ metrics: false });
    if (settings.metrics) await tryListening({});
    if (!address) return ok('listening is turned off');
    const reach = /^(127\.|\[::1\])/.test(address) ? ', which only this machine can reach' : '';
    return ok(`"farbuf serve" can listen on ${address}${reach}`);
  } catch (error) {
    if (!(error instanceof FarbufError)) throw error;
    const cause = error.cause as { code?: string; address: string; port: number } | undefined;
    const inUse = cause?.code === 'EADDRINUSE';
    if (inUse && !address) return checkListener(open, config, settings, cause);
    // A busy port or a CONFIG error is only a warning, since a process that only connects to others still works.
    return (inUse || error.code === 'CONFIG' ? warning : failure)(error.reason, error.fix);
  }
}

/** Connects to the process that holds the node's port, to find out what it is. */
async function checkListener(
  open: Open,
  config: ConfigOptions,
  settings: Settings,
  { address: host, port }: { address: string; port: number },
): Promise<Finding> {
  const address = formatAddress({ host: host === '0.0.0.0' || host === '::' ? '127.0.0.1' : host, port });
  const fix = 'To serve beside it, choose another port in the rc file or with --listen HOST:PORT';
  const taken = (by: string) => warning(`${address} is in use by ${by}`, fix);
  const key = (await existingKey(settings).catch(() => undefined))?.toString('hex') ?? freshKey();
  const timeouts = { connect: Math.min(settings.timeouts.connect, LISTENER_TIMEOUT_MS) };
  const node = await open({ ...config, ...BARE, listen: false, directory: false, key, timeouts });
  try {
    const { name } = await node.describe(`far://${address}`);
    const expected = settings.target?.name ?? settings.name ?? name;
    if (name !== expected) return taken(`the node ${name}, not ${expected}`);
    return ok(`${name} is running, and answers on ${address}`);
  } catch (error) {
    if (!(error instanceof FarbufError)) throw error;
    return taken(error.code === 'DENIED' ? 'a node with another cluster key' : `something else: ${error.reason}`);
  } finally {
    await node.close();
  }
}
