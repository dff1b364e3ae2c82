// What a broadcast reads, cut into chunks that other nodes can fetch.
import {
  asFarbufError,
  CALLS,
  FarbufError,
  getOrAdd,
  ignore,
  totalSize,
  View,
  type ArgsOf,
  type Cancellation,
  type ExposedView,
  type ServiceContext,
} from '../../core/index.js';
import { ChunkBuffers, cutIntoChunks, type Chunk, type Part } from '../chunks.js';
import { Contact } from './relays.js';

const SMALLEST_CHUNK = 256 << 10;
const LARGEST_CHUNK = 1 << 30;
/**
 * The usual limit on the chunk size of a `Reader` source, whose chunks are buffered in host memory. A broadcast to many
 * nodes uses a higher limit, up to LARGEST_BUFFER.
 */
const USUAL_BUFFER = 16 << 20;
const LARGEST_BUFFER = 128 << 20;
const BUFFERS = 8;
/**
 * A broadcast aims for this many chunks per relay. Each relay runs a few chunks behind the node that feeds it, so more
 * chunks make that lag a smaller part of the total time.
 */
const CHUNKS_PER_NODE = 64;
/** Aim for at most this many RPCs in a broadcast. Each chunk costs the broadcasting node one RPC per receiver. */
const CALL_BUDGET = 1 << 15;

/** Tells a node where to fetch a range of a share. */
export type Location = ArgsOf<typeof CALLS.copy>['other'];

interface Exposed {
  readonly view: ExposedView;
  /** The peer that owns the view's memory. Undefined if this node owns it. */
  readonly owner?: Contact;
  readonly instance: string;
  readonly authorities: string[];
}

function chunksOf(parts: readonly Part[], size: number, nodes: number): Chunk[] {
  const count = Math.max(CHUNKS_PER_NODE, Math.min(CHUNKS_PER_NODE * (nodes - 2), CALL_BUDGET / nodes));
  const wanted = Math.max(SMALLEST_CHUNK, 2 ** Math.floor(Math.log2(size / count)));
  const buffer = Math.min(Math.max(USUAL_BUFFER, nodes * SMALLEST_CHUNK), LARGEST_BUFFER);
  return cutIntoChunks(parts, (part) => Math.min(wanted, part instanceof View ? LARGEST_CHUNK : buffer));
}

export class Source {
  readonly size: number;
  readonly chunks: readonly Chunk[];
  private failure?: FarbufError;
  private readonly exposed = new Map<View, Promise<Exposed>>();
  private readonly buffers: ChunkBuffers;
  /** Each chunk's hash, computed before its first send. Receivers' copies must match it. Unset if `verify` is off. */
  readonly digests?: Map<Chunk, string>;

  constructor(
    private readonly parts: readonly Part[],
    private readonly options: { nodes: number; totalBytes?: number; verify: boolean; transport?: string },
    private readonly ctx: ServiceContext,
    private readonly cancellation: Cancellation,
  ) {
    this.size = totalSize(parts);
    this.chunks = chunksOf(parts, options.totalBytes ?? this.size, options.nodes);
    if (options.verify) this.digests = new Map();
    const buffered = this.chunks.filter(({ part }) => !(part instanceof View));
    const bufferSize = buffered.reduce((most, { length }) => Math.max(most, length), 0);
    this.buffers = new ChunkBuffers(ctx.node, bufferSize, BUFFERS);
  }

  async name(): Promise<string> {
    return (await this.owner())?.peer.name ?? this.ctx.node.name;
  }

  /** Returns the peer that owns the source's first part, or undefined if this node owns it. */
  async owner(): Promise<Contact | undefined> {
    const [first] = this.parts;
    return first instanceof View ? (await this.expose(first)).owner : undefined;
  }

  /** Returns the source's share if the source is the whole of one peer's share, and otherwise undefined. */
  async wholeShare(): Promise<ExposedView | undefined> {
    const [only, ...others] = this.parts;
    if (!(only instanceof View) || others.length > 0) return undefined;
    const { view } = await this.expose(only);
    return view.whole ? view : undefined;
  }

  /** An empty range at the start of the source, for probing links. */
  start(): Promise<Location> {
    const empty = { ...(this.chunks[0] as Chunk), length: 0 };
    return this.orFail(() => this.buffers.lend(empty, (view) => this.locate(view, 0, 0)));
  }

  /** Makes a chunk readable by peers while `use` runs, and passes `use` the location to fetch it from. */
  async lend<T>(chunk: Chunk, use: (location: Location) => Promise<T>): Promise<T> {
    let using: Promise<T> | undefined;
    await this.orFail(() =>
      this.buffers.lend(chunk, async (view, offset) => {
        const bytes = view.slice(offset, chunk.length);
        if (this.digests?.has(chunk) === false)
          this.digests.set(chunk, await this.ctx.views.digest(bytes, this.cancellation, this.options.transport));
        using = use(await this.locate(view, offset, chunk.length));
        await using.catch(ignore); // a failed link must not count as a failed source
      }),
    );
    return using as Promise<T>;
  }

  /** Throws if reading the source has failed, or if its memory was freed or its share revoked. */
  async check(): Promise<void> {
    if (this.failure) throw this.failure;
    for (const exposed of this.exposed.values()) await (await exposed).view.check();
  }

  async close(): Promise<void> {
    for (const exposed of this.exposed.values()) await exposed.then(({ view }) => view.close(), ignore);
    await this.buffers.free();
  }

  /** Runs `work`. If it throws, the source counts as failed, which ends the whole broadcast and not just one link. */
  private async orFail<T>(work: () => Promise<T>): Promise<T> {
    try {
      return await work();
    } catch (error) {
      throw (this.failure ??= asFarbufError(error, 'IO'));
    }
  }

  private async locate(part: View, offset: number, length: number): Promise<Location> {
    const { view, instance, authorities } = await this.expose(part);
    return { share: view.share, selection: view.select(offset, length), instance, authorities };
  }

  private expose(part: View): Promise<Exposed> {
    const { views, state, peers } = this.ctx;
    return getOrAdd(this.exposed, part, async () => {
      const view = await views.expose(part, this.cancellation);
      if (!view.owner)
        return { view, instance: state.identity.instance, authorities: await peers.withAddresses(state.authorities) };
      const owner = await Contact.direct(peers, view.owner);
      return { view, owner, instance: owner.peer.instance, authorities: owner.authorities };
    });
  }
}
