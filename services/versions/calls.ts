// What a follower asks of a publisher. This is version 1 of both the calls and the deltas that they point to.
import * as z from 'zod';
import { defineCalls } from '../../core/index.js';

const text = z.string().max(4096);
const count = z.int().nonnegative();

/** One tensor. Tied tensors are one entry with several names. */
const entry = z.object({
  names: z.array(text).min(1),
  size: count,
  dtype: text.optional(),
  shape: z.array(count).optional(),
});

/** `run` is random for each publisher, so that a restarted one is not taken for the old one. */
const identity = z.object({ run: text, number: count, digest: text });

export const VERSION_CALLS = defineCalls({
  /** Answers at once if there is another version than `after`, and otherwise when there is, or with null after a wait. */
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
  /** The smallest way to the newest version for a follower that holds `digest`. Each step is a share's name. */
  fetchVersion: {
    args: z.object({ name: text, run: text, digest: text.optional() }),
    result: identity.extend({ whole: text.optional(), deltas: z.array(text) }),
    startsWork: true,
  },
});

export type Entry = z.infer<typeof entry>;
export type Identity = z.infer<typeof identity>;
