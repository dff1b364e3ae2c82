// Collects the NIC ports and the CPU load of both nodes in a benchmark.
import { hasCode, type PortFacts } from '../../../core/index.js';
import type { Usage } from '../usage.js';
import type { FarbufNode } from '../../node.js';
import { sum } from './windows.js';

/** A value for each end of a link. `remote` is null if the peer does not report one. */
export interface Ends<T> {
  readonly local: T;
  readonly remote: T | null;
}

/** A process's CPU load. All fields but `cores` are busy time divided by elapsed time, so 1 is one whole core. */
export interface Load {
  readonly cores: number;
  /** The fraction of the time that each thread was running or waiting for a core, summed over all threads. */
  readonly busy: number;
  readonly busiestThread: number;
  readonly eventLoop: number;
}

/** Runs `ask` for this node, then for the peer at `url`. `remote` is null if the peer is too old to answer. */
export async function askBoth<T>(url: string, ask: (peer?: string) => Promise<T>): Promise<Ends<T>> {
  const local = await ask();
  const remote = await ask(url).catch((error: unknown) => {
    if (hasCode(error, 'PROTOCOL')) return null;
    throw error;
  });
  return { local, remote };
}

export function mapEnds<T, U>({ local, remote }: Ends<T>, change: (end: T) => U): Ends<U> {
  return { local: change(local), remote: remote === null ? null : change(remote) };
}

export function namedEnds<T>({ local, remote }: Ends<T>): [where: string, end: T][] {
  const here: [string, T] = ['here', local];
  return remote === null ? [here] : [here, ['at the peer', remote]];
}

export function surveyRoute(
  node: FarbufNode,
  url: string,
  transport: string,
  { memory, remoteMemory }: { memory: string; remoteMemory: string },
) {
  return askBoth(url, (peer) => node.survey({ peer, route: { transport, memory: peer ? remoteMemory : memory } }));
}

const FAR = { PHB: 'a host bridge', NODE: 'two host bridges', SYS: 'the link between sockets' } as const;

/** Returns a warning for each NIC whose traffic to the GPU must cross a host bridge or the link between CPU sockets. */
export function poorPairings(ports: Ends<readonly PortFacts[]>): string[] {
  return namedEnds(ports).flatMap(([where, list]) =>
    list.flatMap(({ name, distance }) => {
      const crossed = FAR[distance as keyof typeof FAR];
      return crossed ? [`traffic between the GPU and ${name} ${where} crosses ${crossed} (${distance})`] : [];
    }),
  );
}

function loadBetween(before: Usage, after: Usage): Load {
  const seconds = after.clock - before.clock;
  const threads = Object.entries(after.threads).map(([id, time]) => (time - (before.threads[id] ?? 0)) / seconds);
  const eventLoop = (after.eventLoop - before.eventLoop) / seconds;
  const busy = Math.max(sum(threads), (after.cpu - before.cpu) / seconds);
  // If there are no per-thread figures, assume that one thread did all the work.
  const busiestThread = Math.min(1, threads.length > 0 ? Math.max(...threads) : busy);
  return { cores: after.cores, busy, busiestThread, eventLoop };
}

export async function withLoad<T>(node: FarbufNode, url: string, work: () => Promise<T>): Promise<[T, Ends<Load>]> {
  const read = () => askBoth(url, (peer) => node.usage(peer));
  const before = await read();
  const result = await work();
  const after = await read();
  const remote = before.remote && after.remote && loadBetween(before.remote, after.remote);
  return [result, { local: loadBetween(before.local, after.local), remote }];
}

export function meanLoad(windows: readonly Ends<Load>[]): Ends<Load> {
  const meanOf = (loads: readonly Load[]): Load => {
    const mean = (figure: keyof Load) => sum(loads.map((load) => load[figure])) / loads.length;
    return {
      cores: mean('cores'),
      busy: mean('busy'),
      busiestThread: mean('busiestThread'),
      eventLoop: mean('eventLoop'),
    };
  };
  const remote = windows.flatMap((ends) => ends.remote ?? []);
  return { local: meanOf(windows.map(({ local }) => local)), remote: remote.length > 0 ? meanOf(remote) : null };
}
