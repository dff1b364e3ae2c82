import {
  FarbufError,
  ignore,
  RegionLoan,
  ServedCalls,
  type CopyOptions,
  type Draft,
  type Json,
  type Region,
  type Remote,
  type ServiceContext,
  type ShareOptions,
  type StopOptions,
} from '../../core/index.js';
import { closeAll, type DescriptorSocket } from './descriptors.js';
import type { FarbufNode } from '../node.js';
import { ClientShares } from './shares.js';
import { ViewTable, type ViewSpec } from './views.js';
import { bytesOf, type Span } from './wire.js';

/** What a client may still ask after `close`. */
const CLEANUP = new Set(['ping', 'close', 'cancel', 'free', 'revoke', 'discard']);

type Args<T> = T & { readonly id: number };
type Call<T> = Args<T> & { readonly timeout?: number };
type Batch = { start: number; count: number };
type Ends = { from: ViewSpec; to: ViewSpec };

/** Descriptors are named by their position among those that were put. */
interface Adoption {
  memory: string;
  type: string;
  size: number;
  offset: number;
  handle?: Span;
  fd?: number;
  segments?: { fd: number; size: number }[];
  dmabuf?: { fd: number; offset: number };
}

function refuseUsedId(): never {
  throw new FarbufError('PROTOCOL', "the request's id already names something");
}

function refuseClosed(): never {
  throw new FarbufError('CLOSED', 'the node was closed', { fenced: true });
}

/** One client's operations, and what it holds. A region, share or view has the id of the request that made it. */
export class Requests {
  readonly views = new ViewTable();
  readonly shares = new ClientShares();
  private readonly regions = new Map<number, RegionLoan>();
  private readonly drafts = new Map<number, Draft>();
  private readonly running = new ServedCalls();
  private readonly node: FarbufNode;
  private ended = false;

  constructor(
    private readonly ctx: ServiceContext,
    private readonly descriptors: DescriptorSocket,
  ) {
    this.node = ctx.node as FarbufNode;
  }

  private readonly handlers = {
    ping: ignore,
    close: () => this.end(),
    put: ({ start, count }: Batch) => this.descriptors.receive(start, count),
    get: ({ start, count }: Batch) => this.descriptors.send(start, count),

    alloc: async ({ id, size, memory }: Args<{ size: number | string; memory?: string }>) =>
      this.keep(id, await this.node.alloc(size, { memory })),
    adopt: (args: Args<Adoption>, data: Buffer) => this.adopt(args, data),
    map: (args: Call<{ url: string }>) =>
      this.stoppable(args, async (options) => this.keep(args.id, await this.node.map(args.url, options), true)),
    export: async ({ region }: { region: number }) => {
      const { type, handle, fd, segments, offset = 0 } = await this.region(region).export();
      const fds = segments?.map((segment) => segment.fd) ?? (fd === undefined ? [] : [fd]);
      if (this.ended) refuseClosed();
      if (this.regions.has(region)) this.descriptors.offer(fds, region);
      return {
        type,
        offset,
        handle: handle && Buffer.from(handle).toString('hex'),
        descriptors: fds.length,
        sizes: segments?.map(({ size }) => size),
      };
    },
    free: ({ region, mapped }: { region: number; mapped: boolean }) => this.free(region, mapped),

    share: async ({ id, view, name, access, ttl, meta }: Args<ShareOptions & { view: ViewSpec }>, data: Buffer) => {
      const share = await this.node.share(this.views.resolve(view, data), { name, access, ttl, meta });
      if (this.ended) return share.revoke().then(refuseClosed);
      if (this.shares.has(id)) return share.revoke().then(refuseUsedId);
      this.shares.add(id, share);
      return share;
    },
    revoke: ({ share }: { share: number }) => this.shares.revoke(share),
    lookup: (args: Call<{ url: string }>) =>
      this.stoppable(args, async (options) => this.describe(args.id, await this.node.lookup(args.url, options))),
    tensors: (args: Call<{ url: string }>) =>
      this.stoppable(args, async (options) => {
        const set = await this.node.tensors(args.url, options);
        this.views.tensors.set(args.id, set);
        return [...set].map(({ name, dtype, shape, size, memory }) => ({ name, dtype, shape, size, memory }));
      }),
    create: (args: Call<{ url: string; size: number | string; memory?: string; meta?: Json }>) =>
      this.stoppable(args, async (options) => {
        const { id, url, size, memory, meta } = args;
        const draft = await this.node.create(url, size, { memory, meta, ...options });
        this.drafts.set(id, draft);
        if (!this.ended) return this.describe(id, draft);
        this.forget(id);
        return refuseClosed();
      }),
    commit: (args: Call<{ draft: number }>) =>
      this.stoppable(args, async (options) => {
        await (this.views.get(args.draft) as Draft).commit(options);
        this.drafts.delete(args.draft);
      }),
    discard: (args: Call<{ draft: number }>) =>
      this.stoppable(args, async (options) => {
        await this.drafts.get(args.draft)?.discard(options);
        this.drafts.delete(args.draft);
      }),
    list: (args: Call<{ url: string }>) => this.stoppable(args, (options) => this.node.list(args.url, options)),
    remove: (args: Call<{ url: string }>) => this.stoppable(args, (options) => this.node.remove(args.url, options)),
    notify: (args: Call<{ peer: string }>, data: Buffer) =>
      this.stoppable(args, (options) => this.node.notify(args.peer, data, options)),

    /** For a copy that the client sends in pieces: makes the checks that need all of it. */
    check: ({ from, to }: Ends, data: Buffer) =>
      void this.ctx.views.check(this.views.resolve(from, data), this.views.resolve(to, data)),
    copy: (args: Args<Ends & Omit<CopyOptions, 'notify'> & { notify?: Span }>, data: Buffer) =>
      this.stoppable(args, ({ cancellation, timeout }) => {
        const { from, to, notify, transport, zeroCopy, verify } = args;
        const options = { notify: notify && bytesOf(data, notify), cancellation, timeout, transport, zeroCopy, verify };
        return this.node.copy(this.views.resolve(from, data), this.views.resolve(to, data), options);
      }),
    cancel: ({ copy }: { copy: number }) => this.running.cancel(copy),
  };

