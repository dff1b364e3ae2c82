import type { ErrorCode, FarbufError, Receipt } from '../index.js';

/** Thrown to skip a check that does not apply. */
export class Skip extends Error {
  override readonly name = 'Skip';
}

/** An error as plain data, to send between processes. */
export interface Fault {
  readonly name: string;
  readonly message: string;
  readonly code?: ErrorCode;
  readonly peer?: string;
  readonly fenced?: boolean;
}

export type Outcome = { receipt: Receipt; fault?: undefined } | { receipt?: undefined; fault: Fault };

export function faultOf(error: unknown): Fault {
  if (!(error instanceof Error)) return { name: 'Error', message: String(error) };
  const { name, message, code, peer, fenced } = error as FarbufError;
  return { name, message, code, peer, fenced };
}

export function errorOf(fault: Fault): Error {
  return Object.assign(new Error(), fault);
}

export function settled(copy: Promise<Receipt>): Promise<Outcome> {
  return copy.then(
    (receipt) => ({ receipt }),
    (error) => ({ fault: faultOf(error) }),
  );
}

export function expectSuccess({ receipt, fault }: Outcome): Receipt {
  if (fault) throw errorOf(fault);
  return receipt;
}

export function expectFailure({ fault }: Outcome, what: string, ...codes: ErrorCode[]): Fault {
  const wanted = codes.length > 0 ? ` with ${codes.join(' or ')}` : '';
  if (!fault) throw new Error(`${what} succeeded, and should fail${wanted}`);
  if (codes.length === 0 || codes.includes(fault.code!)) return fault;
  throw new Error(`${what} should fail${wanted}, and failed with ${fault.code}: ${fault.message}`);
}

export function ensure(condition: unknown, otherwise: string): asserts condition {
  if (!condition) throw new Error(otherwise);
}
