// Chooses the checks from what the plugins under test provide.
import { FAILURE_CHECKS } from './checks/failures.js';
import { FENCE_CHECKS, KEY_CHECKS } from './checks/fences.js';
import { GPU_CHECKS } from './checks/gpu.js';
import { MEMORY_CHECKS } from './checks/memory.js';
import type { Route, RouteCheck } from './checks/route.js';
import { bulk } from './checks/cases.js';
import {
  commitsWholeResults,
  DATA_CHECKS,
  DELIVERY_CHECKS,
  LINK_CHECKS,
  mapsTheSameMemory,
} from './checks/transfers.js';
import type { Inventory, Provided } from './inventory.js';
import { Skip } from './outcome.js';
import type { Pair } from './pair.js';
import { isOneSided } from './probe.js';

export interface Check {
  /** The heading that the check is reported under, such as `memory cuda:0`, `gpu cuda:0` or `tcp host to cuda:0`. */
  readonly group: string;
  readonly title: string;
  run(pair: Pair): Promise<void>;
}

type Memory = Inventory['memories'][number];
type Transport = Inventory['transports'][number];
type Both = [source: Memory, destination: Memory];
type Tested = (it: Provided) => boolean;

export async function plan(pair: Pair, inventory: Inventory, plugins: readonly string[]): Promise<Check[]> {
  const tested: Tested = ({ plugin }) => plugins.includes(plugin);
  const checks = [
    ...inventory.memories.filter(tested).flatMap((memory) => memoryChecks(memory, inventory)),
    ...inventory.gpus.filter(tested).flatMap(({ kind }) => localChecks('gpu', kind)),
  ];
  for (const transport of inventory.transports) {
    checks.push(...(await transportChecks(pair, transport, routesOf(transport, inventory, tested), tested(transport))));
  }
  return checks;
}

function localChecks(sort: 'memory' | 'gpu', kind: string): Check[] {
  return Object.keys(sort === 'gpu' ? GPU_CHECKS : MEMORY_CHECKS).map((title) => ({
    group: `${sort} ${kind}`,
    title,
    run: ({ initiator, options }) => initiator.call('checkLocally', sort, title, kind, options.light),
  }));
}

function memoryChecks({ name, handles, exclusive }: Memory, { transports }: Inventory): Check[] {
  const group = `memory ${name}`;
  const checks = localChecks('memory', name);
  const add = (title: string, run: Check['run']) => checks.push({ group, title, run });
  if (exclusive) {
    const reason = 'its device serves one process at a time, and the suite has two';
    add('is reached by a peer', () => Promise.reject(new Skip(reason)));
    return checks;
  }
  add('is created by a peer, and named at commit', (pair) => commitsWholeResults(pair, name));
  if (transports.some(({ capabilities: { maps } }) => maps && handles.includes(maps)))
    add('is the same memory when mapped', (pair) => mapsTheSameMemory(pair, name));
  return checks;
}

/** Testing all N² pairs is too much, so each kind of memory is paired only with itself, `host` and the next kind. */
function routesOf(transport: Transport, { memories }: Inventory, tested: Tested): Route[] {
  const [host, ...others] = memories.filter((it) => !it.exclusive) as [Memory, ...Memory[]];
  const pairs = [
    ...[...others, host].map((memory): Both => [memory, memory]),
    ...others.flatMap((memory, index): Both[] => [
      [host, memory],
      [memory, host],
      [memory, others[index + 1] ?? host],
    ]),
  ];
  const { maps } = transport.capabilities;
  const routes = pairs
    .filter((both) => tested(transport) || both.some((memory) => memory !== host && tested(memory)))
    .filter(([source]) => !maps || source.handles.includes(maps))
    .map(([source, destination]) => ({
      transport: transport.name,
      source: source.name,
      destination: destination.name,
    }));
  return [...new Map(routes.map((route) => [groupOf(route), route])).values()];
}

function groupOf({ transport, source, destination }: Route): string {
  return `${transport} ${source} to ${destination}`;
}

async function transportChecks(pair: Pair, transport: Transport, routes: Route[], tested: boolean): Promise<Check[]> {
  const checks: Check[] = [];
  const fenced = new Set<string>();
  let first = true;
  for (const route of routes) {
    const add = (set: Record<string, RouteCheck>) => {
      for (const [title, check] of Object.entries(set))
        checks.push({ group: groupOf(route), title, run: (it) => check(it, route) });
    };
    add(DATA_CHECKS);
    if (await pair.initiator.call('declines', route, bulk(pair.options.light).from[0]!.size)) continue;
    // Check fences once per kind of destination memory. Skip host memory unless the transport itself is under test.
    const relevant = tested || route.destination !== 'host';
    if (relevant && !fenced.has(route.destination)) add({ ...DELIVERY_CHECKS, ...FENCE_CHECKS });
    fenced.add(route.destination);
    if (first && tested) add({ ...LINK_CHECKS, ...(isOneSided(transport) ? KEY_CHECKS : {}), ...FAILURE_CHECKS });
    first = false;
  }
  return checks;
}
