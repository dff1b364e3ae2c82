import { availableParallelism } from 'node:os';
import type { Settings } from './config/settings.js';

/** How long to spin before sleeping: enough to cover a Python program's pause between two copies. */
export const POLL_MICROSECONDS = 250;

/** Whether to busy-poll. Unless `poll` is set, this depends on the core count, since polling needs spare cores. */
export function polls({ poll }: Settings): boolean {
  return poll ?? availableParallelism() > 4;
}

let awakeUntil: number | undefined;

/** Spins the event loop for `POLL_MICROSECONDS`, so that the next request does not wait for this thread to wake. */
export function stayAwake(): void {
  if (awakeUntil === undefined) setImmediate(turn);
  awakeUntil = performance.now() + POLL_MICROSECONDS / 1000;
}

function turn(): void {
  if (performance.now() < (awakeUntil ?? 0)) setImmediate(turn);
  else awakeUntil = undefined;
}
