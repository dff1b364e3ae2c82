// Chooses among a node's addresses, which are all dialled at once.
import { formatAddress } from '../config/address.js';
import type { Address } from '../config/settings.js';
import { asFarbufError, FarbufError, hasCode, localNetworkFix, messageOf } from '../errors.js';
import { ignore, within } from '../waiting.js';

export interface Attempt {
  readonly address: Address;
  /** Aborted with the reason why the attempt failed. */
  readonly aborter: AbortController;
}

/** Once any address has answered, how long to wait for a preferred one. */
const GRACE_MS = 300;

/**
 * Yields the results of concurrent attempts in list order, leaving out failures. A later attempt is yielded first if an
 * earlier one is still pending after `GRACE_MS`.
 */
export async function* bestFirst<T>(attempts: readonly Promise<T>[]): AsyncGenerator<T> {
  const left = attempts.map((promise) => {
    const attempt: { settled: Promise<unknown>; answer?: { value: T } } = {
      settled: promise.then((value) => (attempt.answer = { value }), ignore),
    };
    return attempt;
  });
  while (true) {
    const answering = left.map(async (attempt) => (await attempt.settled) ?? Promise.reject());
    if (!(await Promise.any(answering).catch(ignore))) return;
    const graceEnds = performance.now() + GRACE_MS;
    for (const attempt of left) {
      if (!attempt.answer) await within(Math.max(0, graceEnds - performance.now()), attempt.settled, ignore);
      if (!attempt.answer) continue;
      left.splice(left.indexOf(attempt), 1);
      yield attempt.answer.value;
      break;
    }
  }
}

/** Picks the most informative failure: a refusal by a farbuf node, or else any error that is not a DNS failure. */
export function failureOf(attempts: readonly Attempt[], peer: string): FarbufError {
  const failures = attempts.map(({ address, aborter }) => ({ address, cause: aborter.signal.reason as unknown }));
  const { address, cause } =
    failures.find((it) => hasCode(it.cause, 'DENIED', 'STALE', 'LIMIT')) ??
    failures.find((it) => (it.cause as NodeJS.ErrnoException).syscall !== 'getaddrinfo') ??
    (failures[0] as (typeof failures)[number]);
  if (hasCode(cause, 'STALE')) return cause;
  if (hasCode(cause, 'TIMEOUT') && !cause.fix)
    return asFarbufError(cause, 'TIMEOUT', {
      peer,
      fix: 'Check the address, that no firewall blocks the port, and that a running "farbuf serve" is what listens there',
    });
  if (cause instanceof FarbufError) return asFarbufError(cause, 'PEER_LOST', { peer });
  const { syscall, code = '' } = cause as NodeJS.ErrnoException;
  if (syscall === 'getaddrinfo')
    return new FarbufError('PEER_LOST', `the host name "${address.host}" does not resolve (${code})`, {
      peer,
      fix: `Check ${code === 'ENOTFOUND' ? 'its spelling' : "this machine's DNS"}, or use an IP address`,
      cause,
    });
  return new FarbufError('PEER_LOST', `cannot connect to ${formatAddress(address)} (${messageOf(cause)})`, {
    peer,
    fix: /^E(HOST|NET)UNREACH$/.test(code)
      ? (localNetworkFix(cause) ?? 'Check the address, that the machine is up, and the route to it')
      : 'Check that "farbuf serve" runs there and listens on that address',
    cause,
  });
}
