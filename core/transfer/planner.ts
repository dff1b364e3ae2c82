import type { Settings } from '../config/settings.js';
import { FD_HANDLE, MISSING_TRANSPORT, TRANSPORT, type Logger } from '../contracts/plugin.js';
import type { MissingTransport, Refusal, Route, Transport } from '../contracts/transport.js';
import type { Cancellation } from '../cancellation.js';
import { FarbufError, messageOf } from '../errors.js';
import { Events } from '../events.js';
import { IDENTITY, inject, injectAll, LOGGER, perNode, SETTINGS } from '../injection.js';
import { getOrAdd } from '../maps.js';
import { SIZES } from '../native/bindings.js';
import { BOOT_ID_FILE, type Identity } from '../peers/identity.js';
import { Links, type OpenLink } from '../peers/links.js';
import type { MemoryFacts } from '../peers/calls.js';
import type { Session } from '../peers/session.js';
import { linkCosts } from './costs.js';
import { judge, type Validity } from './judging.js';
import { FAILED, type Path, type PathOptions, type Rejection } from './receipt.js';

const RETRY_FAILED_PATH_MS = 30_000;

export interface PathRequest extends PathOptions {
  readonly session: Session;
  readonly op: 'read' | 'write';
  readonly source: MemoryFacts;
  /** The types of IPC handle with which another process can map the source. */
  readonly handles: readonly string[];
  readonly destination: MemoryFacts;
  readonly bytes: number;
  readonly pieces: number;
  /** Transports that were already tried for these views, and would have needed staging. */
  readonly wouldStage?: readonly string[];
  /** An extra filter on transports, for requests that are not plain copies. */
  readonly only?: (transport: Transport) => Refusal | undefined;
}

export interface Plan extends Readonly<Validity> {
  readonly link: OpenLink;
  readonly path: Path;
}

/** A transport that at least one of the two nodes has. `refusal` is set if they can never use it with each other. */
type Candidate = { name: string; transport: Transport; refusal?: undefined } | { name: string; refusal: Refusal };

/** A transport's failure. Its `reason` appears in receipts. `at` is when it failed, from `performance.now()`. */
type Failure = Refusal & { at: number };

interface PeerPlans {
  readonly candidates: readonly Candidate[];
  /** Keyed by the transport's name if its link failed to open, or by `copyFailureKey` if a copy failed on it. */
  readonly failures: Map<string, Failure>;
}

/**
 * Picks the fastest usable link for a copy, and records why each faster transport was rejected. It considers the copy's
 * options, recent failures, measured link speeds, and each transport's capabilities and hooks (`refuse`, `unsuited`).
 */
@perNode()
export class Planner {
  private readonly plans = new WeakMap<Session, PeerPlans>();

  constructor(
    @injectAll(TRANSPORT.name) private readonly transports: Transport[],
    @injectAll(MISSING_TRANSPORT.name, { isOptional: true }) private readonly missing: MissingTransport[],
    @inject(Links) private readonly links: Links,
    @inject(Events) private readonly events: Events,
    @inject(SETTINGS) private readonly settings: Settings,
    @inject(IDENTITY) private readonly identity: Identity,
    @inject(LOGGER) private readonly log: Logger,
  ) {}

