// Tracks the calls that this node is serving, for both peers and local clients.
import { Cancellation } from '../cancellation.js';
import type { CallContext } from '../contracts/service.js';
import { asFarbufError, FarbufError, type ErrorCode } from '../errors.js';
import { ignore } from '../waiting.js';

const LONGEST_REASON = 4096;

/** The state of one incoming call while its handler runs. */
export class ServedCall extends Cancellation implements CallContext {
  /** Until this time, the caller is told that the call is making progress. */
  workingUntil = -Infinity;

  keepAlive(ms = 0): void {
    this.workingUntil = performance.now() + ms;
  }
}

/** One connection's incoming calls in progress, by the ids that the caller gave them. */
export class ServedCalls {
  private readonly running = new Map<number, { readonly call: ServedCall; readonly settled: Promise<void> }>();

  get size(): number {
    return this.running.size;
  }

  has(id: number): boolean {
    return this.running.has(id);
  }

  run<T>(id: number, work: (call: ServedCall) => Promise<T>): Promise<T> {
    const call = new ServedCall();
    const working = work(call);
    const done = () => void this.running.delete(id);
    this.running.set(id, { call, settled: working.then(done, done) });
    return working;
  }

  /** Cancels a call, and resolves once the call has settled. */
  async cancel(id: number, reason = new FarbufError('ABORTED', 'the copy was cancelled')): Promise<void> {
    const found = this.running.get(id);
    found?.call.stop(reason);
    await found?.settled;
  }

  cancelAll(reason?: FarbufError): Promise<void> {
    return Promise.all([...this.running.keys()].map((id) => this.cancel(id, reason))).then(ignore);
  }
}

/** Converts an error to the form in which it is sent to the caller. */
export function encodeError(error: unknown, otherwise: ErrorCode) {
  const { code, reason, fix, fenced, peer } = asFarbufError(error, otherwise);
  return { code, reason: reason.slice(0, LONGEST_REASON), fix, fenced, peer };
}
