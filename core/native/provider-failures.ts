// The engine reports every failure of a provider's `read` or `write` as DEVICE, and carries only its text, also to
// peers. A failure that is not the device's puts its code into that text.
import { FarbufError, hasCode, messageOf, type ErrorCode } from '../errors.js';

const CODED = /^(.*) \[(IO|STALE)\](?: (.*))?$/s;

export function encodeFailure(error: unknown): string {
  if (!hasCode(error, 'IO', 'STALE')) return messageOf(error);
  return `${error.reason} [${error.code}]${error.fix ? ` ${error.fix}` : ''}`;
}

export function decodeFailure(error: FarbufError): FarbufError {
  const [, reason, code, fix] = (error.code === 'DEVICE' && CODED.exec(error.reason)) || [];
  return reason === undefined ? error : new FarbufError(code as ErrorCode, reason, { peer: error.peer, fix });
}
