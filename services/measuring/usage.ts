import { readdirSync, readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { performance } from 'node:perf_hooks';
import { orUndefined } from '../../core/index.js';

/** A process's counters, in seconds. Only the difference between two readings means anything. */
export interface Usage {
  readonly clock: number;
  readonly cores: number;
  readonly cpu: number;
  /** Seconds for which the event loop was busy. */
  readonly eventLoop: number;
  /** For each thread id, the seconds spent running or waiting for a core. Empty except on Linux. */
  readonly threads: Readonly<Record<string, number>>;
}

// Reads each thread's time from /proc. Errors are ignored: there may be no /proc, and a thread may end meanwhile.
function threadTimes(): Record<string, number> {
  const times: Record<string, number> = {};
  for (const id of orUndefined(() => readdirSync('/proc/self/task')) ?? []) {
    const [running, waiting] =
      orUndefined(() => readFileSync(`/proc/self/task/${id}/schedstat`, 'utf8').split(' ')) ?? [];
    if (waiting) times[id] = (Number(running) + Number(waiting)) / 1e9;
  }
  return times;
}

export function readUsage(): Usage {
  const { user, system } = process.cpuUsage();
  return {
    threads: threadTimes(),
    clock: performance.now() / 1000,
    cores: availableParallelism(),
    cpu: (user + system) / 1e6,
    eventLoop: performance.eventLoopUtilization().active / 1000,
  };
}
