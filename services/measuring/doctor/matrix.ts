// Tries every kind of memory on every transport.
import { FarbufError } from '../../../core/index.js';
import type { Probe } from './probe.js';
import type { Report, Route, Trial } from './report.js';

interface Side {
  readonly memories: readonly string[];
  readonly exclusive: readonly string[];
  readonly transports: readonly string[];
}

/** The kinds of memory to try. `exclusive` kinds are omitted: a copy would lock their device, and might boot it. */
const triable = ({ memories, exclusive }: Side) => memories.filter((kind) => !exclusive.includes(kind));

/**
 * Pairs each kind of memory with the same kind at the other end. Each kind that is left over is paired with each of the
 * other end's leftover kinds, or with `host` if there are none.
 */
export function pairsOf(here: readonly string[], there: readonly string[]): [string, string][] {
  const [onlyHere, onlyThere] = [
    here.filter((kind) => !there.includes(kind)),
    there.filter((kind) => !here.includes(kind)),
  ];
  const orHost = (kinds: string[]) => (kinds.length > 0 ? kinds : ['host']);
  const same = here.filter((kind) => there.includes(kind)).map((kind): [string, string] => [kind, kind]);
  if (onlyHere.length + onlyThere.length === 0) return same;
  return [
    ...same,
    ...orHost(onlyHere).flatMap((mine) => orHost(onlyThere).map((theirs): [string, string] => [mine, theirs])),
  ];
}

/** Tries each pair of memory kinds on each transport. `other` is doctor's own second process, or else a peer's URL. */
export async function tryRoutes(
  probe: Probe,
  other: Probe | string,
  here: Side,
  there: Side,
): Promise<Pick<Report, 'matrix' | 'chosen'>> {
  const attempt = async (route: Route): Promise<Trial> => {
    try {
      const url = typeof other === 'string' ? other : (await other.start()).url;
      return { ...route, ...(await probe.ask('trial', url, route)) };
    } catch (error) {
      if (!(error instanceof FarbufError)) throw error;
      return { ...route, result: 'failed', reason: error.reason, fix: error.fix };
    }
  };
  const tried = async (route: Route): Promise<Trial> => {
    const trial = await attempt(route);
    if (trial.result !== 'failed' || typeof other === 'string') return trial;
    // The second process may have hung, which would fail all later copies. Stop it, so the next copy starts a new one.
    await other.stop();
    const died = other.ended?.code === 'INTERNAL' && other.ended.reason;
    return died ? { ...trial, reason: `at the far end, ${died}`, fix: undefined } : trial;
  };

  const [matrix, chosen]: [Trial[], Trial[]] = [[], []];
  for (const [memory, remoteMemory] of pairsOf(triable(here), triable(there))) {
    for (const transport of new Set([...here.transports, ...there.transports])) {
      const write = await tried({ memory, remoteMemory, transport, op: 'write' });
      matrix.push(write);
      // Skip the read after a failed write: it would only time out again.
      if (write.result !== 'failed') matrix.push(await tried({ memory, remoteMemory, transport, op: 'read' }));
    }
    chosen.push(await tried({ memory, remoteMemory, op: 'write' }));
  }
  return { matrix, chosen };
}