  run(request: Call<{ op: string }>, data: Buffer): unknown {
    const { op } = request;
    if (this.ended && !CLEANUP.has(op)) refuseClosed();
    if (Object.hasOwn(this.handlers, op))
      return this.handlers[op as keyof Requests['handlers']](request as never, data);
    const unknown = new FarbufError('PROTOCOL', `this node has no operation "${op}"`, { fix: 'Upgrade farbuf' });
    return this.stoppable(request, (options) => this.ctx.runOperation(op, request, options) ?? Promise.reject(unknown));
  }

  /** The client has no further use for a view. */
  forget(id: number): void {
    this.views.forget(id);
    this.drafts.get(id)?.discard().catch(ignore);
    this.drafts.delete(id);
  }

  /** Stops the client's copies and releases what it holds. `gone` means that its mappings have ended too. */
  async end(gone = false): Promise<void> {
    this.ended = true;
    const cancelling = this.running.cancelAll();
    for (const id of this.drafts.keys()) this.forget(id);
    const results = await Promise.allSettled([
      cancelling,
      ...this.shares.revokeAll(),
      ...[...this.regions.keys()].map((id) => this.free(id, !gone)),
    ]);
    for (const result of results) if (result.status === 'rejected') throw result.reason;
  }

  /** Runs a request that `cancel`, its timeout and the client's end can stop. */
  private stoppable<T>({ id, timeout }: Call<unknown>, work: (options: StopOptions) => Promise<T>): Promise<T> {
    return this.running.run(id, (cancellation) => work({ cancellation, timeout }));
  }

  private async keep(id: number, region: Region, borrowed = false) {
    if (this.ended) return region.free().then(refuseClosed);
    if (this.regions.has(id)) return region.free().then(refuseUsedId);
    const kept = new RegionLoan(region, borrowed);
    this.regions.set(id, kept);
    this.views.set(id, region);
    return kept.facts;
  }

  private region(id: number): RegionLoan {
    const region = this.regions.get(id);
    if (!region) throw new FarbufError('STALE', 'the region was freed');
    return region;
  }

  private async adopt({ id, memory, type, size, offset, handle, fd, segments, dmabuf }: Args<Adoption>, data: Buffer) {
    const fds = this.descriptors.take();
    const at = (position: number) => {
      if (fds[position] === undefined)
        throw new FarbufError('PROTOCOL', 'a request names a descriptor that did not arrive');
      return fds[position];
    };
    try {
      const foreign = {
        type,
        size,
        offset,
        handle: handle && bytesOf(data, handle),
        fd: fd === undefined ? undefined : at(fd),
        segments: segments?.map((segment) => ({ fd: at(segment.fd), size: segment.size })),
        dmabuf: dmabuf && { fd: at(dmabuf.fd), offset: dmabuf.offset },
      };
      return await this.keep(id, await this.node.adopt(foreign, { memory }));
    } finally {
      closeAll(fds);
    }
  }

  private async free(id: number, mapped: boolean): Promise<void> {
    const region = this.regions.get(id);
    if (!region) return;
    if (!mapped) region.unmapped();
    if (!region.isMapped) this.regions.delete(id);
    this.views.forget(id);
    this.descriptors.withdraw(id);
    await region.free();
  }

  private describe(id: number, remote: Remote) {
    const { name, peer, access, meta, size, memory, parts } = remote;
    this.views.set(id, remote);
    return { name, peer, access, meta, size, memory, parts: parts.map((part) => part.size) };
  }
}