  /**
   * Plans a copy. It skips links that recently failed to open or were measured to be slow. If no other link fits, it
   * plans again with `lastResort`, which allows those links.
   */
  async plan(request: PathRequest, cancellation: Cancellation, lastResort = false): Promise<Plan> {
    const { session, source, destination } = request;
    const { candidates, failures } = this.plansFor(session);
    let passedOver = false;
    const rejected: Rejection[] = [];
    const validity: Validity = { sizes: SIZES.any, lifeMs: Infinity };
    for (const candidate of candidates) {
      const { name } = candidate;
      const forced = request.transport === name;
      let refusal = candidate.refusal ?? this.refuseCopy(candidate.transport, request, validity);
      // If the caller asked for this transport by name, try it even if it failed recently.
      if (!refusal && !forced && failures.size > 0) {
        const openFailure = lastResort ? undefined : recent(failures.get(name));
        passedOver ||= openFailure !== undefined;
        refusal = openFailure ?? recent(failures.get(copyFailureKey(request, name)));
      }
      if (!refusal && request.transport !== undefined && !forced) {
        refusal = { reason: `the copy asked for ${request.transport}`, fix: 'Leave out the transport option' };
      }
      if (!refusal && !candidate.refusal) {
        const outranked = () => (forced || lastResort ? undefined : this.outranked(session, name));
        const link = outranked()
          ? undefined
          : (this.links.current(session, name) ?? (await this.open(request, candidate.transport, cancellation)));
        refusal = outranked(); // ask again, since a link's rate is measured when it opens
        passedOver ||= refusal !== undefined;
        if (link && !refusal) {
          const costs = linkCosts(link, source, destination);
          const path = { transport: name, ...costs, codec: null, encrypted: this.encrypts(name), rejected };
          const stages = costs.hostCopies > 0 || request.wouldStage?.includes(name);
          if (!(request.zeroCopy && stages)) return { link, path, ...validity };
          refusal = { reason: 'it would put the bytes down in a host buffer', fix: 'Leave out zeroCopy' };
        }
        refusal ??= failures.get(name); // the link has just failed to open
      }
      const { reason, fix, at } = refusal as Refusal & Partial<Failure>;
      if (at !== undefined) validity.lifeMs = Math.min(validity.lifeMs, at + RETRY_FAILED_PATH_MS - performance.now());
      if (forced)
        throw new FarbufError('NO_PATH', `${name} cannot be used: ${reason}`, { peer: session.peer.name, fix });
      rejected.push({ transport: name, reason, fix });
    }
    if (passedOver && !lastResort) return this.plan(request, cancellation, true);
    throw this.noPath(request, rejected);
  }

  /**
   * Whether `transport` encrypts, in which case a copy's checksums and notification must also use an encrypted link. An
   * unknown transport is assumed to encrypt.
   */
  encrypts(transport: string | undefined): boolean {
    if (transport === undefined || transport === 'local') return false;
    const known = this.transports.find(({ name }) => name === transport);
    return !known || known.capabilities.encrypted === true;
  }

  /** Records a failure under `key`, so that later plans skip the transport for a while. Logs once for each key. */
  reportFailure(request: PathRequest, transport: string, error: unknown, key = copyFailureKey(request, transport)) {
    const { failures } = this.plansFor(request.session);
    const fix =
      (error instanceof FarbufError && error.fix) || `Run "farbuf doctor far://${request.session.peer.authority}"`;
    if (!failures.has(key))
      this.log.warn(`${transport} to ${request.session.peer.name} failed: ${messageOf(error)}. ${fix}`, {
        event: 'fallback',
        transport,
        peer: request.session.peer.name,
      });
    failures.set(key, { reason: FAILED + messageOf(error), fix, at: performance.now() });
    this.events.emit('pathsChanged', request.session);
  }

  private async open(
    request: PathRequest,
    transport: Transport,
    cancellation: Cancellation,
  ): Promise<OpenLink | undefined> {
    const { op, source, destination } = request;
    const [ours, theirs] = op === 'write' ? [source.name, destination.name] : [destination.name, source.name];
    try {
      return await cancellation.race(this.links.open(request.session, transport, { ours, theirs }));
    } catch (error) {
      cancellation.check();
      if (request.session.lost) throw request.session.lost;
      this.reportFailure(request, transport.name, error, transport.name);
      return undefined;
    }
  }

  /** Refuses a link if its measured speed is below the nominal speed of a usable, lower-ranked transport. */
  private outranked(session: Session, transport: string): Refusal | undefined {
    const limit = this.links.limitOf(session, transport);
    if (!limit) return undefined;
    const { candidates } = this.plansFor(session);
    const later = candidates.slice(candidates.findIndex(({ name }) => name === transport) + 1);
    const isFaster = (it: Candidate) => !it.refusal && it.transport.capabilities.bytesPerSecond > limit.bytesPerSecond;
    return later.some(isFaster) ? limit : undefined;
  }

  private plansFor(session: Session): PeerPlans {
    return getOrAdd(this.plans, session, () => ({ candidates: this.candidatesFor(session), failures: new Map() }));
  }

