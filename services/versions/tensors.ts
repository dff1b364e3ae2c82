// Named tensors, and how one side's are matched with the other's.
import { FarbufError, View } from '../../core/index.js';
import type { Entry } from './calls.js';

/** Names that have the same view are tied. */
export type NamedTensors = Readonly<Record<string, View | { view: View; dtype?: string; shape?: readonly number[] }>>;

export interface Described extends Entry {
  readonly view: View;
}

const DIFFERENCES_SHOWN = 8;

export function describe(tensors: NamedTensors): Described[] {
  const byView = new Map<View, Described>();
  for (const [name, given] of Object.entries(tensors ?? {})) {
    const { view, dtype, shape } =
      given instanceof View ? { view: given, dtype: undefined, shape: undefined } : { ...given };
    if (!(view instanceof View)) throw new FarbufError('INVALID', `the tensor "${name}" is not a view`);
    if (byView.has(view)) byView.get(view)?.names.push(name);
    else byView.set(view, { names: [name], view, size: view.size, dtype, shape: shape && [...shape] });
  }
  if (byView.size === 0) throw new FarbufError('INVALID', 'expected one or more tensors, by name');
  return [...byView.values()];
}

const spelled = ({ size, dtype, shape }: Entry) =>
  [dtype, shape ? `[${shape.join(', ')}]` : `${size} bytes`].filter(Boolean).join(' ');
const agree = (a?: unknown, b?: unknown) => a === undefined || b === undefined || String(a) === String(b);

/** For each entry, the given tensors that must hold it. Some of a tied tensor's names may be left out. */
export function match(entries: readonly Entry[], given: readonly Described[]): View[][] {
  const positions = new Map(entries.flatMap(({ names }, index) => names.map((name) => [name, index])));
  const views = entries.map((): View[] => []);
  const differences: string[] = [];
  for (const tensor of given) {
    const unknown = tensor.names.filter((name) => !positions.has(name));
    const [position, other] = new Set(tensor.names.flatMap((name) => positions.get(name) ?? []));
    differences.push(...unknown.map((name) => `${name} is not published`));
    if (position === undefined) continue;
    const entry = entries[position] as Entry;
    if (other !== undefined) differences.push(`${tensor.names.join(' and ')} are tied only here`);
    if (entry.size !== tensor.size || !agree(entry.dtype, tensor.dtype) || !agree(entry.shape, tensor.shape))
      differences.push(`${tensor.names[0]} is published as ${spelled(entry)}, and here is ${spelled(tensor)}`);
    views[position]?.push(tensor.view);
  }
  differences.push(...entries.flatMap(({ names }, index) => (views[index]?.length ? [] : [`${names[0]} is missing`])));
  if (differences.length === 0) return views;
  const more = differences.length > DIFFERENCES_SHOWN ? `; and ${differences.length - DIFFERENCES_SHOWN} more` : '';
  throw new FarbufError('INVALID', `the tensors differ: ${differences.slice(0, DIFFERENCES_SHOWN).join('; ')}${more}`);
}

/** Where each entry lies in a snapshot. Each starts on a multiple of 8, so that its values line up with a delta's. */
export function placesOf(entries: readonly Entry[]): { size: number; within(snapshot: View): View[] } {
  let end = 0;
  const offsets = entries.map(({ size }) => (end += Math.ceil(size / 8) * 8) - Math.ceil(size / 8) * 8);
  return {
    size: end,
    within: (snapshot) => entries.map(({ size }, index) => snapshot.slice(offsets[index] as number, size)),
  };
}
