// When a memory provider's `read` or `write` fails, the engine keeps the message but always reports the code DEVICE, to
// this node and to peers. To preserve the codes IO and STALE, this file embeds them in the message and parses them out.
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
