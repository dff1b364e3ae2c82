import { isLoopback, parseAddress } from '../config/address.js';
import type { Cancellation } from '../cancellation.js';
import { FarbufError } from '../errors.js';
import { LIMITS } from '../limits.js';
import { PeerFinder } from '../peers/finder.js';
import { CALLS, type Args, type Hello, type Result } from '../peers/calls.js';
import { Peers } from '../peers/peers.js';
import type { Session } from '../peers/session.js';
import { inject, perNode } from '../injection.js';
import { authoritiesOf } from '../shares/remote.js';
import { ignore } from '../waiting.js';

type Hop = Args<'forward'>['route'][number];
type Forwarded = NonNullable<Args<'forward'>['call']>;

/** A node that this one can call, directly or through others. */
export class Contact {
  constructor(
    readonly peer: Hello,
    /** Where other nodes may look for it. */
    readonly authorities: string[],
    private readonly first: Session,
    private readonly route: Hop[] = [],
  ) {}

  async call<M extends Forwarded>(call: M, args: Args<M>, cancellation?: Cancellation): Promise<Result<M>> {
    if (this.route.length === 0) return this.first.call(call, args, cancellation);
    const result = CALLS[call].result.safeParse(
      await this.first.call('forward', { route: this.route, call, args }, cancellation),
    );
    if (result.success) return result.data as Result<M>;
    throw new FarbufError('PROTOCOL', `its answer to "${call}" is malformed`, { peer: this.peer.name });
  }

  /** Has this node look for another. */
  async reach(given: string[], name: string | undefined, cancellation: Cancellation): Promise<Contact> {
    const here = this.first.sameHost && this.route.length === 0;
    const authorities = here ? given : given.filter((it) => !isLoopback(parseAddress(it.split('@').at(-1) ?? '').host));
    const answer = await this.first.call('forward', { route: [...this.route, { authorities, name }] }, cancellation);
    const peer = CALLS.hello.result.parse(answer);
    const route = [...this.route, { authorities, instance: peer.instance }];
    return new Contact(peer, [...new Set([...given, peer.authority])].slice(0, LIMITS.addresses), this.first, route);
  }
}

/** Makes contacts, and passes on the calls of nodes that have no way of their own to a neighbour of this one. */
@perNode()
export class Relays {
  /** Stops watching over a draft that was made through this node. */
  private readonly drafts = new Map<string, () => void>();

  constructor(
    @inject(Peers) peers: Peers,
    @inject(PeerFinder) private readonly finder: PeerFinder,
  ) {
    peers.handle('forward', (args, caller, call) => {
      call.keepAlive(Infinity);
      return this.forward(args, caller, call);
    });
  }

  async contact(session: Session): Promise<Contact> {
    return new Contact(session.peer, await this.finder.withAddresses(authoritiesOf(session)), session);
  }

  private async forward(
    { route, call, args }: Args<'forward'>,
    caller: Session,
    cancellation: Cancellation,
  ): Promise<unknown> {
    const [{ instance, authorities, name }, ...rest] = route as [Hop, ...Hop[]];
    const next = await cancellation.race(
      instance === undefined
        ? this.finder.findAmong(authorities, name)
        : this.finder.findInstance(instance, authorities),
    );
    next.kept = true;
    const onward = (method: Forwarded, given: unknown, stop?: Cancellation) =>
      rest.length > 0
        ? next.call('forward', { route: rest, call: method, args: given }, stop)
        : next.call(method, given as never, stop);
    if (!call) return rest.length > 0 ? next.call('forward', { route: rest }, cancellation) : next.peer;

    const result = await onward(call, args, cancellation);
    if (call === 'create') {
      // The far node takes this one for the draft's maker, so the real maker's end has to be passed on.
      const { id } = CALLS.create.result.parse(result);
      const discard = () => {
        this.forget(id);
        onward('discard', { id }).catch(ignore);
      };
      const watches = [caller.onLost(discard), next.onLost(() => this.forget(id))];
      this.drafts.set(id, () => watches.forEach((unwatch) => unwatch()));
      if (caller.lost || next.lost) this.forget(id);
    } else if (call === 'commit' || call === 'discard') {
      this.forget(CALLS[call].args.parse(args).id);
    }
    return result;
  }

  private forget(id: string): void {
    this.drafts.get(id)?.();
    this.drafts.delete(id);
  }
}
