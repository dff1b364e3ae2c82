// Runs a sync: compares the listings, sends the files that differ, and then switches their names at the destination.
// This node directs the sync, but the bytes go straight from the source to the destination.
import { totalSize } from '../../core/index.js';
import { startPhase, type Job } from '../files/job.js';
import type { Excludes } from '../files/excludes.js';
import type { Entry } from './calls.js';
import type { Carrier } from './carrier.js';
import { Delivery, inBatches } from './delivery.js';
import type { End } from './ends.js';
import type { Manifest, Recipient } from './recipient.js';

/** Digests are requested for this many bytes of files at a time, so that progress can be reported. */
const COMPARED_AT_ONCE = 256 << 20;

export interface Sync {
  readonly source: End;
  readonly base?: End;
  readonly manifest: Manifest;
  readonly excludes: Excludes;
  readonly recipients: readonly Recipient[];
  readonly carrier: Carrier;
  /** Stops the sync's transfers, by aborting `carrier.job.signal`. */
  stop(error: unknown): void;
}

export async function runSync(job: Job, sync: Sync): Promise<void> {
  const { source, base, manifest, excludes, recipients, carrier, stop } = sync;
  await compare(job, sync);
  await carrier.each(recipients, (it) => it.prepare(manifest, excludes));
  if (job.dryRun) return;

  const changing = recipients.filter(({ changes }) => changes);
  const files = manifest.files.filter(({ name }) => changing.some(({ lacks, error }) => !error && lacks.has(name)));
  carrier.totalBytes = totalSize(files);
  const delivery = new Delivery(carrier, source, base, startPhase(job, 'copying', carrier.totalBytes));
  const commit = (some: readonly Recipient[], options: { last: boolean; giveUp?: boolean }) =>
    carrier.each(some, (it) => it.end.ask('commit', options));
  if (job.inPlace)
    await commit(
      changing.filter(({ lacks }) => lacks.size > 0),
      { last: false, giveUp: true },
    );
  let sent = 0;
  for (const [index, { name }] of files.entries()) {
    const full = changing.filter(({ commitsBefore }) => commitsBefore.has(name));
    if (full.length === 0) continue;
    await delivery.send(files.slice(sent, (sent = index)), changing, stop);
    await commit(full, { last: false });
  }
  await delivery.send(files.slice(sent), changing, stop);
  await commit(changing, { last: true });
}

/** Fetches the missing digests of files that may be identical at the source and a destination. */
async function compare(job: Job, { source, manifest, recipients, carrier }: Sync): Promise<void> {
  const alike = (file: Entry) => recipients.flatMap((it) => it.likeness(file) ?? []);
  const unknown = manifest.files.filter((file) => alike(file).some((there) => !there.digest || !file.digest));
  if (unknown.length === 0) return;
  const advance = startPhase(job, 'comparing', totalSize(unknown));
  const learn = async (end: End, entries: readonly Entry[]) => {
    const asked = entries.filter(({ digest }) => !digest);
    if (asked.length === 0) return;
    const digests = await end.ask('digests', { names: asked.map(({ name }) => name) });
    for (const [index, entry] of asked.entries()) entry.digest = digests[index];
  };
  for (const batch of inBatches(unknown, ({ size }) => size, COMPARED_AT_ONCE)) {
    const theirs = (it: Recipient) => batch.flatMap((file) => it.likeness(file) ?? []);
    await Promise.all([learn(source, batch), carrier.each(recipients, (it) => learn(it.end, theirs(it)))]);
    advance(totalSize(batch));
  }
}
