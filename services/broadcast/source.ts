// What a broadcast reads, cut into chunks that other nodes can fetch.
import {
  asFarbufError,
  CALLS,
  deferred,
  FarbufError,
  ignore,
  View,
  type ArgsOf,
  type Cancellation,
  type Deferred,
  type ExposedView,
  type Region,
  type ServiceContext,
} from '../../core/index.js';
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
  /** Its offset in the whole source. */
  readonly position: number;
  readonly length: number;
  /** The hash of the source's bytes. Set when the chunk is first lent. */
  digest?: string;
}

/** Tells a node where to fetch a range of a share. */
export type Location = ArgsOf<typeof CALLS.copy>['other'];

interface Exposed {
  readonly view: ExposedView;
  /** Undefined for this node's own memory. */
  readonly owner?: Contact;
  readonly instance: string;
  readonly authorities: string[];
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
  private failure?: FarbufError;
  private readonly exposed = new Map<View, Promise<Exposed>>();
  private readonly buffers: Promise<Region>[] = [];
  private readonly spare: Region[] = [];
  private readonly queue: Deferred<Region>[] = [];
  private readonly bufferSize: number;

  constructor(
    private readonly parts: readonly (View | Reader)[],
    nodes: number,
    private readonly ctx: ServiceContext,
    private readonly relays: Relays,
    private readonly transport: string | undefined,
    private readonly cancellation: Cancellation,
  ) {
    this.size = parts.reduce((sum, { size }) => sum + size, 0);
    this.chunks = cut(parts, this.size, nodes);
    this.bufferSize = this.chunks.reduce((most, it) => (it.part instanceof View ? most : Math.max(most, it.length)), 0);
  }

  async name(): Promise<string> {
    return (await this.owner())?.peer.name ?? this.ctx.node.name;
  }

  /** The peer that holds the first part. Undefined if that is this node. */
  async owner(): Promise<Contact | undefined> {
    const [first] = this.parts;
    return first instanceof View ? (await this.expose(first)).owner : undefined;
  }

  /** Set if the source is the whole of one share of a peer. */
  async wholeShare(): Promise<ExposedView | undefined> {
    const [only, ...others] = this.parts;
    if (!(only instanceof View) || others.length > 0) return undefined;
    const { view } = await this.expose(only);
    return view.whole ? view : undefined;
  }

  /** An empty range at the start of the source, for probing links. */
  async start(): Promise<Location> {
    const { part } = this.chunks[0] as Chunk;
    return this.orFail(async () => {
      if (part instanceof View) return this.locate(part, 0, 0);
      return this.locate(await (this.buffers[0] ?? this.borrow().then((buffer) => this.giveBack(buffer))), 0, 0);
    });
  }

  /** Keeps a chunk where peers can fetch it for as long as `use` runs. */
  async lend<T>(chunk: Chunk, use: (location: Location) => Promise<T>): Promise<T> {
    const { part, offset, length } = chunk;
    const buffer = part instanceof View ? undefined : await this.orFail(() => this.borrow());
    try {
      const location = await this.orFail(async () => {
        const [view, at] = buffer ? [buffer, 0] : [part as View, offset];
        if (buffer) await (part as Reader).read(buffer.bytes(0, length), offset);
        chunk.digest ??= await this.ctx.views.digest(view.slice(at, length), this.cancellation, this.transport);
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
    for (const exposed of this.exposed.values()) await (await exposed).view.check();
  }

  async close(): Promise<void> {
    for (const exposed of this.exposed.values()) await exposed.then(({ view }) => view.close(), ignore);
    for (const buffer of this.buffers) await buffer.then((region) => region.free(), ignore);
  }

  /** A failure to read the source ends the whole broadcast, not just one link. */
  private async orFail<T>(work: () => Promise<T>): Promise<T> {
    try {
      return await work();
    } catch (error) {
      this.failure ??= asFarbufError(error, 'IO');
      for (const waiting of this.queue.splice(0)) waiting.reject(this.failure);
      throw this.failure;
    }
  }

  private async locate(part: View, offset: number, length: number): Promise<Location> {
    const { view, instance, authorities } = await this.expose(part);
    return { share: view.share, selection: view.select(offset, length), instance, authorities };
  }

  private expose(part: View): Promise<Exposed> {
    const { views, state, peers } = this.ctx;
    const exposed =
      this.exposed.get(part) ??
      views.expose(part, this.cancellation).then(async (view): Promise<Exposed> => {
        if (!view.owner)
          return { view, instance: state.identity.instance, authorities: await peers.withAddresses(state.authorities) };
        const owner = await this.relays.contact(view.owner);
        return { view, owner, instance: owner.peer.instance, authorities: owner.authorities };
      });
    this.exposed.set(part, exposed);
    return exposed;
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
    const buffer = this.ctx.node.alloc(this.bufferSize, { memory: 'host' });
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
