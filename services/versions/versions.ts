import {
  Cancellation,
  FarbufError,
  parseShareUrl,
  type Service,
  type ServiceContext,
  type StopOptions,
} from '../../core/index.js';
import { VERSION_CALLS } from './calls.js';
import { Follower, type FollowOptions } from './follower.js';
import { Publication } from './publication.js';
import { describe, type NamedTensors } from './tensors.js';

export interface Version {
  /** Counts from 1 for each run of the publisher. */
  readonly number: number;
  /** What followers follow. It is the same for all versions. */
  readonly url: string;
}

/** A follower asks again after this long, so that a drain or a lost peer is noticed. */
const LONGEST_WAIT_MS = 5000;

export const versions: Service<Versions> = { name: 'versions', setup: (ctx) => new Versions(ctx) };

/** Named sets of tensors that are replaced as a whole, by sending only the values that changed. */
class Versions {
  private readonly publications = new Map<string, Publication>();

  constructor(private readonly ctx: ServiceContext) {
    ctx.on('shareFenced', (share) => this.publications.forEach((it) => it.leaseEnded(share)));
    ctx.handle(VERSION_CALLS.nextVersion, async ({ name, after, knownRun, waitMs }, _, call) => {
      const publication = this.named(name);
      call.keepAlive(LONGEST_WAIT_MS);
      const news = await publication.newerThan(after, Math.min(waitMs, LONGEST_WAIT_MS), call);
      return news ? { ...news, entries: knownRun === news.run ? undefined : [...publication.entries] } : null;
    });
    ctx.handle(VERSION_CALLS.fetchVersion, ({ name, run, digest }) => {
      if (this.named(name).run !== run) throw new FarbufError('STALE', 'the publisher has restarted');
      return this.named(name).stepsFrom(digest);
    });
  }

  async publish(name: string, tensors: NamedTensors, options: StopOptions): Promise<Version> {
    const [url, described] = [`${this.ctx.node.url}/${name}`, describe(tensors)];
    if (typeof name !== 'string') throw new FarbufError('INVALID', 'a name must be text');
    parseShareUrl(url);
    const publication = this.publications.get(name) ?? new Publication(this.ctx, described);
    this.publications.set(name, publication);
    return {
      number: await Cancellation.during(options, (cancellation) => publication.add(described, cancellation)),
      url,
    };
  }

  follow(url: string, tensors: NamedTensors, options: FollowOptions): Follower {
    const described = describe(tensors);
    this.ctx.views.check(
      [],
      described.map(({ view }) => view),
    );
    return new Follower(this.ctx, url, described, options);
  }

  private named(name: string): Publication {
    const found = this.publications.get(name);
    if (!found) throw new FarbufError('NOT_FOUND', `nothing is published as "${name}"`);
    return found;
  }
}
