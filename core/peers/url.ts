import { FarbufError } from '../errors.js';
import { LIMITS } from '../limits.js';

export interface FarUrl {
  /** A node's name, `host:port`, or `name@host:port`. */
  readonly node: string;
  /** Empty if the URL names only a node. */
  readonly name: string;
}

/** Parses `far://NODE/NAME`. The name is everything after the slash that ends NODE, with no percent-decoding. */
export function parseUrl(url: string): FarUrl {
  const match = typeof url === 'string' ? /^far:\/\/([^/\s]+)(?:\/(.*))?$/is.exec(url) : null;
  if (!match?.[1])
    throw new FarbufError('INVALID', `"${String(url)}" is not a farbuf URL`, { fix: 'Write far://NODE/NAME' });
  return { node: match[1], name: match[2] ?? '' };
}

export function parseShareUrl(url: string): FarUrl {
  const parsed = parseUrl(url);
  if (!parsed.name) throw new FarbufError('INVALID', `"${url}" names no share`, { fix: 'Write far://NODE/NAME' });
  checkName(parsed.name);
  return parsed;
}

/** Splits a list such as `a,b,c` into distinct node names. Returns undefined for `*`, which means every node. */
export function nodesIn(authority: string): string[] | undefined {
  if (authority === '*') return undefined;
  const nodes = authority.split(',');
  if (nodes.some((node) => node === '' || node.includes('*')))
    throw new FarbufError('INVALID', `"${authority}" is not a list of nodes`, { fix: 'Write a,b,c or just *' });
  if (nodes.length > LIMITS.peers) throw new FarbufError('LIMIT', `a node has at most ${LIMITS.peers} peers`);
  return [...new Set(nodes)];
}

export function checkName(name: string): void {
  if (typeof name !== 'string' || name === '' || /\p{Cc}|\p{Cs}/u.test(name)) {
    throw new FarbufError('INVALID', 'a name must be text that is not empty and has no control characters');
  }
  if (Buffer.byteLength(name) > LIMITS.nameBytes)
    throw new FarbufError('LIMIT', `a name holds at most ${LIMITS.nameBytes} bytes`);
}
