import type { Attributes } from '../../core/index.js';

/** Whether `actual` has the mode and time that `wanted` sets. Times may differ by the rounding error of utimes. */
export function sameAttributes(wanted: Attributes, actual: Attributes): boolean {
  const sameTime = wanted.mtimeMs === undefined || Math.abs(wanted.mtimeMs - (actual.mtimeMs ?? Infinity)) < 0.01;
  return sameTime && (wanted.mode === undefined || wanted.mode === actual.mode);
}
