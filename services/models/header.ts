// A safetensors file is a little-endian u64 length, that many bytes of JSON, and then the tensors back to back.
import * as z from 'zod';
import { FarbufError, LIMITS, messageOf, type Json } from '../../core/index.js';

const META_VERSION = 1;
const LENGTH_BYTES = 8;
const PEEK_BYTES = 64;

const DTYPES_BY_BITS = {
  4: ['F4'],
  6: ['F6_E2M3', 'F6_E3M2'],
  8: ['BOOL', 'U8', 'I8', 'F8_E4M3', 'F8_E5M2', 'F8_E8M0', 'F8_E4M3FNUZ', 'F8_E5M2FNUZ'],
  16: ['U16', 'I16', 'F16', 'BF16'],
  32: ['U32', 'I32', 'F32'],
  64: ['U64', 'I64', 'F64', 'C64'],
};
const BITS = new Map(
  Object.entries(DTYPES_BY_BITS).flatMap(([bits, dtypes]) => dtypes.map((dtype) => [dtype, Number(bits)] as const)),
);

/** The first bytes of other file types that often get a .safetensors name by mistake, and the advice for each. */
const IMPOSTORS: readonly [start: RegExp, what: string, fix: string][] = [
  [/^version https:\/\/git-lfs/, 'a Git LFS pointer', 'Run "git lfs pull" in its repository'],
  [/^(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml)/i, 'a web page', 'Download the file itself'],
  [/^GGUF/, 'a GGUF file', 'Use the safetensors release of the model'],
  // oxlint-disable-next-line no-control-regex
  [/^PK\x03\x04/, 'a zip archive, as torch.save writes', 'Save it with the safetensors library'],
];

/** Random-access bytes: a local file or a peer's share. */
export interface Readable {
  readonly size: number;
  readonly meta?: Json;
  /** Fills all of `into` with the bytes at `position`. */
  read(into: Uint8Array, position: number): Promise<void>;
}

export type TensorEntry = {
  readonly name: string;
  /** The element type as safetensors spells it, such as `BF16`. */
  readonly dtype: string;
  readonly shape: readonly number[];
  /** Where the tensor's data begins, in bytes from the start of the file. */
  readonly offset: number;
  readonly size: number;
};

export type Header = {
  /** The tensors, in the order in which they are stored. */
  readonly tensors: readonly TensorEntry[];
  /** The file's `__metadata__`. */
  readonly metadata?: { readonly [key: string]: Json };
};

const count = z.int().nonnegative();
const metadataSchema = z.record(z.string(), z.custom<Json>());
const entrySchema = z.object({ dtype: z.string(), shape: z.array(count), data_offsets: z.tuple([count, count]) });
const metaSchema = z.object({
  tensors: z.array(
    z.object({ name: z.string(), dtype: z.string(), shape: z.array(count), offset: count, size: count }),
  ),
  metadata: metadataSchema.optional(),
});

export const isMap = (value: unknown): value is Record<string, unknown> =>
  typeof value === 'object' && value !== null && !Array.isArray(value);

/** Shortens a name for a message, since a header can hold names of any length. */
export const quoted = (text: string) => `"${text.length > 200 ? `${text.slice(0, 200)}...` : text}"`;

class Malformed extends Error {
  constructor(
    reason: string,
    readonly fix?: string,
  ) {
    super(reason);
  }
}

/** Parses a safetensors header, from the share's `meta` if it is cached there. `label` names the file in errors. */
export async function readHeader(file: Readable, label: string): Promise<Header> {
  try {
    return fromMeta(file) ?? (await fromBytes(file, label));
  } catch (error) {
    if (!(error instanceof Malformed)) throw error;
    throw new FarbufError('INVALID', `${label} is not valid safetensors: ${error.message}`, { fix: error.fix });
  }
}

/** Encodes a header as a share's `meta`, so readers need not fetch the header. Returns undefined if it is too big. */
export function metaFor({ tensors, metadata }: Header): Json | undefined {
  const meta = { safetensors: { version: META_VERSION, tensors, metadata } };
  return Buffer.byteLength(JSON.stringify(meta)) <= LIMITS.metaBytes ? meta : undefined;
}

/** Builds the header for a new file with these tensors in the given order. Returns its bytes and its parsed form. */
export function writeHeader({ tensors, metadata }: Header): { bytes: Uint8Array; header: Header } {
  const packed: TensorEntry[] = [];
  const entries: [string, object][] = [];
  let end = 0;
  for (const { name, dtype, shape, size } of tensors) {
    packed.push({ name, dtype, shape, offset: end, size });
    entries.push([name, { dtype, shape, data_offsets: [end, end + size] }]);
    end += size;
  }
  const json = Buffer.from(JSON.stringify({ __metadata__: metadata, ...Object.fromEntries(entries) }));
  // Pad the JSON with spaces, so that the tensor data begins at a multiple of eight bytes.
  const bytes = Buffer.alloc(LENGTH_BYTES + Math.ceil(json.length / 8) * 8, ' ');
  bytes.writeBigUInt64LE(BigInt(bytes.length - LENGTH_BYTES));
  json.copy(bytes, LENGTH_BYTES);
  return { bytes, header: { tensors: packed.map((it) => ({ ...it, offset: it.offset + bytes.length })), metadata } };
}

