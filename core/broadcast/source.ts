// What a broadcast reads, cut into chunks that other nodes can fetch.
import type { Cancellation } from '../cancellation.js';
import { asFarbufError, FarbufError } from '../errors.js';
import type { Region } from '../memory/region.js';
import type { Regions } from '../memory/regions.js';
import { View } from '../memory/view.js';
import type { Args } from '../peers/calls.js';
import type { RemoteShare } from '../shares/remote.js';
import type { LocalShare, Shares } from '../shares/shares.js';
import type { Mover } from '../transfer/mover.js';
import { digestOf, encodeSelection, rangeSelection, strippedFacts } from '../transfer/third-party.js';
import { deferred, ignore, type Deferred } from '../waiting.js';
import type { Contact, Relays } from './relays.js';

const SMALLEST_CHUNK = 256 << 10;
const LARGEST_CHUNK = 1 << 30;
/** A reader's chunks take host memory, so they grow past this only for many nodes. */
const USUAL_BUFFER = 16 << 20;
const LARGEST_BUFFER = 128 << 20;
const BUFFERS = 8;
/** The last node of a chain is a few chunks behind for each node before it. */
const CHUNKS_PER_NODE = 64;
/** Every chunk costs this node one call for each of the others. */
const CALL_BUDGET = 1 << 15;

/** Bytes that are not in memory, such as a file's. */
export interface Reader {
  readonly size: number;
  /** Fills `into`. It may be called for one position more than once, and for several at a time. */
  read(into: Uint8Array, position: number): Promise<void>;
}

export interface Chunk {
  readonly part: View | Reader;
  readonly offset: number;
  /** In the whole. */
  readonly position: number;
  readonly length: number;
  /** Of the source's own bytes, once they have been lent. */
  digest?: string;
}

/** Some bytes of a share, as a node is told where to fetch them. */
export type Location = Args<'copy'>['other'];

export interface SourceTools {
  readonly shares: Shares;
  readonly regions: Regions;
  readonly mover: Mover;
  readonly relays: Relays;
  readonly self: { readonly name: string; readonly instance: string; readonly authorities: string[] };
}

function cut(parts: readonly (View | Reader)[], size: number, nodes: number): Chunk[] {
  const count = Math.max(CHUNKS_PER_NODE, Math.min(CHUNKS_PER_NODE * nodes, CALL_BUDGET / nodes));
  const wanted = Math.max(SMALLEST_CHUNK, 2 ** Math.floor(Math.log2(size / count)));
  const buffer = Math.min(Math.max(USUAL_BUFFER, nodes * SMALLEST_CHUNK), LARGEST_BUFFER);
  const chunks: Chunk[] = [];
  let start = 0;
  for (const part of parts) {
    const most = Math.min(wanted, part instanceof View ? LARGEST_CHUNK : buffer);
    // An empty part gets a chunk too, so that its share and the transport are checked.
    for (let offset = 0; offset < Math.max(part.size, 1); offset += most)
      chunks.push({ part, offset, position: start + offset, length: Math.min(most, part.size - offset) });
    start += part.size;
  }
  return chunks;
}

export class Source {
  readonly size: number;
  readonly chunks: readonly Chunk[];
  /** A peer's share that it begins with. */
  private readonly remote?: RemoteShare;
  /** Set once it could not be read, which ends the broadcast. */
  private failure?: FarbufError;
  private readonly offers = new Map<View, LocalShare>();
  private readonly contacts = new Map<RemoteShare, Promise<Contact>>();
  private readonly buffers: Promise<Region>[] = [];
  private readonly spare: Region[] = [];
  private readonly queue: Deferred<Region>[] = [];
  private readonly bufferSize: number;

  constructor(
    parts: readonly (View | Reader)[],
    nodes: number,
    private readonly tools: SourceTools,
    private readonly cancellation: Cancellation,
  ) {
    this.size = parts.reduce((sum, { size }) => sum + size, 0);
    this.chunks = cut(parts, this.size, nodes);
    this.bufferSize = this.chunks.reduce((most, it) => (it.part instanceof View ? most : Math.max(most, it.length)), 0);
    const [first] = parts;
    if (first instanceof View && !('local' in first.place)) this.remote = first.place;
  }

