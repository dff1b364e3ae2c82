// Sends the files that the destinations lack, a few transfers at a time. Small files are packed together.
import { getOrAdd, groupBy, totalSize, type Json } from '../../core/index.js';
import type { Reader } from '../chunks.js';
import { inside, isFar } from '../files/places.js';
import { metaOfUpload } from '../files/sources.js';
import { BOX_BYTES, SMALL_FILE, type Entry, type Verified } from './calls.js';
import type { Carrier } from './carrier.js';
import type { End } from './ends.js';
import { sendLarge } from './large-files.js';
import type { Recipient } from './recipient.js';

const LANES = 4;
/**
 * The bytes that each small file counts for, beyond its size, when it is packed into a box (a shared buffer). This
 * limits a box to 1,024 files, so that many tiny files fill several boxes, which can be sent in parallel.
 */
const FILE_COST = BOX_BYTES >> 10;

export class Delivery {
  constructor(
    private readonly carrier: Carrier,
    private readonly source: End,
    private readonly base: End | undefined,
    private readonly advance: (bytes: number) => void,
  ) {}

  /**
   * Sends each recipient the files that it lacks. If a transfer fails, this calls `stop`, which must abort
   * `carrier.job.signal`. Even then, the promise settles only after every transfer has ended.
   */
  async send(files: readonly Entry[], recipients: readonly Recipient[], stop: (error: unknown) => void): Promise<void> {
    const lacking = ({ name }: Entry) => recipients.filter(({ lacks }) => lacks.has(name));
    const needed = files.filter((file) => lacking(file).length > 0);
    const small = needed.filter(({ size }) => size <= SMALL_FILE);
    const resumed = await this.resume(small, recipients);
    const toSend = (file: Entry) => lacking(file).filter((it) => !resumed.get(it)?.has(file.name));
    const audienceOf = (file: Entry) => toSend(file).map(({ node }) => node);
    const work = [
      ...needed.filter(({ size }) => size > SMALL_FILE).map((file) => () => this.sendLarge(file, lacking(file))),
      ...[...groupBy(small, (file) => audienceOf(file).join()).values()]
        .flatMap((alike) => inBatches(alike, ({ size, meta }) => size + (meta?.size ?? 0) + FILE_COST, BOX_BYTES))
        .map((pack) => () => this.sendPack(pack, toSend(pack[0] as Entry))),
    ].values();
    const { signal } = this.carrier.job;
    const lane = async () => {
      for (const piece of work) if (!signal.aborted) await piece();
    };
    await Promise.all(Array.from({ length: LANES }, () => lane().catch(stop)));
    signal.throwIfAborted();
  }

  /** Reuses the small files that an interrupted sync had fully delivered. Returns their names for each recipient. */
  private async resume(small: readonly Entry[], recipients: readonly Recipient[]) {
    const resumed = new Map<Recipient, Set<string>>();
    const left = small.filter(({ name }) => recipients.some(({ leftovers }) => leftovers.has(name)));
    for (const batch of inBatches(left, ({ meta }) => (meta?.size ?? 0) + FILE_COST, BOX_BYTES)) {
      const digests = await this.source.ask('digests', { names: batch.map(({ name }) => name) });
      const all: Verified[] = [];
      for (const [index, entry] of batch.entries())
        all.push({ name: entry.name, digest: digests[index] ?? '', meta: await this.metaOf(entry) });
      await this.carrier.each(recipients, async (it) => {
        const files = all.filter(({ name, digest }) => it.leftovers.get(name) === digest);
        await it.end.ask('seal', { files });
        for (const { name } of files) getOrAdd(resumed, it, () => new Set()).add(name);
      });
    }
    return resumed;
  }

  private async sendPack(entries: readonly Entry[], group: readonly Recipient[]): Promise<void> {
    const { source, carrier } = this;
    if (group.some(({ error }) => !error)) {
      const { box, files } = await source.ask('pack', { names: entries.map(({ name }) => name) });
      if (!isFar(source.place))
        for (const [index, file] of files.entries()) file.meta = await this.metaOf(entries[index] as Entry);
      await carrier.toBoxes(group, await source.box(box), (it, filled) => it.end.ask('unpack', { box: filled, files }));
      await source.ask('free', { box });
    }
    this.advance(totalSize(entries));
  }

  private async sendLarge(entry: Entry, group: readonly Recipient[]): Promise<void> {
    const { source, base, carrier } = this;
    let left = entry.size;
    const advance = (bytes: number) => {
      const shown = Math.min(bytes, left);
      left -= shown;
      this.advance(shown);
    };
    if (group.some(({ error }) => !error))
      await sendLarge(carrier, { entry, source, base, meta: () => this.metaOf(entry) }, group, advance);
    if (left > 0) advance(left);
  }

  private async metaOf({ name, meta }: Entry): Promise<Json | undefined> {
    const { source, carrier } = this;
    const { job } = carrier;
    if (isFar(source.place)) return meta && (await source.ask('meta', { name })).meta;
    const [from, to] = name ? [inside(job.source, name), inside(job.destination, name)] : [job.source, job.destination];
    return metaOfUpload(job, (await source.read(name)) as Reader, from, to);
  }
}

/** Splits items into batches whose total cost is at most `most`. A costlier item gets a batch of its own. */
export function inBatches<T>(items: readonly T[], costOf: (item: T) => number, most: number): T[][] {
  const batches: T[][] = [];
  let cost = Infinity;
  for (const item of items) {
    cost += costOf(item);
    if (cost <= most) {
      batches.at(-1)?.push(item);
    } else {
      batches.push([item]);
      cost = costOf(item);
    }
  }
  return batches;
}
