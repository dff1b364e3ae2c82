import {
  ADDRESS_HANDLE,
  allSettledOrThrow,
  concat,
  FarbufError,
  ignore,
  RegionLoan,
  ServedCalls,
  type CopyOptions,
  type CreateOptions,
  type Draft,
  type ForeignMemory,
  type Region,
  type Remote,
  type ServiceContext,
  type ShareOptions,
  type StopOptions,
  type View,
} from '../../core/index.js';
import { adoptArrays, freeAll, refuseAddress, type ArraySpec } from './arrays.js';
import { closeAll, type DescriptorSocket } from './descriptors.js';
import type { FarbufNode } from '../node.js';
import { ClientFollowers, namedTensors, type TensorSpecs } from './following.js';
import { inquiries } from './inquiries.js';
import type { FollowOptions } from '../versions/follower.js';
import { ClientShares } from './shares.js';
import { ViewTable, type Pages, type ViewSpec } from './views.js';
import { bytesOf, type Span } from './wire.js';

/** The operations that a client may still request after `close`. */
const CLEANUP = new Set(['ping', 'close', 'cancel', 'free', 'revoke', 'discard', 'unfollow']);

type Args<T> = T & { readonly id: number; readonly arrays?: readonly ArraySpec[] };
type Call<T> = Args<T> & { readonly timeout?: number };
type Batch = { start: number; count: number };
type Ends = { from: ViewSpec; to: ViewSpec };
type Url = { url: string };
type Creation = Url & CreateOptions & { size: number | string };
type UpdateIds = { follower: number; update: number };

/** The arguments of `adopt`. Each `fd` is an index into the descriptors that the client has sent with `put`. */
interface Adoption extends Omit<ForeignMemory, 'handle' | 'address'> {
  memory: string;
  handle?: Span;
  address?: number;
  /** Set for a strided array: the client's view is then only these pages of the adopted memory. */
  rows?: Pages;
}

function refuseUsedId(): never {
  throw new FarbufError('PROTOCOL', "the request's id already names something");
}

function refuseClosed(): never {
  throw new FarbufError('CLOSED', 'the node was closed', { fenced: true });
}

/** Runs one client's requests. Its regions, shares and views are each keyed by the id of the request that made them. */
export class Requests {
  readonly views: ViewTable;
  readonly shares: ClientShares;
  private readonly regions = new Map<number, RegionLoan>();
  private readonly drafts = new Map<number, Draft>();
  private readonly followers = new ClientFollowers();
  private readonly running = new ServedCalls();
  private readonly node: FarbufNode;
  private ended = false;

  constructor(
    private readonly ctx: ServiceContext,
    private readonly descriptors: DescriptorSocket,
    private readonly sameProcess: boolean,
    send: (event: object) => void,
  ) {
    this.views = new ViewTable(sameProcess ? ctx.views.openDirectCopies() : undefined);
    this.shares = new ClientShares(send);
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
    export: async ({ region }: { region: number }) => {
      const { type, handle, fd, segments, address, offset = 0 } = await this.region(region).export(this.sameProcess);
      const fds = segments?.map((segment) => segment.fd) ?? (fd === undefined ? [] : [fd]);
      if (this.ended) refuseClosed();
      if (this.regions.has(region)) this.descriptors.offer(fds, region);
      return {
        type,
        offset,
        address: address === undefined ? undefined : Number(address),
        handle: handle && Buffer.from(handle).toString('hex'),
        descriptors: fds.length,
        sizes: segments?.map(({ size }) => size),
      };
    },
    free: ({ region, mapped }: { region: number; mapped: boolean }) => this.free(region, mapped),

    share: (args: Args<ShareOptions & { view: ViewSpec }>, data: Buffer) => this.share(args, data),
    revoke: ({ share }: { share: number }) => this.shares.revoke(share),

    /** Validates a whole copy without running it, for a client that will split it into several `copy` requests. */
    check: (args: Args<Ends>, data: Buffer) =>
      this.withArrays(args, data, async () => {
        this.ctx.views.check(this.views.resolve(args.from, data), this.views.resolve(args.to, data));
      }),
    copy: (args: Args<Ends & Omit<CopyOptions, 'notify'> & { notify?: Span }>, data: Buffer) =>
      this.withArrays(args, data, ({ cancellation, timeout }) => {
        const { from, to, notify, transport, zeroCopy, verify, compress } = args;
        const message = notify && bytesOf(data, notify);
        const options = { notify: message, cancellation, timeout, transport, zeroCopy, verify, compress };
        return this.node.copy(this.views.resolve(from, data), this.views.resolve(to, data), options);
      }),
    follow: (
      { id, url, tensors, ...options }: Args<FollowOptions & { url: string; tensors?: TensorSpecs }>,
      data: Buffer,
    ) => {
      const named = tensors && namedTensors(tensors, (spec) => this.views.resolve(spec, data));
      this.followers.add(id, this.node.follow(url, named, options));
      return {};
    },
    unfollow: ({ follower }: { follower: number }) => this.followers.close(follower),

    cancel: ({ copy }: { copy: number }) => this.running.cancel(copy),
  };

