import type { Op } from '../end.js';
import { expectSuccess } from '../outcome.js';
import type { Pair } from '../pair.js';
import { eachCase, type Case } from './cases.js';

/** A transport between two processes, and the kinds of memory at its two ends. */
export interface Route {
  readonly transport: string;
  readonly source: string;
  readonly destination: string;
}

export type RouteCheck = (pair: Pair, route: Route) => Promise<void>;

export interface Staging {
  readonly op: Op;
  /** If true, the owner shares only the pieces that are copied. Otherwise it shares their whole regions. */
  readonly narrow?: boolean;
}

/** Sets up a copy without starting it: both processes allocate and fill their memory, and the owner shares its side. */
export async function stage(pair: Pair, route: Route, { from, to }: Case, { op, narrow }: Staging): Promise<void> {
  const seed = pair.nextSeed();
  const source = { memory: route.source, shape: from, seed };
  const destination = { memory: route.destination, shape: to, seed };
  const [local, remote] = op === 'write' ? [source, destination] : [destination, source];
  const whole = !narrow;
  const url = await pair.owner.call('offer', remote, op === 'write' ? 'blank' : 'source', { access: op, whole });
  await pair.initiator.call('prepareCopy', { op, transport: route.transport, local, remote, url, whole });
}

/** Sets a copy up and runs it once, so that its link is open. */
export async function warmUp(pair: Pair, route: Route, it: Case, op: Op): Promise<void> {
  await stage(pair, route, it, { op });
  expectSuccess(await pair.initiator.call('attempt'));
}

export function bothOps(run: (op: Op) => Promise<unknown>): Promise<void> {
  return eachCase([{ label: 'write' }, { label: 'read' }] as const, ({ label }) => run(label));
}
