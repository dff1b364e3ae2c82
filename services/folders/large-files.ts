// Sends only the parts of a large file that differ. Each block is taken from the first of these that has it: the
// partial file of an interrupted sync, the old version, the old version plus a delta, or the source.
import { concat, FarbufError, groupBy, hasCode, ignore, makeDelta, View, type Json } from '../../core/index.js';
import type { Part, Reader } from '../chunks.js';
import { literal } from '../files/sources.js';
import { BOX_BYTES, DELTA_SPAN, SMALL_FILE, type Entry } from './calls.js';
import type { Carrier } from './carrier.js';
import { BLOCK, hash, type Range } from './content.js';
import type { End } from './ends.js';
import { blocksWhere, forOneView, overRanges, sameBlock, totalOf, type Summed } from './ranges.js';
import type { Recipient } from './recipient.js';

/** The block checksums of what a destination already has: the file's old version, and a partial file. */
interface Basis {
  old?: Summed;
  leftover?: Summed;
}

export interface LargeFile {
  readonly entry: Entry;
  readonly source: End;
  /** The `--base` folder: a local copy of the destination's current content. */
  readonly base?: End;
  meta(): Promise<Json | undefined>;
}

function summed(size: number, base64: string): Summed {
  const sums = Buffer.from(base64, 'base64');
  if (sums.length !== 4 * Math.ceil(size / BLOCK)) throw new FarbufError('PROTOCOL', 'the block sums are malformed');
  return { size, sums };
}

const sumsAt = async (end: End, { name, size }: Entry) => summed(size, await end.ask('sums', { name }));

export async function sendLarge(
  carrier: Carrier,
  file: LargeFile,
  recipients: readonly Recipient[],
  advance: (bytes: number) => void,
): Promise<void> {
  const { entry, source } = file;
  const { name, size } = entry;
  // Open the file before asking for its digest. That request fails if the file changed after it was listed, so it also
  // proves that the right file was opened.
  const content = await source.read(name);
  // Compute the digest while the file is being sent, so that the file is read from disk only once.
  const digesting = source.ask('digests', { names: [name] });
  digesting.catch(ignore);
  const bases = new Map<Recipient, Basis>();
  const [meta] = await Promise.all([
    file.meta(),
    carrier.each(recipients, async (it) => bases.set(it, await basisAt(it, entry, carrier.job.inPlace))),
  ]);
  const hasBasis = [...bases.values()].some(({ old, leftover }) => old ?? leftover);
  const ours = hasBasis ? await sumsAt(source, entry) : undefined;
  const keyOf = (it: Recipient) =>
    [bases.get(it)?.old, bases.get(it)?.leftover].map((of) => of && hash(of.sums)).join();

  for (const group of groupBy([...bases.keys()], keyOf).values()) {
    const { old, leftover } = bases.get(group[0] as Recipient) as Basis;
    const base = await baseOf(carrier, file, old);
    const missing = (offset: number) => !sameBlock(ours, leftover, offset);
    const unchanged = (offset: number) => sameBlock(ours, old, offset);
    // A block can be sent as a delta if its length is unchanged, and the `--base` folder and the destination hold the
    // same old bytes for it.
    const patchable = (offset: number) =>
      sameBlock(old, base, offset) && (old?.size === size || offset + BLOCK <= Math.min(size, old?.size ?? 0));
    const reuse = blocksWhere(size, (at) => missing(at) && (unchanged(at) || patchable(at)));
    await carrier.each(group, (it) => it.end.ask('stage', { name, reuse }));

    const patched = blocksWhere(size, (at) => missing(at) && !unchanged(at) && patchable(at), DELTA_SPAN);
    const tooDifferent = base ? await sendDeltas(carrier, group, name, patched, base.content, content as Reader) : [];
    const whole = blocksWhere(size, (at) => missing(at) && !unchanged(at) && !patchable(at));
    const ranges = forOneView([...whole, ...tooDifferent], size);
    await carrier.toRanges(group, rangesOf(content, ranges), name, ranges, { advance, verify: false });
    const [digest = ''] = await digesting;
    const seal = ({ end }: Recipient) => end.ask('seal', { files: [{ name, digest, meta }] });
    // In a broadcast, a link that corrupts data damages the file on every node downstream. Resend the file to those
    // nodes, and verify each chunk this time.
    const spoiled: Recipient[] = [];
    await carrier.each(group, (it) =>
      seal(it).catch((error) =>
        carrier.many && hasCode(error, 'CHECKSUM') ? spoiled.push(it) : Promise.reject(error),
      ),
    );
    await carrier.toRanges(spoiled, rangesOf(content, ranges), name, ranges, { verify: true });
    await carrier.each(spoiled, seal);
  }
}

async function basisAt({ held, leftovers, end }: Recipient, { name, size }: Entry, inPlace = false): Promise<Basis> {
  const there = held.get(name);
  const [old, leftover] = await Promise.all([
    there && there.size > SMALL_FILE && !inPlace ? sumsAt(end, there) : undefined,
    leftovers.has(name) ? end.ask('leftoverSums', { name }).then((sums) => summed(size, sums)) : undefined,
  ]);
  return { old, leftover };
}

async function baseOf({ job }: Carrier, { entry: { name }, base }: LargeFile, old: Summed | undefined) {
  const entry = old && base?.files.find((it) => it.name === name && !it.incomplete);
  if (!old || !base || !entry) return undefined;
  const version = await sumsAt(base, entry);
  if (!version.sums.equals(old.sums))
    job.onNote?.(
      `The base of ${name || job.source} is not what the destination holds. Where they differ, whole blocks are sent.`,
    );
  return { ...version, content: (await base.read(name)) as Reader };
}

/** Sends deltas for these ranges. Returns the ranges that changed too much for a delta and must be sent whole. */
async function sendDeltas(
  carrier: Carrier,
  group: readonly Recipient[],
  name: string,
  ranges: readonly Range[],
  before: Reader,
  after: Reader,
): Promise<Range[]> {
  const tooDifferent: Range[] = [];
  const [was, is] = [Buffer.allocUnsafeSlow(DELTA_SPAN), Buffer.allocUnsafeSlow(DELTA_SPAN)];
  let waiting: { range: Range; delta: Buffer }[] = [];
  let waitingBytes = 0;
  const flush = async () => {
    const deltas = waiting.map(({ range, delta }): [number, number, number] => [...range, delta.length]);
    const [bytes] = literal(Buffer.concat(waiting.map(({ delta }) => delta))).parts;
    [waiting, waitingBytes] = [[], 0];
    await carrier.toBoxes(group, bytes as Part, (it, box) => it.end.ask('patch', { name, box, deltas }));
  };
  for (const range of ranges) {
    carrier.job.signal.throwIfAborted();
    const [offset, length] = range;
    await Promise.all([before.read(was.subarray(0, length), offset), after.read(is.subarray(0, length), offset)]);
    const delta = makeDelta(was.subarray(0, length), is.subarray(0, length), Math.floor(length / 2));
    if (!delta) {
      tooDifferent.push(range);
      continue;
    }
    if (waitingBytes + delta.length > BOX_BYTES) await flush();
    waiting.push({ range, delta });
    waitingBytes += delta.length;
  }
  if (waiting.length > 0) await flush();
  return tooDifferent;
}

function rangesOf(content: Part, ranges: readonly Range[]): Part {
  if (content instanceof View) return concat(ranges.map((range) => content.slice(...range)));
  return { size: totalOf(ranges), read: overRanges(ranges, (into, position) => content.read(into, position)) };
}
