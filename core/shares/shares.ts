import { randomBytes } from 'node:crypto';
import type { Json, Logger } from '../contracts/plugin.js';
import { FarbufError, messageOf } from '../errors.js';
import { Events } from '../events.js';
import { inject, LOGGER, perNode } from '../injection.js';
import { LIMITS } from '../limits.js';
import { commonHandles } from '../memory/block.js';
import { ActiveUses } from '../memory/active-uses.js';
import { Memories } from '../memory/memories.js';
import { concat, flatten, type View, type ViewLike } from '../memory/view.js';
import { Engine, fenceFailure } from '../native/engine.js';
import type { ShareFacts } from '../peers/calls.js';
import { Peers } from '../peers/peers.js';
import { checkName } from '../peers/url.js';
import { allSettledOrThrow, ignore } from '../waiting.js';
import { copyMeta } from './meta.js';

/** How many expired leases are remembered, so that errors can say "expired". The engine remembers the same number. */
const REMEMBERED_LEASES = 4096;
const EXPIRED = 'the lease has expired';

export interface ShareOptions {
  /** The share's name. An unnamed share is not listed, and its URL cannot be guessed. */
  name?: string;
  /** `read` by default. `write` allows both reading and writing. */
  access?: 'read' | 'write';
  /** Makes the share a lease, which ends after this many milliseconds, or when its reader releases it. */
  ttl?: number;
  meta?: Json;
}

export interface Share {
  readonly name: string;
  /** The URL that a peer passes to `lookup`. */
  readonly url: string;
  readonly size: number;
  readonly access: 'read' | 'write';
  /** Ends the share. Once this resolves, no peer can read or write its memory. */
  revoke(): Promise<void>;
}

export interface ShareEnded {
  readonly url: string;
  readonly name: string;
  readonly reason: 'released' | 'expired';
}

/** @internal */
export interface LocalShare {
  readonly facts: ShareFacts;
  readonly view: View;
  readonly uses: ActiveUses;
  readonly listed: boolean;
  revoke(): Promise<void>;
}

/** @internal The registry of this node's shares, by id and by name. */
@perNode()
export class Shares {
  private readonly byId = new Map<string, LocalShare>();
  private readonly byName = new Map<string, LocalShare>();
  /** The names of the latest expired leases, by id. */
  private readonly expired = new Map<string, string>();

  constructor(
    @inject(Engine) private readonly engine: Engine,
    @inject(Memories) private readonly memories: Memories,
    @inject(Peers) private readonly peers: Peers,
    @inject(Events) private readonly events: Events,
    @inject(LOGGER) private readonly log: Logger,
  ) {}

  share(views: ViewLike, options: ShareOptions): Share {
    if (options.name !== undefined && this.byName.has(options.name)) {
      throw new FarbufError('EXISTS', `"${options.name}" is already shared`, {
        fix: 'Revoke that share first, or choose another name',
      });
    }
    const local = this.offer(views, options, false, () => this.events.emit('shareFenced', share));
    const { name, size, access } = local.facts;
    const share = { name, size, access, url: this.urlOf(name), revoke: local.revoke };
    this.publish(local);
    return share;
  }

