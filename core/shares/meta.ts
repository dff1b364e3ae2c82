import type { Json } from '../contracts/plugin.js';
import { FarbufError, messageOf } from '../errors.js';
import { LIMITS } from '../limits.js';

/** Returns a deep copy of a share's `meta`. Refuses any value that would not survive a JSON round trip. */
export function copyMeta(meta: Json | undefined): Json | undefined {
  if (meta === undefined) return undefined;
  let text: string;
  try {
    text = JSON.stringify(meta, refuseInexact);
  } catch (error) {
    throw new FarbufError('INVALID', `meta must be JSON: ${messageOf(error)}`, { fix: 'Pass that value as text' });
  }
  if (Buffer.byteLength(text) > LIMITS.metaBytes)
    throw new FarbufError('LIMIT', `meta holds at most ${LIMITS.metaBytes} bytes`);
  return JSON.parse(text) as Json;
}

/**
 * A JSON replacer that refuses values which JSON would change. It reads `this[key]`, since a replacer's value argument
 * has already been through `toJSON`.
 */
function refuseInexact(this: Record<string, unknown>, key: string): unknown {
  const value = this[key];
  if (survives(value) || (value === undefined && !Array.isArray(this))) return value;
  const what = typeof value === 'object' ? `a ${value?.constructor?.name}` : `the ${typeof value} ${String(value)}`;
  throw new Error(`${key ? `"${key}"` : 'it'} is ${what.slice(0, 80)}, which JSON cannot hold exactly`);
}

function survives(value: unknown): boolean {
  if (typeof value === 'number') return Number.isFinite(value);
  if (typeof value !== 'object') return typeof value === 'string' || typeof value === 'boolean';
  // Dates, maps, typed arrays and the like would arrive as something else.
  return value === null || Array.isArray(value) || Object.prototype.toString.call(value) === '[object Object]';
}