  get name(): string {
    return this.remote?.session.peer.name ?? this.tools.self.name;
  }

  /** The node that has it, unless that is this one. */
  async owner(): Promise<Contact | undefined> {
    return this.remote && this.contactOf(this.remote);
  }

  /** No bytes, at the place where the first ones are. */
  async start(): Promise<Location> {
    const { part } = this.chunks[0] as Chunk;
    return this.own(async () => {
      if (part instanceof View) return this.locate(part, 0, 0);
      return this.locate(await (this.buffers[0] ?? this.borrow().then((buffer) => this.giveBack(buffer))), 0, 0);
    });
  }

  /** Keeps a chunk where peers can fetch it for as long as `use` runs. */
  async lend<T>(chunk: Chunk, use: (location: Location) => Promise<T>): Promise<T> {
    const { part, offset, length } = chunk;
    const buffer = part instanceof View ? undefined : await this.own(() => this.borrow());
    try {
      const location = await this.own(async () => {
        const [view, at] = buffer ? [buffer, 0] : [part as View, offset];
        if (buffer) await (part as Reader).read(buffer.bytes(0, length), offset);
        chunk.digest ??= digestOf(await this.tools.mover.checksums(view.slice(at, length), this.cancellation));
        return this.locate(view, at, length);
      });
      return await use(location);
    } finally {
      if (buffer) this.giveBack(buffer);
    }
  }

  /** Fails if the source has failed, or is gone. */
  async check(): Promise<void> {
    if (this.failure) throw this.failure;
    for (const { uses } of this.offers.values()) uses.check();
    for (const [{ facts }, contact] of this.contacts)
      await (await contact).call('grant', { id: facts.id }, this.cancellation);
  }

  async close(): Promise<void> {
    for (const offered of this.offers.values()) await offered.revoke();
    for (const buffer of this.buffers) await buffer.then((region) => region.free(), ignore);
  }

  private async own<T>(work: () => Promise<T>): Promise<T> {
    try {
      return await work();
    } catch (error) {
      this.failure ??= asFarbufError(error, 'IO');
      for (const waiting of this.queue.splice(0)) waiting.reject(this.failure);
      throw this.failure;
    }
  }

  private async locate(view: View, offset: number, length: number): Promise<Location> {
    const { place } = view;
    if ('local' in place) {
      const offered = this.offers.get(view) ?? this.tools.shares.offer(view, {}, false);
      this.offers.set(view, offered);
      const { instance, authorities } = this.tools.self;
      return { share: offered.facts, selection: rangeSelection(offset, length), instance, authorities };
    }
    const { peer, authorities } = await this.contactOf(place);
    const selection = encodeSelection(view.slice(offset, length));
    return { share: strippedFacts(place.facts), selection, instance: peer.instance, authorities };
  }

  private contactOf(share: RemoteShare): Promise<Contact> {
    const { mover, relays } = this.tools;
    const contact =
      this.contacts.get(share) ?? mover.sessionOf(share, this.cancellation).then((it) => relays.contact(it));
    this.contacts.set(share, contact);
    return contact;
  }

  private async borrow(): Promise<Region> {
    const spare = this.spare.pop();
    if (spare) return spare;
    if (this.failure) throw this.failure;
    if (this.buffers.length >= BUFFERS) {
      const turn = deferred<Region>();
      this.queue.push(turn);
      return turn.promise;
    }
    const buffer = this.tools.regions.allocate(this.bufferSize, 'host');
    this.buffers.push(buffer);
    return buffer;
  }

  private giveBack(buffer: Region): Region {
    const next = this.queue.shift();
    if (next) next.resolve(buffer);
    else this.spare.push(buffer);
    return buffer;
  }
}