  /** The operations that `run` wraps in `stoppable`. */
  private readonly stoppableHandlers = {
    map: async ({ id, url }: Args<Url>, stop: StopOptions) => this.keep(id, await this.node.map(url, stop), true),
    lookup: async ({ id, url }: Args<Url>, stop: StopOptions) => this.describe(id, await this.node.lookup(url, stop)),
    release: ({ remote }: { remote: number }, stop: StopOptions) => (this.views.get(remote) as Remote).release(stop),
    renew: ({ remote }: { remote: number }, stop: StopOptions) => (this.views.get(remote) as Remote).renew(stop),
    tensors: async ({ id, url }: Args<Url>, stop: StopOptions) => {
      const set = await this.node.tensors(url, stop);
      this.views.tensors.set(id, set);
      return [...set].map(({ name, dtype, shape, size, memory }) => ({ name, dtype, shape, size, memory }));
    },
    create: async ({ id, url, size, memory, meta, inPlace }: Args<Creation>, stop: StopOptions) => {
      const draft = await this.node.create(url, size, { memory, meta, inPlace, ...stop });
      this.drafts.set(id, draft);
      if (!this.ended) return this.describe(id, draft);
      this.forget(id);
      return refuseClosed();
    },
    commit: async ({ draft }: { draft: number }, stop: StopOptions) => {
      await (this.views.get(draft) as Draft).commit(stop);
      this.drafts.delete(draft);
    },
    discard: async ({ draft }: { draft: number }, stop: StopOptions) => {
      await this.drafts.get(draft)?.discard(stop);
      this.drafts.delete(draft);
    },
    notify: ({ peer }: { peer: string }, stop: StopOptions, data: Buffer) => this.node.notify(peer, data, stop),

    next: ({ id, follower, wait }: Args<{ follower: number; wait?: number }>, stop: StopOptions) =>
      this.followers.next(follower, id, { ...stop, timeout: wait }),
    apply: (ids: UpdateIds, stop: StopOptions) => this.followers.update(ids).apply(stop),
    readUpdate: (args: UpdateIds & { name: string; to: ViewSpec }, stop: StopOptions, data: Buffer) =>
      this.followers.update(args).read(args.name, concat(this.views.resolve(args.to, data)), stop),
  };

  run(request: Call<{ op: string }>, data: Buffer): unknown {
    const { op } = request;
    if (this.ended && !CLEANUP.has(op)) refuseClosed();
    if (Object.hasOwn(this.handlers, op))
      return this.handlers[op as keyof Requests['handlers']](request as never, data);
    if (Object.hasOwn(this.stoppableHandlers, op)) {
      const handler = this.stoppableHandlers[op as keyof Requests['stoppableHandlers']];
      return this.stoppable<unknown>(request, (stop) => handler(request as never, stop, data));
    }
    const unknown = new FarbufError('PROTOCOL', `this node has no operation "${op}"`, { fix: 'Upgrade farbuf' });
    return this.withArrays(request, data, async (options) => {
      const known = inquiries(this.node, (spec) => this.views.resolve(spec, data), options);
      if (Object.hasOwn(known, op)) return known[op as keyof typeof known](request as never);
      return this.ctx.runOperation(op, request, options) ?? Promise.reject(unknown);
    });
  }

  /** Drops a view that the client no longer needs. If the view is an uncommitted draft, discards it. */
  forget(id: number): void {
    this.views.forget(id);
    this.drafts.get(id)?.discard().catch(ignore);
    this.drafts.delete(id);
  }

