// Copies the files in a plan one at a time, so that an interruption loses none of the files already copied.
import { ignore, type Path } from '../../core/index.js';
import type { Destination } from './destinations.js';
import { totalSize } from './items.js';
import { startPhase, type Job } from './job.js';
import { Markers } from './markers.js';
import { changedShard, type Plan } from './plan.js';
import { suspend, type Source } from './sources.js';
import { transfer } from './transfer.js';

/** How long a failed copy waits for the peer to free its draft. The wait is short, since the peer may be frozen. */
const DISCARD_WAIT_MS = 1000;

/** Sends the plan's files. Returns the receipt's `path` for the largest file that crossed between nodes. */
export async function send(job: Job, plan: Plan, to: Destination): Promise<Path | undefined> {
  const { inPlace, signal } = job;
  const sending = plan.steps.filter(({ skipped }) => !skipped);
  const advance = startPhase(job, 'copying', totalSize(sending));
  const markers = new Markers(plan.markers, to, put);

  async function put(name: string, source: Source, memory?: string): Promise<Path | undefined> {
    signal.throwIfAborted();
    if (inPlace) await markers.beforeChanging(name);
    const output = await to.create(name, source, { inPlace, memory });
    try {
      const path = await transfer(job, source, output, advance);
      for (const file of source.files) await file.checkUnchanged();
      await markers.beforeChanging(name);
      await output.commit();
      return path;
    } catch (error) {
      if ('discard' in output) await output.discard({ timeout: DISCARD_WAIT_MS }).catch(ignore);
      throw error;
    } finally {
      if ('close' in output) await output.close();
      await suspend(source);
    }
  }

  let largest: { size: number; path: Path } | undefined;
  for (const { name, source, memory } of sending) {
    const path = await put(name, source, memory);
    if (path && source.size > (largest?.size ?? -1)) largest = { size: source.size, path };
  }
  await markers.remove(() => changedShard(job, plan.steps, to));
  return largest?.path;
}
