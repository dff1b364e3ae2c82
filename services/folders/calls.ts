// Version 1 of the calls that a sync makes on a peer's folder. Names are relative to that folder. The empty name means
// the folder itself or, if a single file was opened, that file.
import * as z from 'zod';
import { defineCalls, fields, type ArgsOf, type ResultOf } from '../../core/index.js';

/** Files up to this size are packed together. Larger ones are sent one by one, and compared block by block. */
export const SMALL_FILE = 1 << 20;
/** The largest size of a box, which is the host buffer that carries packed small files or deltas. */
export const BOX_BYTES = 8 << 20;
/** The most bytes of a file that one delta covers. */
export const DELTA_SPAN = 4 << 20;

const { text, count, json, nothing, listOf } = fields;
const flag = z.boolean().optional();
const names = listOf(text);
const name = z.object({ name: text });
/** Base64 of one CRC32C for each block. */
const sums = z.string();
const ranges = listOf(z.tuple([count, count]));

const attributed = name.extend({
  mode: z.int().min(0).max(0o777).optional(),
  mtimeMs: z.number().min(-8e15).max(8e15).optional(),
});
const folderEntry = attributed.extend({
  /** Set if the folder belongs to the node or its operator, so that peers may not change it. */
  fixed: flag,
});
const wanted = attributed.extend({ size: count, memory: text.optional() });
const entry = wanted.extend({
  fixed: flag,
  /** Set if the file has no content to compare or copy, for example while it is being replaced in place. */
  incomplete: flag,
  unreadable: text.optional(),
  /** The content's digest, if it is cached. */
  digest: text.optional(),
  meta: z.object({ digest: text, size: count }).optional(),
});
const verified = name.extend({ digest: text, meta: json.optional() });

const plan = z.object({
  files: listOf(wanted),
  /** Files that are already up to date. The commit fails if one has changed since it was listed. */
  keep: names,
  touch: listOf(attributed),
  folders: listOf(attributed),
  remove: names,
  removeFolders: names,
  /** If set, the commit also fails if a file was added to the folder since it was listed. */
  exact: z.boolean(),
  dryRun: z.boolean(),
});

export const { 'folders1.open': OPEN, 'folders1.close': CLOSE } = defineCalls({
  'folders1.open': {
    args: z.object({ name: text, single: z.boolean(), memory: text.optional() }),
    /** Null if the node's storage cannot replace several names atomically. `memory` is the kind for new files. */
    result: z.object({ id: text, memory: text, files: listOf(entry), folders: listOf(folderEntry) }).nullable(),
    startsWork: true,
  },
  /** With `resumable`, the files received so far are kept for a later sync. A lost connection keeps them too. */
  'folders1.close': { args: z.object({ id: text, resumable: z.boolean() }), result: nothing },
});

/** The operations on an open folder. Each is sent as the call `folders1.STEP`, with the folder's `id` added. */
export const STEPS = defineCalls({
  digests: { args: z.object({ names }), result: names },
  sums: { args: name, result: sums },
  meta: { args: name, result: z.object({ meta: json.optional() }) },
  /** Concatenates small files into a new host buffer and shares it. `box` is the share's name. */
  pack: { args: z.object({ names }), result: z.object({ box: text, files: listOf(verified) }) },
  box: { args: z.object({ size: count.max(BOX_BYTES) }), result: text },
  free: { args: z.object({ box: text }), result: nothing },

  /**
   * Checks the changes that a sync intends to make. Returns the free space, and the partial files that an interrupted
   * sync left. Each small partial file comes with its digest.
   */
  prepare: {
    args: plan,
    result: z.object({
      rooms: listOf(z.object({ memory: text.optional(), bytes: z.number().nullable() })),
      leftovers: listOf(name.extend({ digest: text.optional() })),
    }),
  },
  /** Verifies and writes the small files that are packed in the buffer named `box`, and then frees that buffer. */
  unpack: { args: z.object({ box: text, files: listOf(verified) }), result: nothing },
  leftoverSums: { args: name, result: sums },
  /** Creates the replacement for a large file, and copies the `reuse` ranges into it from the old file. */
  stage: { args: name.extend({ reuse: ranges }), result: nothing },
  /**
   * Applies the deltas that are packed in the buffer named `box`, and then frees that buffer. Each entry of `deltas` is
   * [file offset, bytes covered, delta's size].
   */
  patch: { args: name.extend({ box: text, deltas: listOf(z.tuple([count, count, count])) }), result: nothing },
  /** Creates a writable share of some ranges of a replacement file, and returns the share's name. */
  window: { args: name.extend({ ranges }), result: text },
  /** Checks replacement files against their digests and flushes them, so that they are ready to commit. */
  seal: { args: z.object({ files: listOf(verified) }), result: nothing },
  /**
   * Replaces the old files with those that `seal` has checked. Unless `last` is set, the update marker stays in the
   * folder. With `giveUp`, also makes room by deleting the old files whose replacements have not arrived yet.
   */
  commit: { args: z.object({ last: z.boolean(), giveUp: flag }), result: nothing },
});

export type Step = keyof typeof STEPS;
export type StepArgs<S extends Step> = ArgsOf<(typeof STEPS)[S]>;
export type StepResult<S extends Step> = ResultOf<(typeof STEPS)[S]>;

export const STEP_CALLS = Object.fromEntries(
  Object.values(STEPS).map(({ name: step, args, result }) => [
    step,
    { name: `folders1.${step}`, args: (args as z.ZodObject).extend({ id: text }), result },
  ]),
) as unknown as Record<Step, { name: string; args: z.ZodObject; result: z.ZodType }>;

export type Entry = z.infer<typeof entry>;
export type FolderEntry = z.infer<typeof folderEntry>;
export type Wanted = z.infer<typeof wanted>;
export type Verified = z.infer<typeof verified>;
export type Plan = z.infer<typeof plan>;
