import { createHash } from 'node:crypto';
import { readdirSync } from 'node:fs';
import type { DependencyContainer } from 'tsyringe';
import { fingerprintOf } from '../config/key.js';
import { GPU_DRIVER } from '../contracts/plugin.js';
import { DirectoryCache } from '../directory/cache.js';
import { FarbufError } from '../errors.js';
import type { Identity } from '../peers/identity.js';
import { Keyring } from '../peers/keyring.js';
import { Links } from '../peers/links.js';
import type { Result } from '../peers/calls.js';
import { Peers } from '../peers/peers.js';
import { resolveEach, type PluginStatus } from '../plugins/loader.js';
import { PeerAllocations } from '../shares/peer-allocations.js';
import { IDENTITY } from '../tokens.js';
import { VERSION } from '../version.js';

/** The checks run one after another, and report no progress. */
const LONGEST_DIAGNOSIS_MS = 120_000;

export type NodeStatus = Result<'status'>;
export type Diagnosis = Result<'diagnose'>[number];

/** Tells this node's user, and its peers, what the node is and what it holds. */
export class Statuses {
  private readonly opened = performance.now();

  constructor(
    private readonly container: DependencyContainer,
    private readonly plugins: readonly PluginStatus[],
    diagnose?: () => Promise<Diagnosis[]>,
  ) {
    const peers = container.resolve(Peers);
    peers.handle('status', () => this.take());
    peers.handle('diagnose', (_args, _session, call) => {
      call.keepAlive(LONGEST_DIAGNOSIS_MS);
      if (diagnose) return diagnose();
      throw new FarbufError('UNAVAILABLE', 'it runs no checks for peers', { fix: 'Run "farbuf doctor" there' });
    });
  }

  async take(): Promise<NodeStatus> {
    const { container } = this;
    const { name, host } = container.resolve<Identity>(IDENTITY);
    const sessions = container.resolve(Peers).connected();
    const gpus = resolveEach(container, GPU_DRIVER).flatMap((driver) => driver.devices());
    return {
      name,
      version: VERSION,
      platform: `${process.platform}-${process.arch}`,
      machine: createHash('sha256').update(host).digest('hex').slice(0, 16),
      seconds: (performance.now() - this.opened) / 1000,
      gpus: gpus.map(({ kind, model, memoryBytes }) => ({ kind, model, memoryBytes })),
      ...(await container.resolve(PeerAllocations).inventory()),
      plugins: this.plugins.map((it) => ({
        name: it.name,
        available: it.available,
        reason: it.reason?.slice(0, 4096),
        fix: it.fix,
        transports: [...it.transports],
      })),
      keys: (await container.resolve(Keyring).current()).map(fingerprintOf),
      draining: container.resolve(Peers).draining,
      entries: container.resolve(DirectoryCache).size,
      peers: sessions.length,
      links: container.resolve(Links).everyOpen().length,
      descriptors: countDescriptors(),
      residentBytes: process.memoryUsage.rss(),
    };
  }
}

function countDescriptors(): number | undefined {
  try {
    return readdirSync('/dev/fd').length - 1;
  } catch {
    return undefined;
  }
}
