import * as z from 'zod';
import {
  authorities,
  CALLS,
  defineCalls,
  FarbufError,
  fields,
  ignore,
  isLoopback,
  LIMITS,
  parseAddress,
  type ArgsOf,
  type Cancellation,
  type Hello,
  type PeerAccess,
  type PeerConnection,
  type ResultOf,
  type ServiceContext,
} from '../../core/index.js';

const { text, listOf } = fields;
const hop = z.object({ authorities, instance: text.optional(), name: text.optional() });
const forwardedName = z.enum(['create', 'lookup', 'commit', 'discard', 'grant', 'copy']);

/** Relays a call along `route` to its last node. If `call` is unset, returns the last node's `hello` message. */
const { forward } = defineCalls({
  forward: {
    args: z.object({
      route: listOf(hop).refine(({ length }) => length >= 1 && length <= LIMITS.relays),
      call: forwardedName.optional(),
      args: z.unknown().optional(),
    }),
    result: z.unknown(),
  },
});

type Hop = z.infer<typeof hop>;
type ForwardedName = z.infer<typeof forwardedName>;
type Forwarded = (typeof CALLS)[ForwardedName];

/** A node that this node can call, directly or through relays. */
export class Contact {
  constructor(
    readonly peer: Hello,
    /** The URL authorities (`NAME@HOST:PORT` and so on) at which other nodes can try to reach `peer`. */
    readonly authorities: string[],
    private readonly first: PeerConnection,
    private readonly hops: Hop[] = [],
  ) {}

  static async direct(peers: PeerAccess, session: PeerConnection): Promise<Contact> {
    return new Contact(session.peer, await peers.withAddresses(session.authorities), session);
  }

  async call<C extends Forwarded>(call: C, args: ArgsOf<C>, cancellation?: Cancellation): Promise<ResultOf<C>> {
    if (this.hops.length === 0) return this.first.call(call, args, cancellation);
    const answer = await this.first.call(forward, { route: this.hops, call: call.name, args }, cancellation);
    const result = call.result.safeParse(answer);
    if (result.success) return result.data as ResultOf<C>;
    throw new FarbufError('PROTOCOL', `its answer to "${call.name}" is malformed`, { peer: this.peer.name });
  }

  /** Asks this contact to connect to another node, and returns that node as a contact. */
  async reach(given: string[], name: string | undefined, cancellation: Cancellation): Promise<Contact> {
    const here = this.first.sameHost && this.hops.length === 0;
    const usable = here ? given : given.filter((it) => !isLoopback(parseAddress(it.split('@').at(-1) ?? '').host));
    const answer = await this.first.call(
      forward,
      { route: [...this.hops, { authorities: usable, name }] },
      cancellation,
    );
    const peer = CALLS.hello.result.parse(answer);
    const route = [...this.hops, { authorities: usable, instance: peer.instance }];
    return new Contact(peer, [...new Set([...given, peer.authority])].slice(0, LIMITS.addresses), this.first, route);
  }
}

/** Lets this node forward calls between nodes that cannot reach each other. */
export function relayCalls(ctx: ServiceContext): void {
  /** For each draft created through this relay, by id: a function that removes its connection-loss listeners. */
  const drafts = new Map<string, () => void>();
  const forget = (id: string) => {
    drafts.get(id)?.();
    drafts.delete(id);
  };

  ctx.handle(forward, async ({ route, call, args }, caller, cancellation) => {
    cancellation.keepAlive(Infinity);
    const [first, ...rest] = route as [Hop, ...Hop[]];
    const next = await cancellation.race(
      first.instance === undefined
        ? ctx.peers.findAmong(first.authorities, first.name)
        : ctx.peers.findInstance(first.instance, first.authorities),
    );
    next.kept = true;
    const onward = (method: ForwardedName, given: unknown, stop?: Cancellation) =>
      rest.length > 0
        ? next.call(forward, { route: rest, call: method, args: given }, stop)
        : next.call(CALLS[method], given as never, stop);
    if (!call) return rest.length > 0 ? next.call(forward, { route: rest }, cancellation) : next.peer;

    const result = await onward(call, args, cancellation);
    if (call === 'create') {
      // The owner thinks that this relay created the draft. So if the real creator is lost, the relay must discard it.
      const { id } = CALLS.create.result.parse(result);
      const discard = () => {
        forget(id);
        onward('discard', { id }).catch(ignore);
      };
      const watches = [caller.onLost(discard), next.onLost(() => forget(id))];
      drafts.set(id, () => watches.forEach((unwatch) => unwatch()));
      if (caller.lost || next.lost) forget(id);
    } else if (call === 'commit' || call === 'discard') {
      forget(CALLS[call].args.parse(args).id);
    }
    return result;
  });
}
