import { FarbufError } from '../core/index.js';

/** An error in the caller's arguments, as opposed to a failure at run time. The command line exits with 2 for it. */
export class UsageError extends FarbufError {
  constructor(reason: string, fix?: string) {
    super('INVALID', reason, { fix });
  }
}

/** Turns a parser's error into a usage error. */
export function asUsage<T>(parse: () => T): T {
  try {
    return parse();
  } catch (error) {
    throw new UsageError((error as FarbufError).reason, (error as FarbufError).fix);
  }
}
