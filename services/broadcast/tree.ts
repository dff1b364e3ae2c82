// Chooses the node that each receiver fetches from, and probes as few links as it can.
import { deadline, ignore, within } from '../../core/index.js';

/** A search for a link considers at most this many senders and this many receivers at a time. */
const BREADTH = 16;
/** If probing one link takes longer than this, other links are probed in parallel. */
const PROBE_WAIT_MS = 1000;

export interface LinkQuality {
  /** The nominal rate of the transport that the link uses. */
  readonly bytesPerSecond: number;
  /** True if both nodes have a faster transport but cannot use it with each other, for example for lack of a cable. */
  readonly fellBack: boolean;
}

/** Probes the link between two nodes, giving undefined if there is none. It must cache answers, and never reject. */
export type LinkProbe<T> = (from: T, to: T) => Promise<LinkQuality | undefined>;

type Edge<T> = LinkQuality & { readonly from: T; readonly to: T };

/**
 * Maps each reachable node in `members` to its parent, the node that it will fetch from. If the links allow, the
 * members form one chain, in order, below the last of `roots`. With a `fanOut` of 2, they form a binary tree instead,
 * with the first member at the top.
 */
export async function growTree<T>(
  roots: readonly T[],
  members: readonly T[],
  probeLink: LinkProbe<T>,
  fanOut = 1,
): Promise<Map<T, T>> {
  const parents = new Map<T, T>();
  const placed = [...roots];
  const waiting = [...members];
  const usualParent = (order: readonly T[], index: number) =>
    order[roots.length + Math.floor((index - 1) / fanOut)] as T;
  const expected = [...roots, ...members];
  members.forEach((member, index) => void probeLink(usualParent(expected, index), member));

  let timeout = PROBE_WAIT_MS;
  while (waiting.length > 0) {
    const [from, to] = [usualParent(placed, parents.size), waiting[0] as T];
    const usual = await within(timeout, probeLink(from, to), () => undefined);
    if (!usual) timeout = PROBE_WAIT_MS / 4;
    const edge = usual && !usual.fellBack ? { from, to } : await search(placed.toReversed(), waiting, probeLink);
    if (!edge) break;
    parents.set(edge.to, edge.from);
    placed.push(...waiting.splice(waiting.indexOf(edge.to), 1));
  }
  return parents;
}

async function search<T>(
  placed: readonly T[],
  waiting: readonly T[],
  probeLink: LinkProbe<T>,
): Promise<Edge<T> | undefined> {
  for (const senders of groupsOf(placed)) {
    for (const receivers of groupsOf(waiting)) {
      const edge = await bestBetween(senders, receivers, probeLink);
      if (edge) return edge;
    }
  }
  return undefined;
}

/** Picks the best link. A tie goes to the first sender, which joined the tree last and probably has no child yet. */
async function bestBetween<T>(senders: T[], receivers: T[], probeLink: LinkProbe<T>): Promise<Edge<T> | undefined> {
  const askAll = () => senders.forEach((from) => receivers.forEach((to) => void probeLink(from, to)));
  const cancel = deadline(PROBE_WAIT_MS, askAll);
  let best: Edge<T> | undefined;
  for (const from of senders) {
    best = faster(best, await bestFrom(from, receivers, probeLink));
    if (best && !best.fellBack) break;
  }
  cancel();
  return best;
}

async function bestFrom<T>(from: T, receivers: T[], probeLink: LinkProbe<T>): Promise<Edge<T> | undefined> {
  const edges = receivers.map((to) => probeLink(from, to).then((link) => link && { ...link, from, to }));
  const sound = edges.map((asked) => asked.then((edge) => (edge && !edge.fellBack ? edge : Promise.reject())));
  return (await Promise.any(sound).catch(ignore)) ?? (await Promise.all(edges)).reduce(faster, undefined);
}

function faster<T>(a: Edge<T> | undefined, b: Edge<T> | undefined): Edge<T> | undefined {
  return b && (!a || b.bytesPerSecond > a.bytesPerSecond) ? b : a;
}

function* groupsOf<T>(all: readonly T[]): Generator<T[]> {
  for (let start = 0; start < all.length; start += BREADTH) yield all.slice(start, start + BREADTH);
}
