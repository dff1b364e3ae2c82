// The RPCs that a follower makes to a publisher and to other followers. They and the delta format are at version 1.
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

/** Identifies a version. `run` is random, so that a restarted publisher is not mistaken for its predecessor. */
const identity = z.object({ run: text, number: count, digest: text });

/** Part of the tensor at index `entry`: the sub-array of `box.shape` at `box.offsets`, or all of it without `box`. */
const slice = z.object({ entry: count, box: z.object({ offsets: perDimension, shape: perDimension }).optional() });

/** A follower that other followers can read an update from. `ticket` identifies one of its fetches. */
const relay = z.object({ ticket: text, instance: text, authorities });

export const VERSION_CALLS = defineCalls({
  /** Long-polls for a version other than `after`. Returns null if none appears in a wait of at most `waitMs`. */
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
   * Tells a follower whose copy has `digest` which shares to read to reach the newest version: a `whole` snapshot,
   * `deltas`, or both. `relays` are followers to try, in order, before the publisher. An older publisher omits
   * `relays`, and has then also ignored `slices`.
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
  /** Asks a relay how many bytes it has of one delta or snapshot (`step`). It waits briefly for more than `beyond`. */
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
