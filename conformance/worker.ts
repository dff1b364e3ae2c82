// The entry point of the suite's child processes. It serves the parent's calls to the methods of one `End`.
import { measuring } from '../index.js';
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
const outliveChannel = measuring.closeWhenEnded(() => end.close());

process.on('message', async ({ id, method, args }: Call) => {
  if (method === 'leave') {
    outliveChannel();
    return process.disconnect();
  }
  try {
    process.send!({ id, result: await Reflect.apply(end[method], end, args) } satisfies Answer);
  } catch (error) {
    process.send!({ id, fault: faultOf(error) } satisfies Answer);
  }
});
