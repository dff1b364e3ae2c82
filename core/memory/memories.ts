import type { MemoryKind, MemoryProvider, MissingMemory } from '../contracts/memory-provider.js';
import { MEMORY_PROVIDER, MISSING_MEMORY } from '../contracts/plugin.js';
import { FarbufError, messageOf } from '../errors.js';
import { inject, injectAll, perNode } from '../injection.js';
import type { MemoryHandle } from '../native/bindings.js';
import { Engine } from '../native/engine.js';
import type { MemoryFacts } from '../peers/calls.js';

/** A kind of memory, its provider, and how the engine accesses it. */
export interface LocalMemory {
  readonly kind: MemoryKind;
  readonly provider: MemoryProvider;
  readonly handle: MemoryHandle;
  /** Set if the engine accesses this memory through the provider's `read` and `write`, and not by address. */
  readonly scripted: boolean;
}

/** Returns the facts about a kind of memory that are sent to peers. */
export function factsOf({ kind, provider }: LocalMemory): MemoryFacts {
  const { name, capacity, cpu, pcieLegs, handle, deviceId, bounces, exclusive } = kind;
  return { name, provider: provider.name, capacity, cpu, pcieLegs, handle, deviceId, bounces, exclusive };
}

/** Registers each of a provider's kinds with the engine. Throws CONFIG if the engine cannot access a kind. */
export function reachAll(provider: MemoryProvider, engine: Engine): LocalMemory[] {
  const memories: LocalMemory[] = [];
  for (const kind of provider.kinds()) memories.push(reach(provider, kind, engine, memories));
  return memories;
}

function reach(
  provider: MemoryProvider,
  kind: MemoryKind,
  { native }: Engine,
  earlier: readonly LocalMemory[],
): LocalMemory {
  try {
    const table = provider.table?.(kind.name);
    const scripted = !table && !kind.cpu;
    if (scripted && !(provider.read && provider.write)) throw new Error('it has no table, and lacks read or write');
    const reached = earlier.find((it) => it.kind.name === kind.reaches);
    if (kind.reaches !== undefined && !reached?.kind.cpu)
      throw new Error(`it reaches "${kind.reaches}", which is not an earlier cpu kind of that provider`);
    // A kind that a device accesses directly needs its own handle, so that the engine can tell it from plain `host`.
    const apart = provider.kinds().some((other) => other.reaches === kind.name);
    const handle = table
      ? native.tableMemory(table)
      : scripted
        ? native.scriptMemory(reached?.handle)
        : native.hostMemory(apart);
    return { kind, provider, handle, scripted };
  } catch (error) {
    throw new FarbufError('CONFIG', `the memory "${kind.name}" cannot be reached: ${messageOf(error)}`);
  }
}

/** Every kind of memory that this node has. */
@perNode()
export class Memories {
  private readonly byName = new Map<string, LocalMemory>();

  constructor(
    @injectAll(MEMORY_PROVIDER.name) providers: MemoryProvider[],
    @injectAll(MISSING_MEMORY.name, { isOptional: true }) private readonly missing: MissingMemory[],
    @inject(Engine) engine: Engine,
  ) {
    for (const provider of providers) {
      for (const memory of reachAll(provider, engine)) this.byName.set(memory.kind.name, memory);
    }
  }

  all(): LocalMemory[] {
    return [...this.byName.values()];
  }

  checkOwn(memory: LocalMemory): void {
    if (this.byName.get(memory.kind.name) === memory) return;
    throw new FarbufError('INVALID', 'the region belongs to another node of this process', {
      fix: 'Share it there and look it up here',
    });
  }

  /** Looks up a kind of memory by name. A name without a device number, such as `cuda`, means device 0. */
  get(name: string): LocalMemory {
    const found = this.byName.get(name) ?? this.byName.get(`${name}:0`);
    if (found) return found;
    const meant = this.misspelt(name);
    const fix =
      this.missing.find((kind) => kind.name === name)?.fix ??
      (meant ? `Did you mean "${meant}"?` : '"farbuf plugin list" on that node says why a plugin is unavailable');
    const known = [...this.byName.keys()].join(', ');
    throw new FarbufError('NOT_FOUND', `there is no memory of kind "${name}" here, only ${known}`, { fix });
  }

  /** Whether an unknown kind is the user's mistake (misspelt or not configured), rather than a missing device. */
  isMistake(name: string): boolean {
    return this.missing.some((kind) => kind.name === name) || this.misspelt(name) !== undefined;
  }

  /** Returns a known kind whose name differs from `name` by one typo, if any does. */
  private misspelt(name: string): string | undefined {
    const names = [...this.byName.keys(), ...this.missing.map((kind) => kind.name)];
    const kinds = names.flatMap((kind) => [kind, kind.replace(/:0$/, '')]);
    return kinds.find((kind) => kind !== name && isOneTypoApart(kind.toLowerCase(), String(name).toLowerCase()));
  }
}

/** A typo is a letter that is added, dropped or changed, or two neighbours swapped. */
function isOneTypoApart(a: string, b: string): boolean {
  let at = 0;
  while (at < a.length && a[at] === b[at]) at++;
  const sameAfter = (skipA: number, skipB: number) => a.slice(at + skipA) === b.slice(at + skipB);
  const swapped = a[at] === b[at + 1] && a[at + 1] === b[at] && sameAfter(2, 2);
  return swapped || sameAfter(1, 1) || sameAfter(1, 0) || sameAfter(0, 1);
}
