// The calls that a follower makes to a publisher and to other followers. This protocol's version number is 1.
import * as z from 'zod';
import { authorities, defineCalls, fields } from '../../core/index.js';

const { text, count, listOf } = fields;
const perDimension = z.array(count).max(64);

/** One published tensor. Tied tensors, which share their memory, are one entry with several names. */
const entry = z.object({
  names: z.array(text).min(1),
  size: count,
  dtype: text.optional(),
  shape: z.array(count).optional(),
});

/** Identifies a version. A restarted publisher reuses version numbers, so it picks a random `run` id at each start. */
const identity = z.object({ run: text, number: count, digest: text });

/** A part of the tensor at index `entry`. `box` selects a sub-array. Without `box`, the part is the whole tensor. */
const slice = z.object({ entry: count, box: z.object({ offsets: perDimension, shape: perDimension }).optional() });

/** A follower that passes an update on to other followers. `ticket` is a random id for its download of that update. */
const relay = z.object({ ticket: text, instance: text, authorities });

export const VERSION_CALLS = defineCalls({
  /** Waits at most `waitMs` for a version other than `after`. Returns null if none appears. */
  nextVersion: {
    args: z.object({
      name: text,
      after: identity.optional(),
      knownRun: text.optional(),
      waitMs: z.number().nonnegative(),
    }),
    result: identity.extend({ entries: z.array(entry).optional() }).nullable(),
    startsWork: true,
  },
  /**
   * Tells a follower which shares to read to reach the newest version: a `whole` snapshot, `deltas`, or both. `digest`
   * identifies what the follower has now. `relays` are other followers to try, in order, before the publisher. If
   * `relays` is absent, the publisher runs an older farbuf, which also ignores `slices`.
   */
  fetchVersion: {
    args: z.object({
      name: text,
      run: text,
      digest: text.optional(),
      slices: listOf(slice).optional(),
      relay: relay.optional(),
    }),
    result: identity.extend({ whole: text.optional(), deltas: z.array(text), relays: z.array(relay).optional() }),
    startsWork: true,
  },
  /** Returns how many bytes of a delta or snapshot a relay has. Waits briefly for that count to exceed `beyond`. */
  relayVersion: {
    args: z.object({ ticket: text, step: count, beyond: count }),
    result: z.object({ share: text, bytes: count }).nullable(),
    startsWork: true,
  },
});

export type Entry = z.infer<typeof entry>;
export type Identity = z.infer<typeof identity>;
export type Slice = z.infer<typeof slice>;
export type Relay = z.infer<typeof relay>;
