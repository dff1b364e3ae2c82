// Carries out a plan, one file at a time, so that an interrupted run keeps every file that it finished.
import { FarbufError, type FarbufNode, type Path } from '../../../index.js';
import type { Destination } from './destinations.js';
import { Markers } from './markers.js';
import type { Plan } from './plan.js';
import { showProgress } from './progress.js';
import { rest, type Source } from './sources.js';
import { transfer } from './transfer.js';

export interface SendOptions {
  readonly inPlace?: boolean;
  readonly transport?: string;
  readonly signal: AbortSignal;
}

export const isStale = (error: unknown) => error instanceof FarbufError && error.code === 'STALE';

/** Returns the path of the largest file that crossed between nodes. */
export async function send(
  node: FarbufNode,
  plan: Plan,
  to: Destination,
  { inPlace = false, transport, signal }: SendOptions,
): Promise<Path | undefined> {
  const sending = plan.steps.filter(({ skipped }) => !skipped);
  const progress = showProgress(sending.reduce((sum, { source }) => sum + source.size, 0));
  const markers = new Markers(plan.markers, to, put);

  async function put(name: string, source: Source, memory?: string): Promise<Path | undefined> {
    signal.throwIfAborted();
    if (inPlace) await markers.beforeChanging(name);
    const output = await to.create(name, source, { inPlace, memory });
    try {
      const path = await transfer(node, source, output, { transport, signal, onProgress: progress.add });
      for (const file of source.files) await file.checkUnchanged();
      await markers.beforeChanging(name);
      await output.commit();
      return path;
    } catch (error) {
      // Any other failure ends the command, and a draft is freed when this node closes.
      if ('discard' in output && isStale(error)) await output.discard();
      throw error;
    } finally {
      if ('close' in output) await output.close();
      await rest(source);
    }
  }

  try {
    let largest: { size: number; path: Path } | undefined;
    for (const { name, source, memory } of sending) {
      const path = await put(name, source, memory);
      if (path && source.size > (largest?.size ?? -1)) largest = { size: source.size, path };
    }
    await markers.remove();
    return largest?.path;
  } finally {
    progress.stop();
  }
}
