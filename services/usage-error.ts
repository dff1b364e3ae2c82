import { FarbufError } from '../core/index.js';

/** The caller's arguments cannot work, whatever state the nodes are in. The command line exits with 2. */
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