  private candidatesFor(session: Session): Candidate[] {
    const ours = this.transports.map(({ name, capabilities: { bytesPerSecond } }) => ({ name, bytesPerSecond }));
    const ranked = [...ours, ...session.peer.transports].sort((a, b) => b.bytesPerSecond - a.bytesPerSecond);
    return [...new Set(ranked.map(({ name }) => name))].map((name) => {
      const transport = this.transports.find((it) => it.name === name);
      if (!transport) return { name, refusal: lacking('this node', name, this.missing) };
      const refusal = this.refusePair(transport, session);
      return refusal ? { name, refusal } : { name, transport };
    });
  }

  private refusePair({ name, capabilities }: Transport, { peer, sameHost }: Session): Refusal | undefined {
    if (!peer.transports.some((theirs) => theirs.name === name)) return lacking(peer.name, name, peer.missing);
    if (capabilities.scope === 'network') {
      if (capabilities.encrypted || !(this.settings.encrypt || peer.encrypt)) return undefined;
      return {
        reason: 'it does not encrypt the payload',
        fix: 'Set encrypt to false at both ends, if the network is trusted',
      };
    }
    const blind = this.identity.hostUnknown ? 'this node' : peer.hostUnknown && peer.name;
    if (!sameHost && blind)
      return {
        reason: `farbuf cannot tell whether the peer is on this machine, because ${blind} cannot read ${BOOT_ID_FILE}`,
        fix: 'Mount /proc for that process',
      };
    if (!sameHost) return { reason: 'the peer is on another machine', fix: 'Run both processes on one machine' };
    if (peer.user === this.identity.user) return undefined;
    return {
      reason: 'the peer runs as another user, and a mapping exposes whole allocations',
      fix: 'Run both processes as one user',
    };
  }

  private refuseCopy(transport: Transport, request: PathRequest, validity: Validity): Refusal | undefined {
    const { maps } = transport.capabilities;
    const { session, op, source, destination, bytes, pieces } = request;
    if (maps && !request.handles.includes(maps)) {
      return maps === (source.cpu ? FD_HANDLE : source.handle)
        ? {
            reason: 'the source was not allocated by its node, so no other process can map it',
            fix: 'Use memory from alloc() as the source',
          }
        : {
            reason: `it cannot map ${source.name} memory`,
            fix: 'It applies only when the source is memory that it maps',
          };
    }
    const peer = { name: session.peer.name, sameHost: session.sameHost };
    const chosen = request.transport === transport.name || request.only;
    const unfit = request.only?.(transport);
    if (unfit || !(transport.refuse ?? transport.unsuited)) return unfit;
    const ask = (copy: Route) => transport.refuse?.(copy) ?? (chosen ? undefined : transport.unsuited?.(copy));
    return judge(ask, { peer, op, source, destination, bytes, pieces }, validity);
  }

  private noPath({ session, transport }: PathRequest, rejected: Rejection[]): FarbufError {
    const peer = session.peer.name;
    if (transport !== undefined) {
      if (this.missing.some(({ name }) => name === transport)) {
        const { reason, fix } = lacking('this node', transport, this.missing);
        return new FarbufError('NO_PATH', `${transport} cannot be used: ${reason}`, { peer, fix });
      }
      const fix = `Choose one of ${rejected.map((it) => it.transport).join(', ')}`;
      return new FarbufError('NO_PATH', `neither end has a transport "${transport}"`, { peer, fix });
    }
    const reasons = rejected.map((it) => `${it.transport}: ${it.reason}`).join('; ');
    return new FarbufError('NO_PATH', `no path can be used (${reasons})`, { peer, fix: rejected[0]?.fix });
  }
}

function recent(failure: Failure | undefined): Failure | undefined {
  return failure && performance.now() - failure.at < RETRY_FAILED_PATH_MS ? failure : undefined;
}

/** A failed copy rules out its transport only for the same direction and the same two kinds of memory. */
function copyFailureKey({ op, source, destination }: PathRequest, transport: string): string {
  return `${transport} ${op} ${source.name} ${destination.name}`;
}

function lacking(where: string, transport: string, missing: readonly MissingTransport[] = []): Refusal {
  const known = missing.find(({ name }) => name === transport);
  if (known) return { reason: `${where} does not have it (${known.reason})`, fix: known.fix };
  return { reason: `${where} does not have it`, fix: `"farbuf plugin list" on ${where} says why` };
}
