// Deltas in the format of native/payload/value_delta.h. Both calls block, so pass a few megabytes at a time.
import { native } from './bindings.js';

/** Encodes the changes from `before` to `after`. Returns undefined if the delta would exceed `most` bytes. */
export function makeDelta(before: Uint8Array, after: Uint8Array, most: number): Buffer | undefined {
  return native().makeDelta(before, after, most);
}

export function applyDelta(values: Uint8Array, delta: Uint8Array): void {
  native().applyDelta(values, delta);
}
