// When a provider's `read` or `write` fails, the engine passes on only the message, with the code DEVICE, both here and
// to peers. So the codes IO and STALE are embedded in the message, and parsed back out of it.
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