  /**
   * Cancels the client's requests and frees its resources. Pass `gone` if the client has disconnected, and so no longer
   * has any memory mapped.
   */
  async end(gone = false): Promise<void> {
    this.ended = true;
    this.views.direct?.close();
    const cancelling = this.running.cancelAll();
    for (const id of this.drafts.keys()) this.forget(id);
    await allSettledOrThrow([
      cancelling,
      ...this.shares.revokeAll(),
      ...this.followers.closeAll(),
      ...[...this.regions].map(([id, { isInPlace }]) => this.free(id, !gone || isInPlace)),
    ]);
  }

  /** Runs a request so that it stops on a `cancel` request, on its timeout, or when the client closes. */
  private stoppable<T>({ id, timeout }: Call<unknown>, work: (options: StopOptions) => Promise<T>): Promise<T> {
    return this.running.run(id, (cancellation) => work({ cancellation, timeout }));
  }

  /** Like `stoppable`, but also adopts the request's `arrays` as regions, and frees them when the request ends. */
  private withArrays<T>(args: Call<unknown>, data: Buffer, work: (options: StopOptions) => Promise<T>): Promise<T> {
    if (!args.arrays) return this.stoppable(args, work);
    return this.stoppable(args, async (options) => {
      const regions = await this.adoptArrays(args, data);
      try {
        return await work(options);
      } finally {
        await freeAll(regions);
      }
    });
  }

  private async adoptArrays({ arrays = [] }: Args<unknown>, data: Buffer): Promise<Region[]> {
    if (!this.sameProcess) refuseAddress();
    const regions = await adoptArrays(this.node, arrays);
    this.views.arraysByFrame.set(data, regions);
    return regions;
  }

  private async share(args: Args<ShareOptions & { view: ViewSpec; events?: boolean }>, data: Buffer) {
    const { id, view, name, access, ttl, meta, events } = args;
    const regions = args.arrays && (await this.adoptArrays(args, data));
    const freeArrays = regions && (() => freeAll(regions));
    try {
      const share = await this.node.share(this.views.resolve(view, data), { name, access, ttl, meta });
      if (this.ended) await share.revoke().then(refuseClosed);
      if (this.shares.has(id)) await share.revoke().then(refuseUsedId);
      this.shares.add(id, share, { events, freeArrays });
      return share;
    } catch (error) {
      await freeArrays?.();
      throw error;
    }
  }

  private async keep(id: number, region: Region, borrowed = false, view: View = region) {
    if (this.ended) return region.free().then(refuseClosed);
    if (this.regions.has(id)) return region.free().then(refuseUsedId);
    const kept = new RegionLoan(region, borrowed);
    this.regions.set(id, kept);
    this.views.set(id, view);
    return { ...kept.facts, size: view.size };
  }

  private region(id: number): RegionLoan {
    const region = this.regions.get(id);
    if (!region) throw new FarbufError('STALE', 'the region was freed');
    return region;
  }

  private async adopt(args: Args<Adoption>, data: Buffer) {
    const { id, memory, type, size, offset, handle, fd, segments, dmabuf, address, readOnly, unmappable, rows } = args;
    const fds = this.descriptors.take();
    const at = (position: number) => {
      if (fds[position] === undefined)
        throw new FarbufError('PROTOCOL', 'a request names a descriptor that did not arrive');
      return fds[position];
    };
    try {
      if ((type === ADDRESS_HANDLE || address !== undefined) && !this.sameProcess) refuseAddress();
      const foreign = {
        address: address === undefined ? undefined : BigInt(address),
        readOnly,
        unmappable,
        type,
        size,
        offset,
        handle: handle && bytesOf(data, handle),
        fd: fd === undefined ? undefined : at(fd),
        segments: segments?.map((segment) => ({ fd: at(segment.fd), size: segment.size })),
        dmabuf: dmabuf && { fd: at(dmabuf.fd), offset: dmabuf.offset },
      };
      const region = await this.node.adopt(foreign, { memory });
      const keeping = async () => this.keep(id, region, false, rows && this.views.pagesOf(region, rows, data));
      return await keeping().catch((error) => region.free().then(() => Promise.reject(error)));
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
