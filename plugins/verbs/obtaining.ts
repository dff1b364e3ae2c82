// Helpers that acquire several registrations or keys, and handle partial failure and cancellation.
import { FarbufError, type Move } from '../../plugin.js';

const PINNING_REPORT_MS = 100;

export const cancelled = () => new FarbufError('ABORTED', 'the copy was cancelled', { fenced: true });

/** Calls `obtain` for each item in turn. If a call fails, calls `undo` on the earlier results and rethrows. */
export async function obtainEach<Item, T>(
  items: readonly Item[],
  obtain: (item: Item) => Promise<T>,
  undo: (obtained: T) => unknown,
): Promise<T[]> {
  const obtained: T[] = [];
  try {
    for (const item of items) obtained.push(await obtain(item));
    return obtained;
  } catch (error) {
    await Promise.all(obtained.map(undo));
    throw error;
  }
}

/** Calls `obtain` for all items concurrently, and returns the successes. Throws only if every call fails. */
export async function obtainAny<Item, T>(
  items: Iterable<Item>,
  obtain: (item: Item) => Promise<T>,
): Promise<Map<Item, T>> {
  const outcomes = await Promise.allSettled(
    [...new Set(items)].map(async (item) => [item, await obtain(item)] as const),
  );
  const obtained = new Map(outcomes.flatMap((it) => (it.status === 'fulfilled' ? [it.value] : [])));
  if (obtained.size === 0) throw (outcomes[0] as PromiseRejectedResult).reason;
  return obtained;
}

/**
 * Waits for a copy's registrations. Pinning can take many seconds, so this reports progress to avoid a stall timeout.
 * If the copy is cancelled, this rejects at once, since nothing is posted yet. `release` then runs after the pinning.
 */
export function whilePinning<T>(move: Move, pinning: Promise<T>, release: (pinned: T) => unknown): Promise<T> {
  const { signal } = move;
  return new Promise((resolve, reject) => {
    const timer = setInterval(() => move.progress(), PINNING_REPORT_MS);
    const cancel = () => {
      clearInterval(timer);
      reject(cancelled());
    };
    if (signal.aborted) cancel();
    signal.addEventListener('abort', cancel);
    pinning
      .then((pinned) => (signal.aborted ? release(pinned) : resolve(pinned)))
      .catch(reject)
      .finally(() => {
        clearInterval(timer);
        signal.removeEventListener('abort', cancel);
      });
  });
}
