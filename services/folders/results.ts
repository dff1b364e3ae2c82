// Turns a finished sync into the result of `files.copy` or `files.copyToMany`.
import { totalSize } from '../../core/index.js';
import { destinationAt } from '../files/destinations.js';
import { copyResult, errorResult, manyResult } from '../files/results.js';
import type { FileCopyResult, ManyResult, NodeResult } from '../files/results.js';
import type { Synced, Target } from './attempt.js';
import type { Recipient } from './recipient.js';

function memoryOf({ needs, held }: Recipient, { manifest }: Synced): string | undefined {
  return needs[0]?.memory ?? held.get(manifest.files[0]?.name ?? '')?.memory;
}

export async function resultOfOne(synced: Synced): Promise<FileCopyResult> {
  const { job, manifest, targets } = synced;
  const recipient = targets[0]?.recipient as Recipient;
  const { lacks, path, deleted } = recipient;
  const files = manifest.files.map(({ name, size }) => ({ name, size, skipped: !lacks.has(name) }));
  const memory = memoryOf(recipient, synced);
  let { needs } = recipient;
  if (job.dryRun && needs.length === 0)
    needs = [{ ...(await destinationAt(job, job.destination).room(job.memory)), needed: 0 }];
  return copyResult(job, { files, memory, needs, path, deleted });
}

export function resultOfMany(synced: Synced): ManyResult {
  const { job, manifest, targets, sentBySource } = synced;
  const nodeResult = ({ node, recipient, skipped, error = recipient?.error }: Target): NodeResult => {
    if (error) return { node, bytes: 0, error: errorResult(error) };
    if (skipped || !recipient) return { node, bytes: 0, skipped };
    const { lacks, from, path, deleted } = recipient;
    return {
      node,
      bytes: totalSize([...lacks.values()]),
      memory: memoryOf(recipient, synced),
      ...(path && { from, path }),
      ...(job.recursive && { files: lacks.size, unchanged: manifest.files.length - lacks.size }),
      ...(job.delete && { deleted }),
    };
  };
  const sent = manifest.files.filter(({ name }) => targets.some(({ recipient }) => recipient?.lacks.has(name)));
  return manyResult(job, targets.map(nodeResult), totalSize(sent), sentBySource);
}
