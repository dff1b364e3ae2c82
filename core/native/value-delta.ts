// The format is that of native/payload/value_delta.h. Both calls block, so give them a few megabytes at a time.
import { native } from './bindings.js';

/** Undefined if the delta would have more than `most` bytes. */
export function makeDelta(before: Uint8Array, after: Uint8Array, most: number): Buffer | undefined {
  return native().makeDelta(before, after, most);
}

export function applyDelta(values: Uint8Array, delta: Uint8Array): void {
  native().applyDelta(values, delta);
}
