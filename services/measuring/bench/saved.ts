// Reads and validates a saved benchmark run.
import { readFile, stat } from 'node:fs/promises';
import * as z from 'zod';
import { UsageError } from '../../usage-error.js';
import { MOST_DEPTH, MOST_SECONDS, MOST_WINDOWS } from './workloads.js';

export const FORMAT = { format: 'farbuf-bench', formatVersion: 1 } as const;
const LARGEST_FILE = 16 << 20;

const text = z.string().max(4096);
const positive = z.int().positive();
const environment = z.record(text, text);
const row = z.object({
  op: z.enum(['read', 'write']),
  size: positive,
  pageSize: positive.optional(),
  layers: positive.optional(),
  depth: positive.max(MOST_DEPTH),
  memory: text,
  remoteMemory: text,
  transport: text.optional(),
  bytesPerSecond: z.number().positive(),
  spread: z.number().nonnegative(),
  windows: z.array(z.number()).max(MOST_WINDOWS).optional(),
  path: z.object({ transport: text }),
});
const hasWholePages = ({ size, pageSize = 1, layers = 1 }: z.infer<typeof row>) => size % (pageSize * layers) === 0;

/** The fields that a comparison reads. Others are ignored, so adding a field needs no new format version. */
const saved = z.object({
  version: text,
  date: text,
  settings: z.object({
    duration: z.number().positive().max(MOST_SECONDS),
    windows: z.int().min(2).max(MOST_WINDOWS),
    streams: positive.optional(),
    numa: z.int().optional(),
  }),
  environment: z.object({ local: environment, remote: environment.nullable() }),
  rows: z.array(row.refine(hasWholePages, 'its size is not a whole number of pages')).min(1),
});

export type Saved = z.infer<typeof saved>;

export async function readSaved(file: string): Promise<Saved> {
  const refuse = (reason: string, fix = 'Give a file that "farbuf bench --save" wrote') =>
    new UsageError(`cannot compare with ${file}: ${reason}`, fix);
  let content: Partial<Record<keyof typeof FORMAT, unknown>> | null;
  try {
    const facts = await stat(file);
    if (!facts.isFile() || facts.size > LARGEST_FILE) throw new Error('it is not a file of at most 16 MiB');
    content = JSON.parse(await readFile(file, 'utf8'));
  } catch (error) {
    throw refuse(error instanceof SyntaxError ? 'it is not JSON' : (error as Error).message);
  }
  if (content?.format !== FORMAT.format) throw refuse('it is not a saved benchmark');
  if (content.formatVersion !== FORMAT.formatVersion) {
    const reason = `its format has version ${JSON.stringify(content.formatVersion)}, and this farbuf reads ${FORMAT.formatVersion}`;
    throw refuse(reason, 'Use the farbuf that wrote it, or save it again');
  }
  const { data, error } = saved.safeParse(content);
  if (!data) throw refuse(`${error.issues[0]?.path.join('.')}: ${error.issues[0]?.message}`);
  return data;
}