export function bitsOf(dtype: string): number {
  return BITS.get(dtype) ?? 0;
}

function fromMeta({ meta, size }: Readable): Header | undefined {
  const described = isMap(meta) ? (meta as Record<string, unknown>).safetensors : undefined;
  if (!isMap(described) || described.version !== META_VERSION) return undefined;
  const { data, error } = metaSchema.safeParse(described);
  if (!data) throw new Malformed(`its meta has a bad ${error.issues[0]?.path.join('.')}`);
  for (const tensor of data.tensors) {
    checkSize(tensor);
    if (tensor.offset + tensor.size > size) throw new Malformed(`its meta puts ${quoted(tensor.name)} past its end`);
  }
  return data;
}

async function fromBytes(file: Readable, label: string): Promise<Header> {
  const bytes = Buffer.allocUnsafe(await headerLength(file, label));
  await file.read(bytes, LENGTH_BYTES);
  const { __metadata__: given, ...entries } = parseJson(bytes);
  const metadata = given === undefined || given === null ? undefined : metadataSchema.safeParse(given).data;
  if (given && !metadata) throw new Malformed('its __metadata__ is not a map');

  let end = LENGTH_BYTES + bytes.length;
  const tensors = Object.entries(entries)
    .map(([name, entry]) => tensorIn(name, entry, end))
    .sort((a, b) => a.offset - b.offset || a.size - b.size);
  for (const { name, offset, size } of tensors) {
    if (offset !== end)
      throw new Malformed(`${quoted(name)} ${offset < end ? 'overlaps another tensor' : 'follows a gap'}`);
    end += size;
  }
  if (end > file.size) throw cutShort(end, file.size);
  if (end < file.size) throw new Malformed(`${file.size - end} bytes follow its last tensor`);
  return { tensors, metadata };
}

/** Reads the header's length from the file's first bytes, and validates it before that much is allocated. */
async function headerLength(file: Readable, label: string): Promise<number> {
  const start = Buffer.alloc(Math.min(file.size, PEEK_BYTES));
  await file.read(start, 0);
  if (start.length <= LENGTH_BYTES) throw new Malformed(`it has only ${file.size} bytes`);
  const length = start.readBigUInt64LE();
  const beginsJson = /^\s*(\{|$)/.test(start.toString('latin1', LENGTH_BYTES));
  if (!beginsJson) {
    const [, what, fix] = IMPOSTORS.find(([pattern]) => pattern.test(start.toString('latin1'))) ?? [];
    throw new Malformed(what ? `it is ${what}` : 'it does not begin with a length and a JSON header', fix);
  }
  if (length > LIMITS.tensorHeaderBytes) {
    throw new FarbufError(
      'LIMIT',
      `${label} claims a header of ${length} bytes, and the most is ${LIMITS.tensorHeaderBytes}`,
    );
  }
  if (LENGTH_BYTES + Number(length) > file.size) throw cutShort(LENGTH_BYTES + Number(length), file.size);
  return Number(length);
}

function cutShort(needed: number, size: number): Malformed {
  return new Malformed(
    `it is cut short, at ${size} bytes where its header needs ${needed}`,
    'Download or copy it again',
  );
}

function parseJson(bytes: Uint8Array): Record<string, unknown> {
  let parsed: unknown;
  try {
    parsed = JSON.parse(new TextDecoder('utf-8', { fatal: true }).decode(bytes));
  } catch (error) {
    throw new Malformed(`its header is not JSON in UTF-8 (${messageOf(error)})`);
  }
  if (!isMap(parsed)) throw new Malformed('its header is not a JSON object');
  return parsed;
}

function tensorIn(name: string, entry: unknown, dataStart: number): TensorEntry {
  const { data, error } = entrySchema.safeParse(entry);
  if (!data) throw new Malformed(`${quoted(name)} has no valid ${String(error.issues[0]?.path[0] ?? 'description')}`);
  const [begin, end] = data.data_offsets;
  const tensor = { name, dtype: data.dtype, shape: data.shape, offset: dataStart + begin, size: end - begin };
  checkSize(tensor);
  return tensor;
}

function checkSize({ name, dtype, shape, size }: TensorEntry): void {
  if (!BITS.has(dtype)) throw new Malformed(`${quoted(name)} has the unknown dtype ${quoted(dtype)}`);
  const needed = shape.includes(0) ? 0 : shape.reduce((product, length) => product * length, bitsOf(dtype) / 8);
  if (needed !== size) throw new Malformed(`${quoted(name)} has ${size} bytes, and its dtype and shape need ${needed}`);
}