  /** Makes a share that peers can use by id. They cannot look it up by name until `publish` is called. */
  offer(
    views: ViewLike,
    { name, access = 'read', ttl, meta }: ShareOptions,
    removable: boolean,
    onFenced?: () => void,
  ): LocalShare {
    const view = concat(views);
    const { place } = view;
    if (!('local' in place)) throw new FarbufError('INVALID', "a peer's memory cannot be shared again");
    this.memories.checkOwn(place.local);
    if (name !== undefined) checkName(name);
    if (access !== 'read' && access !== 'write')
      throw new FarbufError('INVALID', `access must be "read" or "write", not "${String(access)}"`);
    if (ttl !== undefined && !(typeof ttl === 'number' && ttl > 0))
      throw new FarbufError('INVALID', 'ttl must be a positive number of milliseconds');
    if (access === 'write' && view.overlapsItself)
      throw new FarbufError('INVALID', 'the pieces of a writable share overlap');
    if (access === 'write' && place.blocks.some((block) => block.readOnly))
      throw new FarbufError('DENIED', 'the region is read-only');
    if (this.byId.size >= LIMITS.shares) throw new FarbufError('LIMIT', `a node has at most ${LIMITS.shares} shares`);
    for (const block of place.blocks) block.uses.check();

    const random = randomBytes(24).toString('hex');
    const facts: ShareFacts = {
      id: random.slice(0, 16),
      name: name ?? random.slice(16),
      size: view.size,
      memory: view.memory,
      access,
      removable,
      handles: [...commonHandles(place.blocks)],
      parts: Array.isArray(views)
        ? views.map((part: ViewLike) => flatten(part).reduce((sum, { size }) => sum + size, 0))
        : view.layerSizes,
      meta: copyMeta(meta),
      ttl: ttl === undefined ? undefined : Math.min(ttl, Number.MAX_SAFE_INTEGER),
    };
    this.engine.native.share(BigInt(`0x${facts.id}`), view.layout, access === 'write');

    let revoking: Promise<void> | undefined;
    const revoke = () => {
      if (expiry) this.engine.forget(expiry);
      // If the fence fails, the share's regions stay marked as in use, so that their memory is never freed.
      return (revoking ??= this.withdraw(share).then(() => {
        drops.forEach((drop) => drop());
        onFenced?.();
      }));
    };
    const share: LocalShare = { facts, view, uses: new ActiveUses(), listed: name !== undefined, revoke };
    const drops = place.blocks.map((block) => block.uses.add(revoke));
    const [expiry, expired] = ttl === undefined ? [] : this.engine.expect();
    if (ttl && expiry) this.engine.native.lease(BigInt(`0x${facts.id}`), ttl, expiry);
    expired
      ?.then(() => this.end(share, 'expired'))
      .catch((error) => this.log.error(`an expired share was not fenced: ${messageOf(error)}`));
    this.byId.set(facts.id, share);
    return share;
  }

  /** Ends a lease at its reader's request, and resolves once the lease is fenced. */
  async release(id: string): Promise<void> {
    const share = this.byId.get(id);
    if (share) await this.end(requireLease(share), 'released');
  }

  renew(id: string): void {
    requireLease(this.withId(id));
    if (!this.engine.native.renew(BigInt(`0x${id}`))) throw new FarbufError('STALE', EXPIRED);
  }

  publish(share: LocalShare): void {
    this.byName.set(share.facts.name, share);
  }

  listed(): LocalShare[] {
    return [...this.byName.values()].filter(({ listed }) => listed);
  }

  named(name: string): LocalShare | undefined {
    return this.byName.get(name);
  }

  require(name: string): LocalShare {
    const found = this.byName.get(name);
    if (found) return found;
    if ([...this.expired.values()].includes(name))
      throw new FarbufError('NOT_FOUND', `the lease "${name}" has expired`, {
        fix: 'Share it again, with a longer ttl',
      });
    throw new FarbufError('NOT_FOUND', `nothing is shared as "${name}"`, { fix: '"farbuf ls" shows what is' });
  }

  withId(id: string): LocalShare {
    const found = this.byId.get(id);
    if (!found) throw new FarbufError('STALE', this.whyEnded(id));
    return found;
  }

  private urlOf(name: string): string {
    return `far://${this.peers.authority}/${name}`;
  }

  /** Ends a lease. Does nothing if it has already ended, so that `shareEnded` is emitted only once. */
  private async end({ facts: { id, name }, revoke }: LocalShare, reason: ShareEnded['reason']): Promise<void> {
    if (!this.byId.has(id)) return;
    if (reason === 'expired') this.expired.set(id, name);
    if (this.expired.size > REMEMBERED_LEASES) this.expired.delete(this.expired.keys().next().value as string);
    await revoke();
    this.events.emit('shareEnded', { url: this.urlOf(name), name, reason });
  }

  private whyEnded(id: string): string {
    return this.expired.has(id) ? EXPIRED : 'the share was revoked';
  }

  private withdraw(share: LocalShare): Promise<void> {
    const { id, name } = share.facts;
    this.byId.delete(id);
    if (this.byName.get(name) === share) this.byName.delete(name);
    const [ticket, fenced] = this.engine.expect();
    this.engine.native.revoke(BigInt(`0x${id}`), ticket);
    const quiet = allSettledOrThrow([fenced, share.uses.releaseAll(this.whyEnded(id))]);
    return this.engine.fenced(quiet.then(ignore, (error) => Promise.reject(fenceFailure(error))));
  }
}

function requireLease(share: LocalShare): LocalShare {
  if (share.facts.ttl === undefined) throw new FarbufError('DENIED', 'only its owner can end a share that has no ttl');
  return share;
}
