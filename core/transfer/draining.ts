import { native } from '../native/bindings.js';

/**
 * Waits for `work`, which settles when a one-sided link's posted requests complete. If the signal aborts, calls
 * `cancel`. If the requests then do not complete in time, calls `sever`, which must cut the link.
 */
export async function untilDrained(
  signal: AbortSignal,
  work: Promise<void>,
  { cancel, sever }: { cancel?(): void; sever(): void },
): Promise<void> {
  let timer: NodeJS.Timeout | undefined;
  const stop = () => {
    cancel?.();
    timer = setTimeout(sever, native().drainMs());
  };
  signal.addEventListener('abort', stop);
  try {
    await work;
  } finally {
    clearTimeout(timer);
    signal.removeEventListener('abort', stop);
  }
}
