export type ErrorCode =
  | 'ABORTED'
  | 'CHECKSUM'
  | 'CLOSED'
  | 'CONFIG'
  | 'DENIED'
  | 'DEVICE'
  | 'EXISTS'
  | 'FENCE_FAILED'
  | 'INTERNAL'
  | 'INVALID'
  | 'IO'
  | 'LIMIT'
  | 'NO_PATH'
  | 'NOT_FOUND'
  | 'OUT_OF_MEMORY'
  | 'OUT_OF_RANGE'
  | 'PEER_LOST'
  | 'PROTOCOL'
  | 'STALE'
  | 'TIMEOUT'
  | 'UNAVAILABLE';

export interface ErrorDetails {
  peer?: string;
  fix?: string;
  fenced?: boolean;
  cause?: unknown;
}

/** The class of every error that farbuf reports. Programs should test `code`, since the wording may change. */
export class FarbufError extends Error {
  override readonly name = 'FarbufError';
  /** What went wrong, without the peer's name or the fix. */
  readonly reason: string;
  readonly peer?: string;
  readonly fix?: string;
  /** On a failed copy: whether it is certain that no further byte lands in the destination. */
  readonly fenced?: boolean;

  constructor(
    readonly code: ErrorCode,
    reason: string,
    { peer, fix, fenced, cause }: ErrorDetails = {},
  ) {
    super(`${peer ? `${peer}: ` : ''}${reason}${fix ? `. ${fix}` : ''}`, cause === undefined ? {} : { cause });
    this.reason = reason;
    this.peer = peer;
    this.fix = fix;
    this.fenced = fenced;
  }
}

export function messageOf(error: unknown): string {
  if (error instanceof FarbufError) return error.reason;
  return error instanceof Error ? error.message : String(error);
}

/** Returns the error as a FarbufError with `details` added. Any other type of error gets the code `otherwise`. */
export function asFarbufError(error: unknown, otherwise: ErrorCode, details: ErrorDetails = {}): FarbufError {
  if (!(error instanceof FarbufError))
    return new FarbufError(otherwise, messageOf(error), { cause: error, ...details });
  if (Object.keys(details).length === 0) return error;
  const { peer, fix, fenced, cause } = error;
  return new FarbufError(error.code, error.reason, { peer, fix, fenced, cause, ...details });
}

/** Returns undefined if `attempt` throws, whatever the reason. */
export function orUndefined<T>(attempt: () => T): T | undefined {
  try {
    return attempt();
  } catch {
    return undefined;
  }
}

export function errnoOf(error: unknown): string | undefined {
  return (error as NodeJS.ErrnoException | undefined)?.code;
}

export function hasCode(error: unknown, ...codes: ErrorCode[]): error is FarbufError {
  return error instanceof FarbufError && codes.includes(error.code);
}

/** Returns advice for EHOSTUNREACH on macOS. There it can mean that the Local Network setting blocks farbuf. */
export function localNetworkFix(error: unknown): string | undefined {
  if (process.platform !== 'darwin' || !messageOf(error).includes('EHOSTUNREACH')) return undefined;
  return (
    'Allow the program that started farbuf under System Settings, Privacy & Security, Local Network, or run it as a ' +
    'launchd daemon. Otherwise check the address, and that the machine is up'
  );
}
