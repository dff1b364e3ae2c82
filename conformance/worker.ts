// The program of the suite's child processes: it answers calls to one End.
import { End } from './end.js';
import { faultOf, type Fault } from './outcome.js';

export interface Call {
  readonly id: number;
  readonly method: keyof End | 'leave';
  readonly args: unknown[];
}

export interface Answer {
  readonly id: number;
  readonly result?: unknown;
  readonly fault?: Fault;
}

const end = new End();
// Use SIGKILL, since exit() would wait for threads that a plugin may have hung.
const orphaned = () => process.kill(process.pid, 'SIGKILL');

process.on('disconnect', orphaned);
process.on('message', async ({ id, method, args }: Call) => {
  if (method === 'leave') return process.off('disconnect', orphaned).disconnect();
  try {
    process.send!({ id, result: await Reflect.apply(end[method], end, args) } satisfies Answer);
  } catch (error) {
    process.send!({ id, fault: faultOf(error) } satisfies Answer);
  }
});
