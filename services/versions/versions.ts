import {
  Cancellation,
  FarbufError,
  getOrAdd,
  parseShareUrl,
  View,
  type Service,
  type ServiceContext,
  type StopOptions,
} from '../../core/index.js';
import { VERSION_CALLS } from './calls.js';
import { Follower, type Following, type FollowOptions } from './follower.js';
import { SnapshotMemory, type MemoryOptions } from './memory.js';
import { Publication } from './publication.js';
import { Relaying } from './relaying.js';
import { describe, type Described, type NamedTensors } from './tensors.js';

export interface Version {
  /** The version's number. It starts again from 1 when the publisher restarts. */
  readonly number: number;
  /** The URL to pass to `follow`. It is the same for all versions of a name. */
  readonly url: string;
}

export type PublishOptions = StopOptions & MemoryOptions;

/** A follower's long poll returns after at most this long, so that it notices a draining or lost publisher. */
const LONGEST_WAIT_MS = 5000;

export const versions: Service<Versions> = { name: 'versions', setup: (ctx) => new Versions(ctx) };

/** Implements `publish` and `follow`: versioned sets of tensors, updated by sending only the values that changed. */
class Versions {
  private readonly publications = new Map<string, Publication>();
  private readonly creating = new Map<string, Promise<Publication>>();
  private readonly following: Following;

  constructor(private readonly ctx: ServiceContext) {
    this.following = { ctx, memory: new SnapshotMemory(ctx), relaying: new Relaying(ctx) };
    ctx.on('shareFenced', (share) => this.publications.forEach((it) => it.leaseEnded(share)));
    ctx.handle(VERSION_CALLS.nextVersion, async ({ name, after, knownRun, waitMs }, _, call) => {
      const publication = this.named(name);
      call.keepAlive(LONGEST_WAIT_MS);
      const news = await publication.newerThan(after, Math.min(waitMs, LONGEST_WAIT_MS), call);
      return news ? { ...news, entries: knownRun === news.run ? undefined : [...publication.entries] } : null;
    });
    ctx.handle(VERSION_CALLS.fetchVersion, (args, caller, call) => {
      const publication = this.named(args.name);
      if (publication.run !== args.run) throw new FarbufError('STALE', 'the publisher has restarted');
      // Keep the call from timing out: a request for a new set of tensor slices waits for any deltas in progress.
      if (args.slices) call.keepAlive(Infinity);
      return publication.stepsFor(args, caller);
    });
  }

  async publish(name: string, tensors: NamedTensors | View, { memory, ...options }: PublishOptions): Promise<Version> {
    const [url, described] = [`${this.ctx.node.url}/${name}`, tensors instanceof View ? [] : describe(tensors)];
    if (typeof name !== 'string') throw new FarbufError('INVALID', 'a name must be text');
    parseShareUrl(url);
    if (described.some(({ offsets }) => offsets))
      throw new FarbufError('INVALID', "only a follower's tensors have offsets");
    if (tensors instanceof View && !this.publications.has(name))
      throw new FarbufError('INVALID', 'the first version must be one or more tensors, by name');
    const add = async (cancellation: Cancellation) => {
      const publication =
        this.publications.get(name) ?? (await cancellation.race(this.create(name, described, memory)));
      if (memory !== undefined && memory !== publication.memory)
        throw new FarbufError(
          'INVALID',
          `the snapshots of "${name}" are in ${publication.memory} memory, and stay there`,
        );
      return publication.add(tensors instanceof View ? tensors : described, cancellation);
    };
    return { number: await Cancellation.during(options, add), url };
  }

  follow(url: string, tensors: NamedTensors | undefined, options: FollowOptions): Follower {
    const described = tensors === undefined ? [] : describe(tensors);
    const destinations = described.map(({ view }) => view);
    this.ctx.views.check([], destinations);
    return new Follower(this.following, url, described, options);
  }

  private create(name: string, tensors: Described[], memory?: string): Promise<Publication> {
    const make = async () => {
      const publication = await Publication.create(this.ctx, this.following.memory, tensors, { memory });
      this.publications.set(name, publication);
      return publication;
    };
    return getOrAdd(this.creating, name, () => make().finally(() => this.creating.delete(name)));
  }

  private named(name: string): Publication {
    const found = this.publications.get(name);
    if (!found) throw new FarbufError('NOT_FOUND', `nothing is published as "${name}"`);
    return found;
  }
}
